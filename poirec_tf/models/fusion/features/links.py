"""A user's most important places, and the weighted edges from them and from live activity to other places."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from poirec_tf.inputs.history import LiveCounts
from poirec_tf.inputs.tf_ops import gather_columns, match_keys, to_float
from poirec_tf.models.fusion.features.history_kernels import select_kernels
from poirec_tf.models.fusion.features.transforms import LIVE_WINDOWS
from poirec_tf.models.fusion.features.visited_places import VisitedPlaceStatistics
from poirec_tf.models.fusion.place_profiles import PlaceProfiles

MAX_ANCHORS = 32
# Transitions, and the proposal's areas, come from only this many of the strongest anchors.
TOP_ANCHORS = 8
ANCHOR_WEIGHTS = ("equally", "by_visits", "by_recency", "by_hour", "is_last", "is_before_last")
# The anchor weights by which each kind of link counts.
SHARED_CHANNELS = ("equally", "by_recency")
PAIRED_CHANNELS = ("is_last", "is_before_last", "by_recency")
LINK_CHANNELS = (
    *(f"shared/{name}" for name in SHARED_CHANNELS),
    *(f"paired/{name}" for name in PAIRED_CHANNELS),
    *(f"live/{name}" for name in LIVE_WINDOWS),
)


class Anchors(NamedTuple):
    """`[B, anchors]` each user's most important places, strongest first."""

    index: tf.Tensor  # in the catalogue, or 0
    point: tf.Tensor  # [B, anchors, 3]; zeros for padding
    weights: tf.Tensor  # [B, anchors, ANCHOR_WEIGHTS]; zeros for padding


class Links(NamedTuple):
    """E edges to places from S sources. A source is an anchor with one kind of link, or a place's live activity.

    An edge's strength in a channel is its own `strength` times its source's weight in that channel.
    """

    place: tf.Tensor  # [B, E]; 0 is padding
    strength: tf.Tensor  # [B, E]
    source: tf.Tensor  # [E]
    source_weights: tf.Tensor  # [B, S, LINK_CHANNELS]
    channel_totals: tf.Tensor  # [B, LINK_CHANNELS] over all edges

    def combine_channels(self, channel_weights: tf.Tensor) -> tf.Tensor:
        """Return each edge's `[B, E]` sum of strengths, with `[B, LINK_CHANNELS]` weights."""
        source_weights = tf.reduce_sum(self.source_weights * tf.expand_dims(channel_weights, 1), axis=2)
        return self.strength * tf.gather(source_weights, self.source, axis=1)

    def sum_strengths(self, places: tf.Tensor) -> tf.Tensor:
        """Return the `[B, N, LINK_CHANNELS]` total strengths at `[B, N]` catalogue indices."""
        edge_rows, place_rows, row_count = match_keys(self.place, places)
        # The edges of the whole batch form one sparse matrix, with a column for each query and source.
        batch_size, source_count, _ = tf.unstack(tf.shape(self.source_weights), 3)
        edge_columns = tf.expand_dims(tf.range(batch_size) * source_count, 1) + self.source
        sums = tf.raw_ops.SparseTensorDenseMatMul(
            a_indices=tf.transpose(tf.reshape(tf.stack([edge_rows, edge_columns]), [2, -1])),
            a_values=tf.reshape(self.strength, [-1]),
            a_shape=tf.cast(tf.stack([row_count, batch_size * source_count]), tf.int64),
            b=tf.reshape(self.source_weights, [-1, len(LINK_CHANNELS)]),
        )
        return tf.gather(sums, place_rows)


def select_anchors(statistics: VisitedPlaceStatistics, index: tf.Tensor, point: tf.Tensor) -> Anchors:
    """Select anchors from the visited places, given their `[B, U]` catalogue indices and their points."""
    steps_ago = statistics.steps_ago
    validity = to_float(statistics.is_valid)
    visit_count, part_of_day = tf.unstack(select_kernels(statistics.kernel_sums, "visits", "part_of_day"), axis=2)
    by_visits = tf.sqrt(visit_count)
    by_recency = validity / (1 + steps_ago)
    importance = by_visits / (steps_ago + 20) + 2 * tf.square(by_recency)
    columns = tf.math.top_k(importance, tf.minimum(MAX_ANCHORS, tf.shape(importance)[1])).indices
    is_last = validity * to_float(steps_ago == 0)
    is_before_last = validity * to_float(steps_ago == 1)
    weights = tf.stack([validity, by_visits, by_recency, part_of_day, is_last, is_before_last], axis=2)
    return Anchors(*(gather_columns(values, columns) for values in (index, point, weights)))


def collect_links(anchors: Anchors, live: LiveCounts, profiles: PlaceProfiles) -> Links:
    """Collect the edges to each anchor's neighbors, by shared visitors and by transitions, and to each live place."""
    top_index = anchors.index[:, :TOP_ANCHORS]
    neighbors, strengths = (
        tf.concat([profiles[f"shared_{name}"][anchors.index], profiles[f"paired_{name}"][top_index]], axis=1)
        for name in ("place", "strength")
    )
    source_weights = tf.concat(
        [
            _select_channel_weights("shared", anchors.weights),
            _select_channel_weights("paired", anchors.weights[:, :TOP_ANCHORS]),
            to_link_strengths(live.user_counts),
        ],
        axis=1,
    )
    batch_size, anchor_source_count, neighbor_count = tf.unstack(tf.shape(neighbors), 3)
    edge_count = anchor_source_count * neighbor_count
    live_strengths = tf.ones_like(live.place, tf.float32)
    source_totals = tf.concat([tf.reduce_sum(strengths, axis=2), live_strengths], axis=1)
    live_sources = tf.range(anchor_source_count, tf.shape(source_totals)[1])
    return Links(
        place=tf.concat([tf.reshape(neighbors, [batch_size, edge_count]), live.place], axis=1),
        strength=tf.concat([tf.reshape(strengths, [batch_size, edge_count]), live_strengths], axis=1),
        source=tf.concat([tf.range(edge_count) // neighbor_count, live_sources], axis=0),
        source_weights=source_weights,
        channel_totals=tf.reduce_sum(source_weights * tf.expand_dims(source_totals, 2), axis=1),
    )


def to_link_strengths(user_counts: tf.Tensor) -> tf.Tensor:
    """Convert `[B, N, windows]` live counts to `[B, N, LINK_CHANNELS]` strengths."""
    return tf.pad(user_counts, [[0, 0], [0, 0], [len(LINK_CHANNELS) - len(LIVE_WINDOWS), 0]])


def _select_channel_weights(kind: str, anchor_weights: tf.Tensor) -> tf.Tensor:
    """Convert `[B, N, ANCHOR_WEIGHTS]` to `[B, N, LINK_CHANNELS]`, with zeros in the channels of other kinds."""
    is_channel = [[channel == f"{kind}/{weight}" for channel in LINK_CHANNELS] for weight in ANCHOR_WEIGHTS]
    return tf.matmul(anchor_weights, np.array(is_channel, np.float32))
