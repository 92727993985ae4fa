"""The candidates of a batch of queries, with the intermediate values that several features read."""

from typing import NamedTuple

import tensorflow as tf

from poirec_tf.inputs.geo_ops import is_located
from poirec_tf.inputs.history import PlaceGrid, concat_grids
from poirec_tf.inputs.tf_ops import sum_by_key, to_float
from poirec_tf.models.fusion.features.context import QueryContext
from poirec_tf.models.fusion.features.history_kernels import select_kernels
from poirec_tf.models.fusion.features.links import to_link_strengths
from poirec_tf.models.fusion.features.transforms import to_feature_major
from poirec_tf.models.fusion.features.visited_places import VisitedPlaceStatistics

# The kernels by which a user's visits to a category or a subkind are counted, after the number of distinct places.
TASTE_KERNELS = ("visits", "week", "part_of_day", "season", "after_category", "hour")
TASTE_KEYS = ("places", *TASTE_KERNELS)


class Revisits(NamedTuple):
    """R visited places that are candidates."""

    places: PlaceGrid
    statistics: VisitedPlaceStatistics


class CandidateBatch:
    """N = R + C candidates for each query: R revisits, and then C first visits, of which the last are the pop-ups.

    Args:
      unvisited: `[B, M]` the catalogue indices of the first visits.

    Attributes:
      first_visits: the C first visits.
      places: all N candidates.
      index: `[B, N]` their catalogue indices, or 0.
      first_visit_index: `[B, C]` the same for the first visits.
      link_strengths: `[LINK_CHANNELS, B, N]`.
      squared_km: `[3, B, N]` to the user's position, the last check-in and the one before it.
      has_distance: `[3, B, N]` whether both ends of those distances are known.
      category_taste: `[TASTE_KEYS, B, N]` the user's visits to places of the candidate's category.
      subkind_taste: `[TASTE_KEYS, B, C]` the same by subkind, for the first visits.
    """

    def __init__(self, context: QueryContext, revisits: Revisits, unvisited: tf.Tensor) -> None:
        history = context.history
        self.context = context
        self.revisits = revisits
        self.revisit_count = tf.shape(revisits.places.key)[1]
        self.first_visits = concat_grids(context.places.gather_places(unvisited), history.live.pop_ups)
        self.places = concat_grids(revisits.places, self.first_visits)
        linked_places = tf.concat([context.places.to_indices(revisits.places.key), unvisited], axis=1)
        self.index = tf.concat([linked_places, tf.zeros_like(history.live.pop_ups.key)], axis=1)
        _, self.first_visit_index = self.split_candidates(self.index)
        strengths = [context.links.sum_strengths(linked_places), to_link_strengths(history.live.pop_up_counts)]
        self.link_strengths = to_feature_major(tf.concat(strengths, axis=1))

        origins = tf.stack([history.here, history.last_point, context.second_last_point])
        points = tf.expand_dims(to_feature_major(self.places.point), 1)
        origin_axes = tf.expand_dims(to_feature_major(origins), 3)
        self.squared_km = tf.reduce_sum(tf.math.squared_difference(points, origin_axes), axis=0)
        self.has_distance = tf.expand_dims(is_located(origins), 2) & is_located(self.places.point)

        validity = tf.expand_dims(to_float(context.statistics.is_valid), 2)
        visits = tf.concat([validity, select_kernels(context.statistics.kernel_sums, *TASTE_KERNELS)], axis=2)
        self.category_taste = to_feature_major(sum_by_key(history.visited.category, visits, self.places.category))
        self.subkind_taste = to_feature_major(sum_by_key(history.visited.subkind, visits, self.first_visits.subkind))

    def split_candidates(self, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Split the last axis of `values` into the revisits and the first visits."""
        revisit_values, first_visit_values = tf.split(values, [self.revisit_count, -1], axis=-1, num=2)
        return revisit_values, first_visit_values
