"""Training examples: sampled candidates, with features from statistics that exclude the visit to predict."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from poirec_tf.data.arrays import Array
from poirec_tf.data.interactions import Interactions
from poirec_tf.data.recent_activity import LIVE_HOURS
from poirec_tf.inputs.catalogue_tables import CatalogueTables
from poirec_tf.inputs.geo_ops import compute_squared_km
from poirec_tf.inputs.lookup_tables import Tables
from poirec_tf.inputs.pop_ups import MAX_POP_UPS
from poirec_tf.inputs.tf_ops import gather_columns, sum_by_key, to_float
from poirec_tf.inputs.tracing import call_unoptimized, trace_function
from poirec_tf.layers.rng import StatelessRng
from poirec_tf.models.fusion.augmentation import AugmentedQueries, LiveInputs, QueryAugmenter
from poirec_tf.models.fusion.candidate_generation import CandidateGenerator, Proposal, build_proposal_arrays
from poirec_tf.models.fusion.features.candidate_batch import CandidateBatch, Revisits
from poirec_tf.models.fusion.features.candidates import FIRST_VISIT_COLUMNS, REVISIT_COLUMNS, compute_candidate_features
from poirec_tf.models.fusion.features.context import QueryContext
from poirec_tf.models.fusion.features.history_kernels import select_kernels
from poirec_tf.models.fusion.features.query import QUERY_FEATURES, compute_query_features
from poirec_tf.models.fusion.features.registry import Features
from poirec_tf.models.fusion.network import ELSEWHERE, FIRST_VISIT, REVISIT
from poirec_tf.models.fusion.place_profiles import PlaceProfiles, build_profile_arrays
from poirec_tf.models.fusion.place_statistics import PlaceStatistics, RowMask
from poirec_tf.models.fusion.temporal_folds import Fold
from poirec_tf.models.fusion.training_requests import TrainingRequests
from poirec_tf.utils.concurrency import CPU_COUNT

# The expected numbers of visited places that compete with the target: drawn by their weight, and uniformly.
WEIGHTED_REVISIT_DRAWS = 14
UNIFORM_REVISIT_DRAWS = 6
REVISIT_DRAWS = WEIGHTED_REVISIT_DRAWS + UNIFORM_REVISIT_DRAWS
# Features are computed for this many examples at a time, in batches of similar lengths, which need little padding.
_CHUNK_SIZE = 4096
_FEATURE_BATCH_SIZE = 64


class CandidateExamples(NamedTuple):
    """`[B, N]` candidates of one scorer. Column 0 is reserved for the target, and the others are samples."""

    features: Features
    log_q: tf.Tensor  # the log of the number of times that each candidate is expected to be drawn
    is_sample: tf.Tensor  # whether it is a valid draw. The gate sees only these.
    is_in_softmax: tf.Tensor
    is_target: tf.Tensor


class TrainingBatch(NamedTuple):
    """B examples. Feature values are float16, to halve the cache on disk."""

    query: Features
    outcome: tf.Tensor  # [B] REVISIT, FIRST_VISIT or ELSEWHERE
    outcome_weight: tf.Tensor  # [B] in the gate's loss
    has_live: tf.Tensor  # [B]
    revisits: CandidateExamples
    first_visits: CandidateExamples  # the pop-ups come last


class FoldBatches(NamedTuple):
    """The batches of one fold."""

    fold: Fold
    target_batches: Sequence[Array]


class ExampleBuilder:
    """Turns training rows into batches, with the feature code that serving runs.

    Args:
      statistic_tables: the model's tables, whose names and dtypes the builder's own copy gets.
      max_history: the maximum number of check-ins in a history.
      negative_count: the number of unvisited places to draw for each example.

    Attributes:
      batch_spec: the `tf.TensorSpec`s of a `TrainingBatch`.
    """

    def __init__(
        self,
        interactions: Interactions,
        places: CatalogueTables,
        statistic_tables: Tables,
        max_history: int,
        negative_count: int,
    ) -> None:
        self._interactions = interactions
        self._places = places
        self._negative_count = negative_count
        self._augmenter = QueryAugmenter(interactions, max_history)
        self._requests = TrainingRequests(interactions, places)
        self._tables = Tables({name: table.all[:0].numpy() for name, table in statistic_tables.items()})
        self._row_mask: RowMask | None = None
        self._is_public = np.zeros(0, bool)
        self._batch_function = trace_function(self._build_batch, _INPUT_SIGNATURE).get_concrete_function()
        self.batch_spec = TrainingBatch(
            query=_get_feature_spec(len(QUERY_FEATURES.columns), 1),
            outcome=tf.TensorSpec([None], tf.int32),
            outcome_weight=tf.TensorSpec([None]),
            has_live=tf.TensorSpec([None], tf.bool),
            revisits=_get_candidate_spec(len(REVISIT_COLUMNS), 1 + REVISIT_DRAWS),
            first_visits=_get_candidate_spec(len(FIRST_VISIT_COLUMNS), 1 + negative_count + MAX_POP_UPS),
        )

    def generate_batches(self, folds: Sequence[FoldBatches], seed: int) -> Iterator[TrainingBatch]:
        """Yield a batch of NumPy arrays for each array of targets."""
        with ThreadPoolExecutor(CPU_COUNT) as executor:
            for fold, target_batches in folds:
                self._count_rows(fold.row_mask)
                batches_per_chunk = max(_CHUNK_SIZE // max(map(len, target_batches), default=1), 1)
                for start in range(0, len(target_batches), batches_per_chunk):
                    chunk = FoldBatches(fold, target_batches[start : start + batches_per_chunk])
                    yield from self._generate_chunk(chunk, seed, executor)

    def _count_rows(self, row_mask: RowMask) -> None:
        if row_mask == self._row_mask:
            return
        statistics = PlaceStatistics.from_interactions(self._interactions, row_mask)
        catalogue = self._interactions.catalogue
        # Closures are ignored, since a place that has closed since was open then.
        self._tables.assign(build_proposal_arrays(statistics, statistics.is_public, catalogue))
        self._tables.assign(build_profile_arrays(statistics, catalogue))
        self._row_mask = row_mask
        self._is_public = statistics.is_public

    def _generate_chunk(self, chunk: FoldBatches, seed: int, executor: Executor) -> Iterator[TrainingBatch]:
        fold, target_batches = chunk
        targets = np.concatenate(target_batches)
        queries = self._augmenter.sample_queries(targets, np.random.default_rng([seed, targets[0]]))
        order = np.lexsort((queries.target - queries.history_start, queries.live_until > 0))
        groups = np.split(order, range(_FEATURE_BATCH_SIZE, len(order), _FEATURE_BATCH_SIZE))
        parts = executor.map(partial(self._compute_arrays, fold, seed), map(queries.select_queries, groups))
        arrays = [np.concatenate(pieces, _get_batch_axis(pieces[0])) for pieces in zip(*parts, strict=True)]
        boundaries = np.cumsum([len(batch) for batch in target_batches])[:-1]
        for positions in np.split(np.argsort(order), boundaries):
            batch_arrays = [array.take(positions, _get_batch_axis(array)) for array in arrays]
            yield tf.nest.pack_sequence_as(self.batch_spec, batch_arrays)

    def _compute_arrays(self, fold: Fold, seed: int, queries: AugmentedQueries) -> list[Array]:
        live = self._augmenter.count_live_activity(queries, self._is_public)
        weights = np.where(self._interactions.is_first_visit[queries.target], fold.first_visit_weight, 1)
        inputs = (queries, live, weights.astype(np.float32), np.int64(seed), np.int64(queries.target[0]))
        batch = call_unoptimized(self._batch_function, [tf.constant(values) for values in tf.nest.flatten(inputs)])
        return [tensor.numpy() for tensor in tf.nest.flatten(batch)]

    def _build_batch(
        self, queries: AugmentedQueries, live: LiveInputs, weights: tf.Tensor, seed: tf.Tensor, step: tf.Tensor
    ) -> TrainingBatch:
        rng = StatelessRng(seed, step)
        generator = CandidateGenerator(self._tables)
        context = QueryContext(self._requests.build_history(queries, live), self._places, PlaceProfiles(self._tables))
        visited = context.history.visited
        target = tf.expand_dims(self._requests.get_target_keys(queries), 1)

        probabilities = _compute_revisit_probabilities(context)
        columns, is_revisit_sample = _sample_revisit_columns(probabilities, visited.key == target, rng)
        revisits = Revisits(visited.select_columns(columns), context.statistics.select_columns(columns))
        proposal = generator.build_proposal(context)
        negatives = generator.sample_places(proposal, self._negative_count, rng)
        candidates = CandidateBatch(context, revisits, tf.concat([self._places.to_indices(target), negatives], axis=1))
        revisit_features, first_visit_features = compute_candidate_features(candidates)

        revisit_examples = _label_revisits(
            revisit_features, revisits.places.key, target, is_revisit_sample, gather_columns(probabilities, columns)
        )
        first_visit_examples = _label_first_visits(first_visit_features, candidates, target, generator, proposal)
        is_revisit = tf.reduce_any(revisit_examples.is_target, axis=1)
        is_first_visit = tf.reduce_any(first_visit_examples.is_target, axis=1)
        return TrainingBatch(
            query=_to_float16(compute_query_features(context)),
            outcome=tf.where(is_revisit, REVISIT, tf.where(is_first_visit, FIRST_VISIT, ELSEWHERE)),
            outcome_weight=weights,
            has_live=tf.reduce_any(context.live_totals > 0, axis=1),
            revisits=revisit_examples,
            first_visits=first_visit_examples,
        )


_INPUT_SIGNATURE = (
    AugmentedQueries(
        target=tf.TensorSpec([None], tf.int32),
        history_start=tf.TensorSpec([None], tf.int32),
        is_described=tf.TensorSpec([None], tf.bool),
        stated_point=tf.TensorSpec([None, 3]),
        is_out_of_area=tf.TensorSpec([None], tf.bool),
        history_shift=tf.TensorSpec([None, 3]),
        live_until=tf.TensorSpec([None], tf.int64),
    ),
    LiveInputs(
        place=tf.TensorSpec([None, None], tf.int32),
        is_public=tf.TensorSpec([None, None], tf.bool),
        user_counts=tf.TensorSpec([None, None, len(LIVE_HOURS)], tf.int32),
    ),
    tf.TensorSpec([None]),
    tf.TensorSpec([], tf.int64),
    tf.TensorSpec([], tf.int64),
)


def _compute_revisit_probabilities(context: QueryContext) -> tf.Tensor:
    """Return the `[B, U]` probability that each visited place is drawn. A row sums to at most `REVISIT_DRAWS`."""
    history = context.history
    validity = to_float(context.statistics.is_valid)
    sums = select_kernels(context.statistics.kernel_sums, "season", "many_steps", "after_nearby")
    squared_km = compute_squared_km(history.visited.point, history.here[:, None])
    weights = tf.concat([sums, sums[:, :, :1] / (1 + squared_km[..., None])], axis=2)
    share = tf.reduce_mean(weights / (tf.reduce_sum(weights, axis=1, keepdims=True) + 1e-6), axis=2)
    uniform_share = tf.math.divide_no_nan(validity, tf.reduce_sum(validity, axis=1, keepdims=True))
    return tf.minimum(WEIGHTED_REVISIT_DRAWS * share + UNIFORM_REVISIT_DRAWS * uniform_share, 1.0)


def _sample_revisit_columns(
    probabilities: tf.Tensor, is_target: tf.Tensor, rng: StatelessRng
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return `[B, 1 + REVISIT_DRAWS]` columns, with the target's first, and whether each is a valid draw.

    Systematic sampling includes each place with exactly its probability, in a fixed number of columns.
    """
    batch_size, width = tf.unstack(tf.shape(probabilities), 2)
    offsets = rng.uniform([batch_size, 1]) + tf.range(REVISIT_DRAWS, dtype=tf.float32)
    drawn = tf.searchsorted(tf.cumsum(probabilities, axis=1), offsets, side="right")
    target_column = tf.argmax(is_target, axis=1, output_type=tf.int32)
    columns = tf.concat([target_column[:, None], tf.minimum(drawn, width - 1)], axis=1)
    return columns, tf.pad(drawn < width, [[0, 0], [1, 0]])


def _label_revisits(
    features: Features, keys: tf.Tensor, target: tf.Tensor, is_sample: tf.Tensor, probabilities: tf.Tensor
) -> CandidateExamples:
    """Label `[B, 1 + REVISIT_DRAWS]` revisits.

    A place is drawn at most once, and is weighted by 1 / its probability. If the target is drawn too, that copy counts
    for the gate but not in the softmax, which already has the target in column 0.
    """
    has_target_key = (keys == target) & (target > 0)
    is_target = has_target_key & (tf.range(1 + REVISIT_DRAWS) == 0)
    return CandidateExamples(
        features=_to_float16(features),
        log_q=tf.math.log(tf.where(is_sample | is_target, probabilities, 1.0)),
        is_sample=is_sample,
        is_in_softmax=is_target | (is_sample & ~has_target_key),
        is_target=is_target,
    )


def _label_first_visits(
    features: Features, candidates: CandidateBatch, target: tf.Tensor, generator: CandidateGenerator, proposal: Proposal
) -> CandidateExamples:
    """Label the first visits: the target, the negatives, and the pop-ups, of which one may be the target instead.

    Negatives are drawn with replacement, and are weighted by 1 / their expected number of draws. A drawn copy of the
    target is a negative like any other, as in a standard sampled softmax. Pop-ups are all present, and have weight 1.
    """
    keys = candidates.first_visits.key
    visited_keys = candidates.context.history.visited.key
    index = candidates.first_visit_index
    _, link_strengths = candidates.split_candidates(candidates.link_strengths)
    width = tf.shape(keys)[1]
    is_target_column = tf.range(width) == 0
    is_pop_up_column = tf.range(width) >= width - MAX_POP_UPS
    is_unvisited = sum_by_key(visited_keys, tf.ones_like(visited_keys), keys) == 0
    is_valid = is_unvisited & tf.where(is_pop_up_column, keys > 0, generator.is_available(index))
    weights = generator.compute_weights(proposal, index, link_strengths)
    expected_draws = to_float(width - 1 - MAX_POP_UPS) * tf.math.divide_no_nan(weights, proposal.total[:, None])
    return CandidateExamples(
        features=_to_float16(features),
        log_q=tf.math.log(tf.where(is_valid & ~is_pop_up_column, expected_draws, 1.0)),
        is_sample=is_valid & ~is_target_column,
        is_in_softmax=is_valid,
        is_target=is_valid & (keys == target) & (is_target_column | is_pop_up_column),
    )


def _to_float16(features: Features) -> Features:
    return features._replace(values=tf.cast(features.values, tf.float16))


def _get_batch_axis(array: Array) -> int:
    """Feature values are `[F, B, N]`, and every other array has the batch first."""
    return 1 if array.ndim == 3 else 0


def _get_feature_spec(feature_count: int, width: int) -> Features:
    labels = tf.TensorSpec([None, width], tf.int32)
    return Features(tf.TensorSpec([feature_count, None, width], tf.float16), labels, labels)


def _get_candidate_spec(feature_count: int, width: int) -> CandidateExamples:
    mask = tf.TensorSpec([None, width], tf.bool)
    return CandidateExamples(_get_feature_spec(feature_count, width), tf.TensorSpec([None, width]), mask, mask, mask)
