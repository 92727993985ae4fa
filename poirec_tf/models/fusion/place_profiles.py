"""`PlaceStatistics` as the graph reads them: scaled, smoothed, and blank for a place that is not public."""

import numpy as np
import tensorflow as tf

from poirec_tf.data.arrays import DAY, HOUR, Array, is_weekend
from poirec_tf.data.catalogue import Catalogue
from poirec_tf.data.cooccurrence import build_neighbor_table, normalize_cosine
from poirec_tf.inputs.lookup_tables import Arrays, Table, Tables, search_sorted
from poirec_tf.layers.embedding import HOURS_PER_DAY
from poirec_tf.models.fusion.neighborhoods import build_neighborhood_features
from poirec_tf.models.fusion.place_statistics import RECENT_COUNTS, PlaceStatistics

# These keys are stored with the weights.
NEXT_STEP_KEYS = ("then_first_visit", "then_same_place", "then_soon")
PROFILE_KEYS = ("visitors", "relative_visitors", "visits", "visits_per_visitor", *NEXT_STEP_KEYS)
TREND_KEYS = tuple(RECENT_COUNTS)
DATASET_KEYS = ("first_visit_share", "private_share", "visitors_per_place")
TIME_SLOT_KEYS = ("hour", "kind_of_day")

# The strength of the priors, as numbers of observations: the overall rate, and the category's time profile.
PRIOR_DEPARTURES = 5
PRIOR_VISITS = 6
HOUR_SMOOTHING_WIDTH = 1.5
# The hours, then weekday and weekend.
TIME_SLOT_COUNT = HOURS_PER_DAY + 2


def build_profile_arrays(statistics: PlaceStatistics, catalogue: Catalogue) -> Arrays:
    """Build the arrays of `PlaceProfiles`."""
    visits = _clear_private_row(statistics.visits)
    trend = np.stack([_clear_private_row(getattr(statistics, key)).ravel() for key in TREND_KEYS], axis=1)
    shared = build_neighbor_table(normalize_cosine(statistics.shared_visitors, statistics.visitors))
    paired = build_neighbor_table(statistics.paired)
    float_arrays = {
        "profile": _build_profiles(statistics),
        "neighborhood": build_neighborhood_features(statistics, catalogue, shared),
        "trend": np.log1p(3 * trend),
        "dataset": _build_dataset_profile(statistics),
        "visit_share": (visits + 0.5) / (visits.sum() + 0.5 * len(visits)),
        "time_ratios": _build_time_ratios(statistics, catalogue).ravel(),
        "shared_strength": shared.strength,
        "paired_strength": paired.strength,
    }
    return {
        **{name: values.astype(np.float32, copy=False) for name, values in float_arrays.items()},
        "snapshot_times": statistics.snapshot_times.astype(np.int64),
        "shared_place": shared.place,
        "paired_place": paired.place,
    }


def _clear_private_row(counts: Array) -> Array:
    """Return a float32 copy without the pooled counts of private places."""
    counts = counts.astype(np.float32)
    counts[0] = 0
    return counts


def _compute_mean_visitors(statistics: PlaceStatistics) -> float:
    return float(statistics.visitors[1:].sum() / max(statistics.is_public.sum(), 1))


def _build_profiles(statistics: PlaceStatistics) -> Array:
    """Return `[places, PROFILE_KEYS]`."""
    visits = _clear_private_row(statistics.visits)
    visitors = _clear_private_row(statistics.visitors)
    departures = _clear_private_row(statistics.departures)
    columns = {
        "visitors": np.log1p(visitors),
        "relative_visitors": np.log((visitors + 0.5) / (_compute_mean_visitors(statistics) + 0.5)),
        "visits": np.log1p(visits),
        "visits_per_visitor": np.log((visits + 1) / (visitors + 1)),
    }
    for key in NEXT_STEP_KEYS:
        counts = getattr(statistics, key)
        overall_rate = (counts.sum() + 1) / (statistics.departures.sum() + 2)
        relative_count = _clear_private_row(counts) / overall_rate
        columns[key] = np.log((relative_count + PRIOR_DEPARTURES) / (departures + PRIOR_DEPARTURES))
    return np.stack([columns[key] for key in PROFILE_KEYS], axis=1)


def _build_dataset_profile(statistics: PlaceStatistics) -> Array:
    """Return `[1, DATASET_KEYS]`."""
    first_visit_count = statistics.visitors.sum()
    values = {
        "first_visit_share": (first_visit_count + 20) / (statistics.visits.sum() + 40),
        "private_share": statistics.visitors[0] / (first_visit_count + 40),
        "visitors_per_place": np.log1p(_compute_mean_visitors(statistics)),
    }
    return np.array([[values[key] for key in DATASET_KEYS]])


def _build_time_ratios(statistics: PlaceStatistics, catalogue: Catalogue) -> Array:
    """Return `[places + categories, TIME_SLOT_COUNT]`."""
    hours = np.arange(HOURS_PER_DAY)
    hours_apart = np.abs(hours[:, None] - hours)
    smoothing = np.exp(-np.square(np.minimum(hours_apart, HOURS_PER_DAY - hours_apart) / HOUR_SMOOTHING_WIDTH))
    category = catalogue.public.category_index.to_numpy()
    by_hour = _compute_log_ratios(
        statistics.by_hour, statistics.category_by_hour, category, smoothing / smoothing[0].sum()
    )
    by_day_type = _compute_log_ratios(statistics.by_day_type, statistics.category_by_day_type, category, np.eye(2))
    return np.hstack([by_hour, by_day_type])


def _compute_log_ratios(place_counts: Array, category_counts: Array, category: Array, smoothing: Array) -> Array:
    """Return the log ratio of each place's, and then each category's, distribution over slots to the overall one."""

    def estimate_distribution(counts: Array, prior: Array) -> Array:
        smoothed = counts @ smoothing.astype(np.float32) + PRIOR_VISITS * prior.astype(np.float32)
        return np.asarray(smoothed / (counts.sum(axis=-1, keepdims=True) + PRIOR_VISITS))

    overall = estimate_distribution(category_counts.sum(axis=0), np.full(len(smoothing), 1 / len(smoothing)))
    by_category = estimate_distribution(category_counts, overall)
    by_place = estimate_distribution(_clear_private_row(place_counts), by_category[category])
    return np.asarray(np.log(np.vstack([by_place, by_category]) / overall + 0.02))


class PlaceProfiles:
    """Reads the tables of `build_profile_arrays`. Index 0 stands for any place that only the request describes."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def __getitem__(self, name: str) -> Table:
        return self._tables[name]

    def gather_trend(self, index: tf.Tensor, time: tf.Tensor) -> tf.Tensor:
        """Return `[B, N, TREND_KEYS]` from the last snapshot before each `[B, 1]` time. Time 0 means the latest."""
        snapshot_times = self["snapshot_times"].all
        snapshot_count = tf.size(snapshot_times)
        snapshot = tf.nn.relu(tf.where(time > 0, search_sorted(snapshot_times, time), snapshot_count) - 1)
        return self["trend"][index * snapshot_count + snapshot]

    def gather_time_ratios(self, index: tf.Tensor, category: tf.Tensor, local: tf.Tensor) -> tf.Tensor:
        """Return how much likelier than average each place is at some times. An unknown place uses its category.

        Args:
          index, category: `[B, N]`.
          local: `[T, B, 1]` local times.

        Returns:
          `[2 T, B, N]` log ratios: for each time's hour, and then for each time's type of day.
        """
        row = tf.where(index > 0, index, tf.size(self["visit_share"].all) + category)
        slots = tf.concat([local % DAY // HOUR, HOURS_PER_DAY + tf.cast(is_weekend(local), tf.int64)], axis=0)
        return self["time_ratios"][row * TIME_SLOT_COUNT + tf.cast(slots, tf.int32)]
