"""A cheap proposal distribution over first visits. Training draws negatives from it, and serving takes its top."""

from functools import partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from poirec_tf.data.arrays import Array
from poirec_tf.data.catalogue import Catalogue
from poirec_tf.inputs.geo_ops import is_located
from poirec_tf.inputs.lookup_tables import Arrays, Tables, search_sorted
from poirec_tf.inputs.tf_ops import gather_columns, to_float
from poirec_tf.layers.rng import StatelessRng
from poirec_tf.models.fusion.features.context import QueryContext
from poirec_tf.models.fusion.features.links import ANCHOR_WEIGHTS, LINK_CHANNELS, TOP_ANCHORS
from poirec_tf.models.fusion.place_statistics import PlaceStatistics
from poirec_tf.models.spatial_index import ScoreFunction, SpatialIndex, build_index_arrays

# The proposal is a mixture. These are its weights for the areas near the user, in the same city, near the anchors and
# anywhere: first for a user at the last check-in, then for one at a stated position.
AREA_SHARES = np.array([0.18, 0.24, 0.24, 0.04], np.float32)
STATED_AREA_SHARES = np.array([0.5, 0.15, 0.1, 0.01], np.float32)
LINK_SHARES = {
    "shared/equally": 0.09,
    "shared/by_recency": 0.03,
    "paired/is_last": 0.09,
    "paired/is_before_last": 0.0,
    "paired/by_recency": 0.09,
    "live/1h": 0.03,
    "live/3h": 0.04,
    "live/12h": 0.03,
    "live/48h": 0.04,
}
STATED_LINK_FACTOR = 0.6
# Added to squared distances, so that the user's own cell doesn't take all of the weight.
SOFTENING_KM2 = 0.05
STATED_SOFTENING_KM2 = 0.5


def build_proposal_arrays(statistics: PlaceStatistics, is_available: Array, catalogue: Catalogue) -> Arrays:
    """Build the arrays of `CandidateGenerator`. A place that is not available gets a popularity of 0."""
    cells = catalogue.cells
    popularity = (statistics.visitors + statistics.visitors_of_season[:, -1] + 0.5) * is_available
    index_arrays = build_index_arrays(cells, popularity)
    return index_arrays | {
        "cell": cells.of_place.astype(np.int32),
        "cell_variance": cells.spread.astype(np.float32),
        "cell_popularity": np.bincount(cells.of_place, popularity).astype(np.float32),
        "cumulative_popularity": np.cumsum(popularity[index_arrays["sorted_places"]], dtype=np.float64),
    }


class Proposal(NamedTuple):
    """weight(place) = `cell_factor`[its cell] * its popularity + the `link_weights` of the links to it."""

    cell_factor: tf.Tensor  # [B, cells]
    link_places: tf.Tensor  # [B, E]
    link_weights: tf.Tensor  # [B, E]
    channel_weights: tf.Tensor  # [B, LINK_CHANNELS] converts link strengths to weights
    total: tf.Tensor  # [B] over all places


class CandidateGenerator:
    """Reads the tables of `build_proposal_arrays`."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self.index = SpatialIndex(tables)

    def is_available(self, places: tf.Tensor) -> tf.Tensor:
        """Return whether each catalogue index may be proposed."""
        return self._tables["popularity"][places] > 0

    def build_proposal(self, context: QueryContext) -> Proposal:
        """Mix the areas and the links of each query."""
        is_stated = context.is_stated > 0
        area_kernels = self._compute_area_kernels(context, is_stated)
        area_totals = tf.reduce_sum(area_kernels * self._tables["cell_popularity"].all, axis=2)
        area_weights = tf.math.divide_no_nan(tf.where(is_stated, STATED_AREA_SHARES, AREA_SHARES), area_totals)
        cell_factor = tf.squeeze(tf.matmul(tf.expand_dims(area_weights, 1), area_kernels), 1)

        links = context.links
        shares = np.array([LINK_SHARES[channel] for channel in LINK_CHANNELS], np.float32)
        channel_weights = tf.where(is_stated, STATED_LINK_FACTOR * shares, shares) / (links.channel_totals + 1)
        link_weights = links.combine_channels(channel_weights) * to_float(self.is_available(links.place))
        total = tf.reduce_sum(area_weights * area_totals, axis=1) + tf.reduce_sum(link_weights, axis=1)
        return Proposal(cell_factor, links.place, link_weights, channel_weights, total)

    def build_score_function(self, proposal: Proposal) -> ScoreFunction:
        """Return the proposal's weights in the form that the spatial index searches."""
        score_places = partial(self._compute_area_weights, proposal)
        return ScoreFunction(proposal.cell_factor, score_places, proposal.link_places, proposal.link_weights)

    def compute_weights(self, proposal: Proposal, places: tf.Tensor, link_strengths: tf.Tensor) -> tf.Tensor:
        """Return the proposal's weights of `[B, N]` places, given their `[LINK_CHANNELS, B, N]` strengths."""
        channel_weights = tf.expand_dims(tf.transpose(proposal.channel_weights), 2)
        link_weights = tf.reduce_sum(link_strengths * channel_weights, axis=0) * to_float(self.is_available(places))
        return self._compute_area_weights(proposal, places) + link_weights

    def sample_places(self, proposal: Proposal, count: int, rng: StatelessRng) -> tf.Tensor:
        """Draw `[B, count]` places in proportion to their weights: first a cell or a link, then a place in the cell."""
        cell_popularity = self._tables["cell_popularity"].all
        cell_count = tf.size(cell_popularity)
        shape = [tf.size(proposal.total), count]
        cumulative = tf.cumsum(tf.concat([proposal.cell_factor * cell_popularity, proposal.link_weights], 1), axis=1)
        # Stratified sampling has a lower variance than independent draws.
        quantiles = (tf.range(count, dtype=tf.float32) + rng.uniform(shape)) / count
        choice = tf.searchsorted(cumulative[:, :-1], quantiles * cumulative[:, -1:])

        cell = tf.minimum(choice, cell_count - 1)
        cell_popularity = tf.cast(cell_popularity, tf.float64)
        offset_in_cell = tf.cast(rng.uniform(shape), tf.float64) * tf.gather(cell_popularity, cell)
        offset = tf.gather(tf.cumsum(cell_popularity), cell) - offset_in_cell
        position = search_sorted(self._tables["cumulative_popularity"].all[:-1], offset)
        linked_place = gather_columns(proposal.link_places, tf.nn.relu(choice - cell_count))
        return tf.where(choice < cell_count, self._tables["sorted_places"][position], linked_place)

    def _compute_area_kernels(self, context: QueryContext, is_stated: tf.Tensor) -> tf.Tensor:
        """Return `[B, areas, cells]` unnormalized weights, in the order of `AREA_SHARES`."""
        anchors = context.anchors
        anchor_points = anchors.point[:, :TOP_ANCHORS]
        points = tf.concat([tf.expand_dims(context.history.here, 1), anchor_points], axis=1)
        cell_variance = self._tables["cell_variance"].all
        squared_km = self.index.compute_squared_km(tf.reshape(points, [-1, 3])) + (cell_variance + SOFTENING_KM2)
        squared_km = tf.reshape(squared_km, tf.concat([tf.shape(points)[:2], tf.shape(cell_variance)], axis=0))
        from_user, from_anchors = tf.split(squared_km, [1, -1], axis=1)

        extra_softening = tf.where(is_stated, STATED_SOFTENING_KM2 - SOFTENING_KM2, 0.0)
        near_user = tf.expand_dims(context.is_located, 2) / (from_user + tf.expand_dims(extra_softening, 2))
        anchor_weights = anchors.weights[:, :TOP_ANCHORS, ANCHOR_WEIGHTS.index("by_visits")]
        anchor_weights *= to_float(is_located(anchor_points))
        near_anchors = tf.matmul(tf.expand_dims(anchor_weights, 1), tf.math.reciprocal(from_anchors))
        return tf.concat([near_user, tf.sqrt(near_user), near_anchors, tf.ones_like(near_user)], axis=1)

    def _compute_area_weights(self, proposal: Proposal, places: tf.Tensor) -> tf.Tensor:
        return gather_columns(proposal.cell_factor, self._tables["cell"][places]) * self._tables["popularity"][places]
