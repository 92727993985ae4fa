"""A batch of queries, as every model receives it.

Shapes: B queries, L check-ins in the longest history, U distinct places in a history, A places with live activity and
D pop-ups.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from poirec_tf.data.arrays import DAY, HOUR
from poirec_tf.data.recent_activity import LIVE_HOURS
from poirec_tf.inputs.geo_ops import compute_distance_km, is_located
from poirec_tf.inputs.tf_ops import gather_columns, index_distinct_keys

# Every batch has at least this many columns of visits, so that the last two check-ins can always be read.
MIN_HISTORY_WIDTH = 2


class Window(NamedTuple):
    """`[B, L]` consecutive check-ins, oldest first, for sequence models. A row may hold several sequences."""

    user: tf.Tensor
    place: tf.Tensor  # 0 is padding
    local: tf.Tensor  # local time, in seconds since 1970
    starts: tf.Tensor  # whether the check-in is the first of a sequence
    point: tf.Tensor  # [B, L, 3]; zeros if unknown

    @property
    def sequence(self) -> tf.Tensor:
        """The index of each check-in's sequence within its row."""
        return tf.cumsum(tf.cast(self.starts, tf.int32), axis=1)

    @property
    def hour(self) -> tf.Tensor:
        """The local hour of each check-in, from 0 to 23."""
        return tf.cast(self.local % DAY // HOUR, tf.int32)

    @property
    def mask(self) -> tf.Tensor:
        """`[B, L, L]` causal attention mask: a check-in attends to its own sequence, up to itself."""
        sequence = self.sequence
        position = tf.range(self.starts.shape[1])
        return (sequence[:, :, None] == sequence[:, None, :]) & (position[:, None] >= position)

    @property
    def gap_hours(self) -> tf.Tensor:
        """The hours since the previous check-in."""
        return tf.nn.relu(tf.cast(self.local - self.before(self.local), tf.float32)) / HOUR

    @property
    def km(self) -> tf.Tensor:
        """The distance from the previous check-in, or 0 if either position is unknown."""
        previous_point = self.before(self.point)
        is_known = is_located(self.point) & is_located(previous_point)
        return tf.where(is_known, compute_distance_km(self.point, previous_point), 0.0)

    @property
    def intervals(self) -> tf.Tensor:
        """`[B, L, 2]` log(1 + hours) and log(1 + km) since the previous check-in."""
        return tf.math.log1p(tf.stack([self.gap_hours, self.km], axis=-1))

    def before(self, values: tf.Tensor) -> tf.Tensor:
        """Shift `[B, L]` or `[B, L, dim]` values by one step. The first check-in of a sequence keeps its value."""
        starts = self.starts if values.shape.rank == 2 else self.starts[..., None]
        return tf.where(starts, values, tf.concat([values[:, :1], values[:, :-1]], axis=1))


class PlaceGrid(NamedTuple):
    """`[B, N]` places for each query.

    A key below the catalogue's size is a catalogue index, and 0 is padding. A larger key identifies, within its row, a
    private or new place that only the request describes.
    """

    key: tf.Tensor
    point: tf.Tensor  # [B, N, 3]; zeros if unknown
    category: tf.Tensor
    subkind: tf.Tensor

    def select_columns(self, columns: tf.Tensor) -> "PlaceGrid":
        """Return the places at each row's `[B, M]` columns."""
        return PlaceGrid(*(gather_columns(values, columns) for values in self))


def concat_grids(*grids: PlaceGrid) -> PlaceGrid:
    """Concatenate the columns of several grids."""
    return PlaceGrid(*(tf.concat(values, axis=1) for values in zip(*grids, strict=True)))


class Visits(NamedTuple):
    """`[B, L]` check-ins, newest first, so that column j is j steps ago. Padding comes last, and its times are 0."""

    is_valid: tf.Tensor
    column: tf.Tensor  # of the place in `History.visited`; padding has a column of its own
    time: tf.Tensor  # Unix seconds
    local: tf.Tensor  # local time, in seconds since 1970


class VisitGrouping:
    """Reduces values from visits to their distinct places.

    Args:
      column: `[B, L]`, as in `Visits`.
      width: U, which exceeds every column.
    """

    def __init__(self, column: tf.Tensor, width: tf.Tensor) -> None:
        self.column = column
        self.width = width
        self._batch_size = tf.shape(column)[0]
        self._segment_count = self._batch_size * self.width
        self._segment_ids = column + tf.expand_dims(tf.range(0, self._segment_count, self.width), 1)

    @classmethod
    def from_place_ids(cls, place_ids: tf.Tensor) -> "VisitGrouping":
        """Group by `[B, L]` integers that identify places. The most recently visited place gets column 0."""
        _, pair_index = index_distinct_keys(place_ids)
        column = pair_index - pair_index[:, :1]
        return cls(column, tf.maximum(tf.reduce_max(column), MIN_HISTORY_WIDTH - 1) + 1)

    def reduce_visits(self, segment_op: Callable[..., tf.Tensor], values: tf.Tensor) -> tf.Tensor:
        """Reduce `[B, L, ...]` values to `[B, U, ...]` with one of the `tf.math.unsorted_segment_*` functions."""
        reduced = segment_op(values, self._segment_ids, self._segment_count)
        return tf.reshape(reduced, [self._batch_size, self.width, *values.shape[2:]])


class LiveCounts(NamedTuple):
    """How many other users have recently checked in at each place, in each window of `LIVE_HOURS`."""

    place: tf.Tensor  # [B, A] catalogue indices; 0 is padding
    user_counts: tf.Tensor  # [B, A, windows]; zeros for padding
    pop_ups: PlaceGrid  # [B, D] busy places that the catalogue lacks, such as an event or an opening
    pop_up_counts: tf.Tensor  # [B, D, windows]

    @classmethod
    def create_empty(cls, batch_size: tf.Tensor) -> "LiveCounts":
        """Create the counts of a batch with no live activity."""
        indices = tf.zeros([batch_size, 0], tf.int32)
        counts = tf.zeros([batch_size, 0, len(LIVE_HOURS)])
        return cls(indices, counts, PlaceGrid(indices, tf.zeros([batch_size, 0, 3]), indices, indices), counts)


class History(NamedTuple):
    """B queries, each with a user's check-ins, a time and a position."""

    visits: Visits
    visited: PlaceGrid  # [B, U] the distinct places, most recently visited first; all zeros for padding
    now: tf.Tensor  # [B] Unix seconds; 0 if unknown
    now_local: tf.Tensor  # [B]
    last_point: tf.Tensor  # [B, 3] of the last check-in that has a position; zeros without one
    is_stated: tf.Tensor  # [B] whether the request states the user's position
    here: tf.Tensor  # [B, 3] the stated position, or else `last_point`
    live: LiveCounts

    @classmethod
    def create(
        cls,
        visits: Visits,
        visited: PlaceGrid,
        now: tf.Tensor,
        now_local: tf.Tensor,
        stated_point: tf.Tensor,
        live: LiveCounts,
    ) -> "History":
        """Derive the users' positions. `stated_point` is `[B, 3]`, with zeros where the request states none."""
        last_located_column = tf.argmax(is_located(visited.point), axis=1, output_type=tf.int32)
        last_point = gather_columns(visited.point, last_located_column)
        is_stated = is_located(stated_point)
        here = tf.where(tf.expand_dims(is_stated, 1), stated_point, last_point)
        return cls(visits, visited, now, now_local, last_point, is_stated, here, live)

    @property
    def size(self) -> tf.Tensor:
        """The batch size."""
        return tf.size(self.now)

    def group_visits(self) -> VisitGrouping:
        """Return the grouping of `visits` by the columns of `visited`."""
        return VisitGrouping(self.visits.column, tf.shape(self.visited.key)[1])

    def build_window(self, user: tf.Tensor, rows: tf.Tensor, length: int, cut_at_midnight: bool = False) -> Window:
        """Build a window of each history's last check-ins, padded on the left.

        Args:
          user: `[B]` embedding rows of the users.
          rows: `[B, U]` embedding rows of the `visited` places. Check-ins at row 0 are skipped.
          length: the width of the window.
          cut_at_midnight: start a new sequence on each local day.
        """
        visits = self.visits
        visit_rows = gather_columns(rows, visits.column)
        recency = tf.where(visit_rows > 0, tf.range(tf.shape(visit_rows)[1], 0, -1), 0)
        top_recency, positions = tf.math.top_k(tf.pad(recency, [[0, 0], [0, length]]), length)
        is_valid = tf.reverse(top_recency, [1]) > 0
        positions = tf.where(is_valid, tf.reverse(positions, [1]), 0)

        place = tf.where(is_valid, gather_columns(visit_rows, positions), 0)
        local = gather_columns(visits.local, positions) * tf.cast(is_valid, tf.int64)
        point = gather_columns(self.visited.point, gather_columns(visits.column, positions))
        point = tf.where(is_valid[..., None], point, 0.0)
        sequence_id = tf.where(is_valid, local // DAY if cut_at_midnight else tf.zeros_like(local), -DAY)
        starts = tf.pad(sequence_id[:, 1:] != sequence_id[:, :-1], [[0, 0], [1, 0]], constant_values=True)
        return Window(tf.broadcast_to(user[:, None], tf.shape(place)), place, local, starts, point)
