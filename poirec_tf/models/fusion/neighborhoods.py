"""Features of each place's surroundings: its competition for a first visit, and the range of its visitors."""

import numpy as np
import pandas as pd

from poirec_tf.data.arrays import Array
from poirec_tf.data.catalogue import Catalogue
from poirec_tf.data.cooccurrence import NeighborTable
from poirec_tf.inputs.catalogue_tables import get_subkind_indices
from poirec_tf.models.fusion.features.transforms import MAX_LOG_KM, POSITION_NOISE_KM
from poirec_tf.models.fusion.place_statistics import PlaceStatistics

# The widths of the grid cells in which the other places' visitors are summed: of any subkind, and of the same one.
CELL_WIDTHS_KM = (0.2, 0.8, 3.0, 12.0)
SUBKIND_CELL_WIDTHS_KM = (0.8, 5.0)
# The sums of grids with these offsets, in cell widths, are averaged, so that a cell's boundary matters less.
GRID_OFFSETS = (0.0, 1 / 3, 2 / 3)
# Each place counts as this many more visitors, so that a city without check-ins has densities too.
PRIOR_VISITORS = 0.5
# Pulls the mean distance of weak links toward 0.
PRIOR_LINK_STRENGTH = 0.05
# Exceeds the number of the narrowest cells across the Earth, and the number of subkinds.
_CELL_KEY_BASE = 2**16

# These keys are stored with the weights.
NEIGHBORHOOD_KEYS = (
    *(f"visitors_within/{km}" for km in CELL_WIDTHS_KM),
    *(f"subkind_visitors_within/{km}" for km in SUBKIND_CELL_WIDTHS_KM),
    "category_visitor_share",
    "linked_km",
    "link_strength",
)


def build_neighborhood_features(statistics: PlaceStatistics, catalogue: Catalogue, shared: NeighborTable) -> Array:
    """Return `[places, NEIGHBORHOOD_KEYS]` logs, with zeros for a place that the counted rows don't make public.

    Args:
      shared: each place's strongest edges by shared visitors.
    """
    points = catalogue.points[: catalogue.public_size]
    visitors = (statistics.visitors + PRIOR_VISITORS) * statistics.is_public
    subkind = get_subkind_indices(catalogue.public.subkind)
    category = catalogue.public.category_index.to_numpy()
    category_visitors = np.bincount(category, visitors)[category]
    columns = [
        *(np.log1p(_sum_other_places(points / km, 0, visitors)) for km in CELL_WIDTHS_KM),
        *(np.log1p(_sum_other_places(points / km, subkind, visitors)) for km in SUBKIND_CELL_WIDTHS_KM),
        np.log((category_visitors + 1) / (visitors.sum() + 1)),
        _compute_mean_log_km(points, shared),
        np.log1p(shared.strength.sum(axis=1)),
    ]
    return np.stack(columns, axis=1, dtype=np.float32) * statistics.is_public[:, None]


def _sum_other_places(points: Array, label: Array | int, weights: Array) -> Array:
    """Sum the `weights` of the other places with the same `label` in each place's unit cell of `[places, 3]` points."""
    total = np.zeros(len(points))
    for offset in GRID_OFFSETS:
        x, y, z = np.floor(points + offset).astype(np.int64).T
        cell, _ = pd.factorize(((x * _CELL_KEY_BASE + y) * _CELL_KEY_BASE + z) * _CELL_KEY_BASE + label)
        total += np.bincount(cell, weights)[cell] - weights
    return total / len(GRID_OFFSETS)


def _compute_mean_log_km(points: Array, links: NeighborTable) -> Array:
    """Return the mean log distance from each place to its linked places, weighted by the links' strengths."""
    total = np.zeros(len(points))
    for neighbor, strength in zip(links.place.T, links.strength.T, strict=True):
        km = np.linalg.norm(points[neighbor] - points, axis=1)
        total += strength * np.minimum(np.log(km + POSITION_NOISE_KM), MAX_LOG_KM)
    return np.asarray(total / (links.strength.sum(axis=1) + PRIOR_LINK_STRENGTH))
