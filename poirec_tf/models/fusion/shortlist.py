"""Selection of the unvisited places that the network scores."""

from typing import NamedTuple

import tensorflow as tf

from poirec_tf.inputs.tf_ops import compact_rows, to_float
from poirec_tf.models.base import RequestScope
from poirec_tf.models.fusion.candidate_generation import CandidateGenerator, Proposal
from poirec_tf.models.fusion.features.context import QueryContext
from poirec_tf.models.spatial_index import EXCLUDED

# Revisits fill most of a mixed list. A `new_only` shortlist has this many times the root of the catalogue's size.
NEW_ONLY_DEPTH_FACTOR = 4.0
NEW_ONLY_MAX_LENGTH = 512
# With filters, the first search finds this many times the required places. Only a narrower filter needs a second.
FILTERED_DEPTH_FACTOR = 3


class Shortlist(NamedTuple):
    """The proposal's top unvisited places.

    The first `base_length` columns ignore the filters, so that a filter never changes a probability. After them come
    as many allowed places as a row needs for its k, or for `new_only`.
    """

    places: tf.Tensor  # [B, M] catalogue indices; 0 is padding
    base_length: tf.Tensor
    base_weights: tf.Tensor  # [B, base_length] in the proposal
    is_full: tf.Tensor  # [B] if not, the base holds every unvisited place

    def compute_softmax(self, logits: tf.Tensor, unvisited_weight: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Normalize logits over all unvisited places, including those that were not scored.

        With odds = exp(logits), the normalizer is Z = odds of the base + odds of the pop-ups + remainder. The remainder
        assumes that the other places have the ratio of odds to proposal weight that the base's second half has.

        Args:
          logits: `[B, M + D]` of `places` and then the pop-ups.
          unvisited_weight: `[B]` the proposal's total weight of unvisited places.

        Returns:
          The `[B, M + D]` probabilities odds / Z, and `[B]` log Z.
        """
        sizes = [self.base_length, tf.shape(self.places)[1] - self.base_length, -1]
        base_logits, _, pop_up_logits = tf.split(logits, sizes, axis=1, num=3)
        is_second_half = to_float(tf.range(self.base_length) >= self.base_length // 2)
        remaining_weight = tf.nn.relu(unvisited_weight - tf.reduce_sum(self.base_weights, axis=1))
        remainder_ratio = tf.math.divide_no_nan(
            to_float(self.is_full) * remaining_weight, tf.reduce_sum(self.base_weights * is_second_half, axis=1)
        )
        # Each place of the second half stands for its share of the remainder too.
        base_logits += tf.math.log1p(tf.expand_dims(remainder_ratio, 1) * is_second_half)
        counted_logits = tf.concat([base_logits, pop_up_logits], axis=1)
        max_logit = tf.reduce_max(counted_logits, axis=1, keepdims=True)
        log_normalizer = max_logit + tf.math.log(tf.reduce_sum(tf.exp(counted_logits - max_logit), 1, keepdims=True))
        return tf.exp(tf.minimum(logits - log_normalizer, 0.0)), tf.squeeze(log_normalizer, 1)


def build_shortlist(
    generator: CandidateGenerator, proposal: Proposal, context: QueryContext, scope: RequestScope, length: int
) -> Shortlist:
    """Select the top `length` unvisited places, and more where the filters or k need them."""
    place_count = context.places.size
    base_length = tf.minimum(min(length, tf.int32.max), place_count)
    new_only_length = tf.cast(NEW_ONLY_DEPTH_FACTOR * tf.sqrt(to_float(place_count)), tf.int32)
    new_only_length = tf.minimum(new_only_length, NEW_ONLY_MAX_LENGTH) * tf.cast(scope.new_only, tf.int32)
    # The network ranks 1.5 k allowed places, within these bounds.
    choice_counts = tf.clip_by_value(scope.k + scope.k // 2, (base_length + 1) // 2, base_length)
    required_counts = tf.minimum(tf.reduce_max([choice_counts, scope.k, new_only_length], axis=0), place_count)
    depth = tf.reduce_max(required_counts) * tf.where(scope.has_filter, FILTERED_DEPTH_FACTOR, 1)
    depth = tf.clip_by_value(depth, base_length, place_count)

    function = generator.build_score_function(proposal).add_bonus(context.visited_index, EXCLUDED)
    weights, top_places = generator.index.search_top(function, depth)
    top_places *= tf.cast(weights > 0, tf.int32)
    base_places, further_places = tf.split(top_places, [base_length, -1], axis=1, num=2)

    def extend_base() -> tf.Tensor:
        is_allowed = scope.is_unvisited_allowed(top_places)
        ranks = tf.cumsum(tf.cast(is_allowed, tf.int32), axis=1)
        is_required = is_allowed & (ranks <= tf.expand_dims(required_counts, 1))
        places = tf.concat([base_places, compact_rows(further_places, is_required[:, base_length:])], axis=1)
        # A row whose top places end in padding has no more to find.
        missing_counts = tf.where(top_places[:, -1] > 0, required_counts - ranks[:, -1], 0)

        def search_deeper() -> tf.Tensor:
            remaining = function.add_bonus(top_places, EXCLUDED)
            _, extra_places = generator.index.search_allowed(remaining, missing_counts, scope, context.history.here)
            extended_places = tf.concat([places, extra_places], axis=1)
            return compact_rows(extended_places, extended_places > 0)

        return tf.cond(tf.reduce_any(missing_counts > 0), search_deeper, lambda: places)

    places = tf.cond(depth > base_length, extend_base, lambda: base_places)
    return Shortlist(places, base_length, weights[:, :base_length], base_places[:, -1] > 0)
