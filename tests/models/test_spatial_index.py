"""The spatial index, against scoring every place."""

import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from poirec_tf.data.geo import find_cells, to_points
from poirec_tf.inputs.geo_ops import compute_distance_km
from poirec_tf.inputs.lookup_tables import Tables
from poirec_tf.inputs.tf_ops import gather_columns
from poirec_tf.models.base import RequestScope
from poirec_tf.models.spatial_index import EXCLUDED, ScoreFunction, SpatialIndex, build_index_arrays

PLACE_COUNT = 20_000
RNG = np.random.default_rng(0)
COORDINATES = RNG.normal([[48.85], [2.35]], 0.1, (2, PLACE_COUNT - 1))
POINTS = np.vstack([np.zeros(3), to_points(*COORDINATES)]).astype(np.float32)
CELLS = find_cells(POINTS[1:].astype(float))
POPULARITY = np.floor(RNG.pareto(1.5, PLACE_COUNT)).astype(np.float32)
INDEX = SpatialIndex(Tables(build_index_arrays(CELLS, POPULARITY)))


def make_score_function(rng, here):
    """Return a random function for two queries, and its score for every place."""
    bonus_places, excluded_places = rng.integers(0, PLACE_COUNT, (2, 2, 40), np.int32)
    bonus_places[:, :9] = bonus_places[:, 9:18]
    bonuses = rng.exponential(3, (2, 40)).astype(np.float32)
    cell_factor = 1 / (0.1 + INDEX.compute_squared_km(here))
    base_scores = cell_factor.numpy()[:, CELLS.of_place] * POPULARITY
    function = ScoreFunction(cell_factor, lambda places: gather_columns(base_scores, places), bonus_places, bonuses)
    scores = base_scores.copy()
    for row in range(2):
        np.add.at(scores[row], bonus_places[row], bonuses[row])
        scores[row, [0, *excluded_places[row]]] = EXCLUDED
    return function.add_bonus(excluded_places, EXCLUDED), scores


def assert_top_places(actual_scores, actual_places, all_scores, count):
    expected = np.sort(all_scores[all_scores >= 0])[::-1][:count]
    places = actual_places[actual_places > 0].numpy()
    assert len(set(places)) == len(places)
    np.testing.assert_allclose([all_scores[places], actual_scores[: len(places)]], [expected] * 2, rtol=1e-5)


@given(seed=st.integers(0, 10**6), count=st.sampled_from([1, 50, 700, 15_000]))
def test_search_top_is_exact(seed, count):
    rng = np.random.default_rng(seed)
    function, all_scores = make_score_function(rng, POINTS[rng.integers(1, PLACE_COUNT, 2)])
    scores, places = INDEX.search_top(function, tf.constant(count))
    for row in range(2):
        assert_top_places(scores[row], places[row], all_scores[row], count)


@given(
    seed=st.integers(0, 10**6),
    counts=st.lists(st.integers(0, 300), min_size=2, max_size=2),
    allowed_share=st.sampled_from([1, 0.1, 0.0005]),
    radius_km=st.sampled_from([0.0, 0.4, 6.0]),
    only_included=st.booleans(),
)
def test_search_allowed_is_exact(seed, counts, allowed_share, radius_km, only_included):
    rng = np.random.default_rng(seed)
    here = POINTS[rng.integers(1, PLACE_COUNT, 2)]
    function, all_scores = make_score_function(rng, here)
    included = rng.integers(0, PLACE_COUNT, (2, 40), np.int32)
    is_allowed = rng.random((2, PLACE_COUNT)) < allowed_share
    is_allowed &= (radius_km == 0) | (compute_distance_km(POINTS, here[:, None]).numpy() <= radius_km)
    is_allowed &= np.array([np.isin(np.arange(PLACE_COUNT), row) | (not only_included) for row in included])
    filters = (tf.fill([2], radius_km), lambda: (included, tf.fill([2], only_included)))
    scope = RequestScope(lambda places: gather_columns(is_allowed, places), *filters, None, None, None, None, None)

    scores, places = INDEX.search_allowed(function, tf.constant(counts), scope, here)

    for row, count in enumerate(counts):
        assert_top_places(scores[row], places[row], np.where(is_allowed[row], all_scores[row], EXCLUDED), count)


def test_search_scores_a_small_share_of_the_places():
    scored_counts = []
    cell_factor = 1 / (0.1 + INDEX.compute_squared_km(POINTS[1:2]))

    def score_places(places):
        scored_counts.append(places.shape[1])
        return gather_columns(cell_factor, CELLS.of_place[places]) * POPULARITY[places]

    function = ScoreFunction(cell_factor, score_places, tf.zeros([1, 0], tf.int32), tf.zeros([1, 0]))
    INDEX.search_top(function, tf.constant(50))
    assert 50 <= sum(scored_counts) < PLACE_COUNT / 20
