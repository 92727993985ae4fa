"""Positions as Cartesian points in km, so that the date line and the poles need no special case."""

from typing import NamedTuple

import numpy as np

from poirec_tf.data.arrays import Array

EARTH_KM = 6371.0088
CITY_RADIUS_KM = 50.0
REGIONS_PER_CITY = 9
MAX_REGIONS = 256
# The number of cells is this multiple of the square root of the number of places.
CELLS_PER_ROOT_PLACE = 8
_REGION_SAMPLE_SIZE = 10_000


class Cells(NamedTuple):
    """Small clusters of places, so that a request computes distances to cells and not to every place.

    Attributes:
      of_place: [1 + places] each place's cell, after a padding entry.
      centre: [cells, 3] in km.
      spread: [cells] the mean squared distance of a cell's places from its centre, in km².
      radius: [cells] the largest such distance, in km.
    """

    of_place: Array
    centre: Array
    spread: Array
    radius: Array


def to_points(latitude: Array, longitude: Array) -> Array:
    """Convert [...] degrees to [..., 3] km from the Earth's centre."""
    latitude = np.radians(np.asarray(latitude, float))
    longitude = np.radians(np.asarray(longitude, float))
    axis_distance = EARTH_KM * np.cos(latitude)
    points = np.empty((*latitude.shape, 3))
    points[..., 0] = axis_distance * np.cos(longitude)
    points[..., 1] = axis_distance * np.sin(longitude)
    points[..., 2] = EARTH_KM * np.sin(latitude)
    return points


def to_coordinates(points: Array) -> tuple[Array, Array]:
    """Convert [..., 3] points to [...] latitudes and longitudes in degrees. A point may lie below the surface."""
    x, y, z = np.moveaxis(points, -1, 0)
    return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))


def compute_distance_km(a: Array, b: Array) -> Array:
    """Return the [...] great-circle distances between two broadcastable arrays of [..., 3] points."""
    difference = a - b
    chord = np.sqrt(np.einsum("...i,...i", difference, difference))  # Several times faster than `np.linalg.norm`.
    return np.asarray(2 * EARTH_KM * np.arcsin(np.minimum(chord / (2 * EARTH_KM), 1.0)))


def count_cities(points: Array) -> int:
    """Count the discs of `CITY_RADIUS_KM` that cover 95% of `points`, each placed on the densest uncovered area."""
    city_count = 0
    uncovered = points
    while len(uncovered) > 0.05 * len(points) and city_count * REGIONS_PER_CITY < MAX_REGIONS:
        _, cell, counts = np.unique(uncovered // CITY_RADIUS_KM, axis=0, return_inverse=True, return_counts=True)
        centre = uncovered[cell.ravel() == counts.argmax()].mean(axis=0)
        uncovered = uncovered[np.linalg.norm(uncovered - centre, axis=1) > CITY_RADIUS_KM]
        city_count += 1
    return city_count


def find_regions(points: Array, region_count: int | None) -> tuple[Array, Array]:
    """Cluster [N, 3] `points` by k-means, into `REGIONS_PER_CITY` regions a city if `region_count` is None.

    Returns:
      [N] region indices and [regions, 3] centres.
    """
    from scipy.cluster.vq import kmeans2  # Imported here to keep it out of the start-up of every query command.

    rng = np.random.default_rng(0)
    sample = points[rng.permutation(len(points))[:_REGION_SAMPLE_SIZE]]
    if region_count is None:
        region_count = min(REGIONS_PER_CITY * count_cities(sample), MAX_REGIONS)
    region_count = min(region_count, len(np.unique(sample, axis=0)))
    initial_centres, _ = kmeans2(sample, region_count, iter=1, minit="++", seed=rng)
    return _run_kmeans(points, initial_centres, iterations=10)


def find_cells(points: Array) -> Cells:
    """Cluster [places, 3] `points` into cells. There is one cell even if there are no points."""
    place_count = len(points)
    if not place_count:
        points = np.zeros((1, 3))
    cell_count = int(CELLS_PER_ROOT_PLACE * len(points) ** 0.5)
    initial_centres = points[np.random.default_rng(0).permutation(len(points))[:cell_count]]
    cell, centres = _run_kmeans(points, initial_centres, iterations=2)

    squared_distances = np.square(points - centres[cell]).sum(axis=1)
    radius = np.zeros(len(centres))
    np.maximum.at(radius, cell, np.sqrt(squared_distances))
    spread = np.bincount(cell, squared_distances) / np.bincount(cell)
    return Cells(np.append(0, cell[:place_count]), centres, spread, radius)


def find_nearest(points: Array, targets: Array) -> Array:
    """Return the index of the nearest of [M, 3] `targets` to each of [N, 3] `points`."""
    from scipy.spatial import KDTree  # As in `find_regions`.

    _, indices = KDTree(targets).query(points, workers=-1)
    return np.asarray(indices)


def _run_kmeans(points: Array, centres: Array, iterations: int) -> tuple[Array, Array]:
    """Run Lloyd's algorithm with a k-d tree, which keeps thousands of centres cheap. Empty clusters are dropped."""
    for _ in range(iterations):
        _, labels = np.unique(find_nearest(points, centres), return_inverse=True)
        sums = np.stack([np.bincount(labels, axis) for axis in points.T], axis=1)
        centres = sums / np.bincount(labels)[:, None]
    return labels, centres
