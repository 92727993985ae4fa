"""Which catalogue place a position is at: a prior over places, times the likelihood of the position."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from poirec_tf.data.arrays import Array
from poirec_tf.data.geo import to_points

# A place's coordinates are this far from where its visitors are, on each axis, even with a perfect receiver.
PLACE_EXTENT_M = 12.0
MAX_CANDIDATES = 32
# Without a model, a disc of this radius holds as many stays at unlisted places as an average listed place has.
UNLISTED_RADIUS_M = 100.0

PLACE_COLUMNS = ["poi_id", "latitude", "longitude", "category", "name"]
MATCH_COLUMNS = [*PLACE_COLUMNS, "probability"]
# Takes stays with the columns of `detect_stays`. Returns, with the same index, the `MATCH_COLUMNS` of each one's most
# probable place. A stay with no candidate may be omitted.
Locate = Callable[[pd.DataFrame], pd.DataFrame]


class PlaceProbabilities(NamedTuple):
    """[..., candidates] probabilities of `places`, and the [...] probability of `none` of them. They sum to 1."""

    places: Array
    none: Array


def compute_place_probabilities(
    prior: Array,
    distance_m: Array,
    accuracy_m: Array | float,
    unlisted_density: Array | float,
    place_extent_m: float = PLACE_EXTENT_M,
) -> PlaceProbabilities:
    """Apply Bayes' rule to a reported position, whose error is an isotropic normal distribution.

    Args:
      prior: [..., candidates] non-negative weights of being at each candidate, before seeing the position. 0 pads.
      distance_m: [..., candidates] from the reported position.
      accuracy_m: [...] the standard deviation of the position's error on each axis.
      unlisted_density: [...] the positive prior weight of being at no candidate, per square metre around the position.
      place_extent_m: The standard deviation of a visitor's true position around a place's coordinates.
    """
    variance = (np.square(accuracy_m) + place_extent_m**2)[..., None]
    likelihood = np.exp(-np.square(distance_m) / (2 * variance)) / (2 * np.pi * variance)
    weights = prior * likelihood
    total = weights.sum(axis=-1) + unlisted_density
    return PlaceProbabilities(weights / total[..., None], unlisted_density / total)


def locate_by_popularity(places: pd.DataFrame, stays: pd.DataFrame) -> pd.DataFrame:
    """Locate `stays` with no model. With `places` bound, this is a `Locate`.

    A place's prior is 1 plus its number of visitors, which is estimated by first locating all stays with a uniform
    prior. Each user adds at most 1 to a place.

    Args:
      places: At least one row of `poi_id`, `latitude`, `longitude`, `category` and `name`.
    """
    from scipy.spatial import KDTree  # Slow to import, and the store and the service import this module.

    tree = KDTree(1000 * to_points(places.latitude, places.longitude))
    ranks = np.arange(1, min(MAX_CANDIDATES, len(places)) + 1)
    distance_m, candidates = tree.query(1000 * to_points(stays.latitude, stays.longitude), k=ranks)

    def compute_probabilities(prior: Array) -> Array:
        unlisted_density = prior.mean() / (np.pi * UNLISTED_RADIUS_M**2)
        accuracy_m = stays.accuracy_m.to_numpy()
        return compute_place_probabilities(prior[candidates], distance_m, accuracy_m, unlisted_density).places

    user, _ = pd.factorize(stays.user_id)
    pair, pair_keys = pd.factorize((user[:, None] * len(places) + candidates).ravel())
    pair_visits = np.bincount(pair, compute_probabilities(np.ones(len(places))).ravel())
    visitors = np.bincount(pair_keys % len(places), np.minimum(pair_visits, 1), len(places))

    probabilities = compute_probabilities(1 + visitors)
    best = candidates[np.arange(len(stays)), probabilities.argmax(axis=1)]
    return places.iloc[best].set_axis(stays.index).assign(probability=probabilities.max(axis=1))
