"""An exact top-K search over places that reads only a small part of the catalogue.

Places are sorted by cell and then by descending popularity. A place's score is at most a factor of its cell times its
popularity, so only a prefix of each promising cell needs to be scored.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from poirec_tf.data.arrays import Array
from poirec_tf.data.geo import Cells
from poirec_tf.inputs.lookup_tables import Arrays, Tables, search_sorted
from poirec_tf.inputs.tf_ops import (
    ROW_STRIDE,
    compute_max_size,
    count_true,
    gather_columns,
    index_distinct_keys,
    pad_rows,
)
from poirec_tf.layers.top_k import SearchAttempt, search_with_widening
from poirec_tf.models.base import RequestScope

# The score, or the bonus, that excludes a place.
EXCLUDED = float("-inf")
# Each cell stores the popularity of this many of its top places, from which a search derives its threshold.
_TOP_PLACES_PER_CELL = 32
# A search for n places derives its threshold from n / this many cells.
_MIN_PLACES_PER_CELL = 3
# A filtered search first reads this many times the places that it must return.
_FILTERED_DEPTH_FACTOR = 3
# Tolerances for float32 rounding.
_DISTANCE_TOLERANCE_KM = 0.01
_POPULARITY_TOLERANCE = 0.001


def _compute_sort_keys(cell: Any, popularity: Any) -> Any:
    """For float64 arrays or tensors, return keys that ascend with the cell and, within it, descend with popularity."""
    return cell + 1 / (2 + popularity)


def build_index_arrays(cells: Cells, popularity: Array) -> Arrays:
    """Build the arrays of `SpatialIndex` from the places' cells and their non-negative `popularity`."""
    popularity = popularity.astype(np.float32)
    cell_count = len(cells.centre)
    sort_keys = _compute_sort_keys(cells.of_place, popularity.astype(float))
    sorted_places = np.argsort(sort_keys, kind="stable")
    sorted_cells = cells.of_place[sorted_places]
    cell_starts = np.searchsorted(sorted_cells, np.arange(cell_count))
    rank_in_cell = np.arange(len(sorted_cells)) - cell_starts[sorted_cells]
    is_top = rank_in_cell < _TOP_PLACES_PER_CELL
    top_popularity = np.zeros((cell_count, _TOP_PLACES_PER_CELL), np.float32)
    top_popularity[sorted_cells[is_top], rank_in_cell[is_top]] = popularity[sorted_places[is_top]]
    return {
        "popularity": popularity,
        "sorted_places": sorted_places.astype(np.int32),
        "sort_keys": sort_keys[sorted_places],
        "cell_start": cell_starts.astype(np.int32),
        "cell_max_popularity": top_popularity[:, 0],
        "cell_top_popularity": top_popularity,
        "cell_radius": (cells.radius + _DISTANCE_TOLERANCE_KM).astype(np.float32),
        "cell_centre": np.vstack([-2 * cells.centre.T, np.square(cells.centre).sum(axis=1), np.ones(cell_count)]).T,
    }


class ScoreFunction(NamedTuple):
    """score(place) = `score_places`(place) + the sum of the bonuses at that place. A negative score excludes it."""

    cell_factor: tf.Tensor  # [B, cells]; times a place's popularity, it bounds `score_places`. Negative skips the cell.
    score_places: Callable[[tf.Tensor], tf.Tensor]  # [B, N] places to [B, N] scores
    bonus_places: tf.Tensor  # [B, E]; 0 is padding
    bonuses: tf.Tensor  # [B, E]

    def add_bonus(self, places: tf.Tensor, bonus: float) -> "ScoreFunction":
        """Return a function that also gives `bonus` to the `[B, N]` places."""
        return self._replace(
            bonus_places=tf.concat([self.bonus_places, places], axis=1),
            bonuses=tf.concat([self.bonuses, tf.fill(tf.shape(places), bonus)], axis=1),
        )


class SpatialIndex:
    """Searches the tables of `build_index_arrays`."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def compute_squared_km(self, points: tf.Tensor) -> tf.Tensor:
        """Return the `[N, cells]` squared distances from `[N, 3]` points to the cells' centres."""
        # |p - c|² = -2 p·c + |c|² + |p|² as one product. It needs float64, since |p| is the Earth's radius.
        points = tf.cast(points, tf.float64)
        squared_norms = tf.reduce_sum(tf.square(points), axis=1, keepdims=True)
        terms = tf.concat([points, tf.ones_like(squared_norms), squared_norms], axis=1)
        return tf.nn.relu(tf.cast(tf.matmul(terms, self._tables["cell_centre"].all, transpose_b=True), tf.float32))

    def compute_min_distance_km(self, points: tf.Tensor) -> tf.Tensor:
        """Return `[B, cells]` lower bounds on the distance from `[B, 3]` points to any place of each cell."""
        return tf.nn.relu(tf.sqrt(self.compute_squared_km(points)) - self._tables["cell_radius"].all)

    def search_top(self, function: ScoreFunction, count: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Find the top `count` places in one pass, for a `score_places` that equals its bound.

        Returns:
          `[B, count]` descending scores and their places, padded with zeros.
        """
        depth = count + _count_excluded(function)
        scores, places, _ = self._search_to_depth(function, depth, count)
        is_valid = scores >= 0
        return tf.where(is_valid, scores, 0.0), tf.where(is_valid, places, 0)

    def search_allowed(
        self, function: ScoreFunction, counts: tf.Tensor, scope: RequestScope, here: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Find the top places that the request's filters allow, widening until the result is exact.

        Args:
          function: it must exclude the visited places.
          counts: `[B]` how many places each query needs.
          here: `[B, 3]` the centre of the request's radius.

        Returns:
          `[B, max(counts)]` descending scores and their places, padded with zeros.
        """
        included, has_include = scope.lookup_included()
        radius_km = scope.radius_km[:, None]
        is_in_radius = (radius_km == 0) | (self.compute_min_distance_km(here) <= radius_km)
        is_searched = is_in_radius & ((counts > 0) & ~has_include)[:, None]
        filtered = function.add_bonus(included, 0.0)._replace(
            cell_factor=tf.where(is_searched, function.cell_factor, -1.0),
            score_places=lambda places: tf.where(
                scope.is_unvisited_allowed(places), function.score_places(places), EXCLUDED
            ),
        )
        width = compute_max_size(counts)

        def search(depth: tf.Tensor) -> SearchAttempt:
            scores, places, threshold = self._search_to_depth(filtered, depth, width)
            is_complete = (threshold == 0) | (count_true(scores >= threshold[:, None]) >= counts)
            return SearchAttempt(tf.reduce_all(is_complete), scores, places)

        scores, places = search_with_widening(search, _FILTERED_DEPTH_FACTOR * width + _count_excluded(function) + 1)
        is_valid = (scores >= 0) & (tf.range(width) < counts[:, None])
        return tf.where(is_valid, scores, 0.0), tf.where(is_valid, places, 0)

    def _search_to_depth(
        self, function: ScoreFunction, depth: tf.Tensor, width: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Return the `[B, width]` top scores and places, and a `[B]` threshold that no unread place reaches."""
        cell_factor = function.cell_factor
        cell_bounds = tf.where(cell_factor >= 0, cell_factor * self._tables["cell_max_popularity"].all, -1.0)
        threshold = self._compute_threshold(cell_factor, cell_bounds, depth)
        prefix_places = self._gather_cell_prefixes(cell_factor, cell_bounds, threshold)
        places, bonuses = _merge_duplicates(function.bonus_places, function.bonuses, prefix_places)
        padding = [[0, 0], [0, width]]
        scores = tf.where(places > 0, function.score_places(places) + bonuses, EXCLUDED)
        top_scores, columns = tf.math.top_k(tf.pad(scores, padding, constant_values=EXCLUDED), width)
        return top_scores, gather_columns(tf.pad(places, padding), columns), threshold

    def _compute_threshold(self, cell_factor: tf.Tensor, cell_bounds: tf.Tensor, depth: tf.Tensor) -> tf.Tensor:
        """Return a `[B]` bound that more than `depth` places reach, or 0 if the best cells have too few places."""
        batch_size, cell_count = tf.unstack(tf.shape(cell_factor), 2)
        top_cell_count = tf.minimum(depth // _MIN_PLACES_PER_CELL + 1, cell_count)
        top_cells = tf.math.top_k(cell_bounds, top_cell_count, sorted=False).indices
        bounds = self._tables["cell_top_popularity"][top_cells] * gather_columns(cell_factor, top_cells)[..., None]
        bound_count = top_cell_count * _TOP_PLACES_PER_CELL
        # The appended 0 is the result when `depth` exceeds the number of bounds.
        bounds = tf.pad(tf.reshape(bounds, [batch_size, bound_count]), [[0, 0], [0, 1]])
        return tf.nn.relu(tf.raw_ops.NthElement(input=bounds, n=tf.minimum(depth, bound_count), reverse=True))

    def _gather_cell_prefixes(self, cell_factor: tf.Tensor, cell_bounds: tf.Tensor, threshold: tf.Tensor) -> tf.Tensor:
        """Return the `[B, N]` places whose bound reaches the `[B]` threshold, padded with zeros."""
        tables = self._tables
        # Each selected (query, cell) pair gives the cell's places down to a minimum popularity.
        pairs = tf.where(cell_bounds >= threshold[:, None])
        query, cell = tf.unstack(pairs, 2, axis=1)
        min_popularity = tf.math.divide_no_nan(tf.gather(threshold, query), tf.gather_nd(cell_factor, pairs))
        min_popularity = tf.cast(min_popularity * (1 - _POPULARITY_TOLERANCE) - _POPULARITY_TOLERANCE, tf.float64)
        ends = search_sorted(tables["sort_keys"].all, _compute_sort_keys(tf.cast(cell, tf.float64), min_popularity))
        pair_splits, positions = tf.raw_ops.RaggedRange(starts=tables["cell_start"][cell], limits=ends, deltas=1)
        # The pairs are ordered by query, so each query's places start with those of its first pair.
        first_pairs = search_sorted(query, tf.range(tf.size(threshold, tf.int64) + 1))
        return pad_rows(tables["sorted_places"][positions], tf.gather(pair_splits, first_pairs))


def _count_excluded(function: ScoreFunction) -> tf.Tensor:
    """Return the largest number of places that negative bonuses exclude in one row."""
    return compute_max_size(count_true((function.bonuses < 0) & (function.bonus_places > 0)))


def _merge_duplicates(bonus_places: tf.Tensor, bonuses: tf.Tensor, places: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return each row's distinct places among `bonus_places` and `places`, and their summed bonuses. Zeros pad."""
    pairs, pair_index = index_distinct_keys(tf.concat([bonus_places, places], axis=1))
    pair_count = tf.size(pairs)
    summed_bonuses = tf.math.unsorted_segment_sum(bonuses, pair_index[:, : tf.shape(bonuses)[1]], pair_count)
    row_splits = tf.concat([pair_index[:, 0], [pair_count]], axis=0)
    distinct_places = tf.cast(tf.bitwise.bitwise_and(pairs, ROW_STRIDE - 1), tf.int32)
    return pad_rows(distinct_places, row_splits), pad_rows(summed_bonuses, row_splits)
