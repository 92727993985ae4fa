"""A user's visits, weighted by each history kernel and summed for each distinct place."""

from typing import NamedTuple

import tensorflow as tf

from poirec_tf.inputs.history import MIN_HISTORY_WIDTH, History, PlaceGrid, Visits
from poirec_tf.inputs.tf_ops import gather_columns, to_float
from poirec_tf.models.fusion.features.history_kernels import compute_kernel_weights


class VisitedPlaceStatistics(NamedTuple):
    """`[B, U]` statistics for the columns of `History.visited`. Those of padding are finite, and its sums are zeros."""

    is_valid: tf.Tensor
    steps_ago: tf.Tensor  # of the place's last visit, as float32
    last_time: tf.Tensor
    first_time: tf.Tensor
    kernel_sums: tf.Tensor  # [B, U, kernels]

    def select_columns(self, columns: tf.Tensor) -> "VisitedPlaceStatistics":
        """Return the statistics at each row's `[B, M]` columns."""
        return VisitedPlaceStatistics(*(gather_columns(values, columns) for values in self))


class KernelTotals(NamedTuple):
    """`[B, kernels]` sums over a whole history."""

    all_visits: tf.Tensor
    first_visits: tf.Tensor


def truncate_history(history: History, max_length: int) -> History:
    """Keep each history's last `max_length` check-ins, and at least the last two."""
    max_length = max(max_length, MIN_HISTORY_WIDTH)
    visits = Visits(*(values[:, :max_length] for values in history.visits))
    # Columns are ordered by recency, so the kept visits refer to a prefix of them.
    key, point, category, subkind = (values[:, :max_length] for values in history.visited)
    is_kept = tf.range(tf.shape(key)[1]) <= tf.reduce_max(visits.column, axis=1, keepdims=True)
    visited = PlaceGrid(tf.where(is_kept, key, 0), point * tf.expand_dims(to_float(is_kept), 2), category, subkind)
    return history._replace(visits=visits, visited=visited)


def aggregate_visits(history: History) -> tuple[VisitedPlaceStatistics, KernelTotals]:
    """Sum the kernel weights for each visited place, and for each history."""
    visits = history.visits
    grouping = history.group_visits()
    weights = compute_kernel_weights(history)
    length = tf.shape(visits.column)[1]
    steps_ago = tf.broadcast_to(tf.range(length), tf.shape(visits.column))
    last_step = tf.minimum(grouping.reduce_visits(tf.math.unsorted_segment_min, steps_ago), length - 1)
    first_step = tf.nn.relu(grouping.reduce_visits(tf.math.unsorted_segment_max, steps_ago))
    kernel_sums = grouping.reduce_visits(tf.math.unsorted_segment_sum, weights)
    statistics = VisitedPlaceStatistics(
        is_valid=kernel_sums[:, :, 0] > 0,
        steps_ago=to_float(last_step),
        last_time=gather_columns(visits.time, last_step),
        first_time=gather_columns(visits.time, first_step),
        kernel_sums=kernel_sums,
    )
    # A product with the validity is several times faster than a masked reduction over a middle axis.
    validity = tf.expand_dims(to_float(statistics.is_valid), 1)
    totals = (tf.squeeze(tf.matmul(validity, sums), 1) for sums in (kernel_sums, gather_columns(weights, first_step)))
    return statistics, KernelTotals(*totals)
