"""Fusion's statistics, features and proposal, each against a plain calculation."""

from collections import Counter
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pytest
import tensorflow as tf

from poirec_tf import simulate_city
from poirec_tf.inputs.catalogue_tables import CatalogueTables, get_subkind_indices
from poirec_tf.inputs.geo_ops import to_points
from poirec_tf.inputs.history import History, LiveCounts, PlaceGrid, VisitGrouping, Visits
from poirec_tf.inputs.lookup_tables import Tables
from poirec_tf.layers.rng import StatelessRng
from poirec_tf.models.fusion.candidate_generation import CandidateGenerator
from poirec_tf.models.fusion.counts import Counts
from poirec_tf.models.fusion.features.candidate_batch import CandidateBatch, Revisits
from poirec_tf.models.fusion.features.candidates import FIRST_VISIT_COLUMNS, REVISIT_COLUMNS, compute_candidate_features
from poirec_tf.models.fusion.features.context import QueryContext
from poirec_tf.models.fusion.features.query import QUERY_FEATURES, compute_query_features
from poirec_tf.models.fusion.features.transforms import to_feature_major
from poirec_tf.models.fusion.features.visited_places import truncate_history
from poirec_tf.models.fusion.place_profiles import PlaceProfiles
from tests.models import fusion_reference as reference
from tests.support import build_interactions

ROWS = build_interactions(simulate_city(700, 70))
CATALOGUE = ROWS.catalogue
PUBLIC_COUNT = CATALOGUE.public_size
POINTS = CATALOGUE.points.astype(np.float32)
CATEGORY = CATALOGUE.table.category_index.to_numpy(np.int32)
SUBKIND = get_subkind_indices(CATALOGUE.table.subkind)
COUNTS = Counts.from_interactions(ROWS)
PLACES = CatalogueTables(COUNTS.build_catalogue_arrays())
TABLES = Tables(COUNTS.build_statistic_arrays([""]))
LIVE_COUNTS = {3: [1, 2, 2, 5], 4: [0, 0, 1, 1], 9: [0, 3, 3, 3]}
UNVISITED_CANDIDATES = list(range(1, 13))


class Request(NamedTuple):
    visits: list
    target: reference.Visit
    stated_point: np.ndarray | None
    live_counts: dict


def make_visit(place, time=0, local=0):
    return reference.Visit(int(place), int(time), int(local), POINTS[place].tolist(), CATEGORY[place], SUBKIND[place])


def get_user_visits(user):
    rows = ROWS.select(ROWS.user == user)
    return list(map(make_visit, rows.place, rows.time, rows.local))


SEQUENCES = [get_user_visits(user) for user in range(1, 8)]
REQUESTS = [
    Request(SEQUENCES[0][:45], SEQUENCES[0][45], None, {}),
    Request(SEQUENCES[3][:30], SEQUENCES[3][30], POINTS[5] + 0.25, LIVE_COUNTS),
]


def build_history(requests):
    width = max(len(request.visits) for request in requests)

    def pad_newest_first(field, dtype):
        rows = [[getattr(visit, field) for visit in request.visits[::-1]] for request in requests]
        return tf.constant([row + [0] * (width - len(row)) for row in rows], dtype)

    place = pad_newest_first("place", tf.int32)
    grouping = VisitGrouping.from_place_ids(place)
    visits = Visits(place > 0, grouping.column, pad_newest_first("time", tf.int64), pad_newest_first("local", tf.int64))
    key = tf.nn.relu(grouping.reduce_visits(tf.math.unsorted_segment_max, place))
    visited = PlaceGrid(key, tf.gather(POINTS, key), tf.gather(CATEGORY, key), tf.gather(SUBKIND, key))
    has_live = np.array([bool(request.live_counts) for request in requests])
    live = LiveCounts.create_empty(len(requests))._replace(
        place=tf.constant(has_live[:, None] * [*LIVE_COUNTS], tf.int32),
        user_counts=tf.constant(has_live[:, None, None] * [*LIVE_COUNTS.values()], tf.float32),
    )
    now = tf.constant([request.target.time for request in requests], tf.int64)
    now_local = tf.constant([request.target.local for request in requests], tf.int64)
    stated = [np.zeros(3) if request.stated_point is None else request.stated_point for request in requests]
    return History.create(visits, visited, now, now_local, tf.constant(np.array(stated), tf.float32), live)


def build_context(history):
    return QueryContext(history, PLACES, PlaceProfiles(TABLES))


@pytest.fixture(scope="module")
def context():
    return build_context(build_history(REQUESTS))


@pytest.fixture(scope="module")
def candidate_features(context):
    revisits = Revisits(context.history.visited, context.statistics)
    return compute_candidate_features(CandidateBatch(context, revisits, tf.constant([UNVISITED_CANDIDATES] * 2)))


def count_edges():
    """Return the strength of every edge, by kind of link."""
    visitors = Counter()
    shared = Counter()
    paired = Counter()
    for sequence in SEQUENCES:
        places = [place for place in dict.fromkeys(visit.place for visit in sequence) if place < PUBLIC_COUNT]
        visitors.update(places)
        for (i, a), (j, b) in combinations(enumerate(places), 2):
            weight = (j - i <= 40) * (len(places) * (j - i + 4) / 50) ** -0.5
            shared.update({(a, b): weight, (b, a): weight})
        transitions = Counter()
        for (i, a), (j, b) in combinations(enumerate(sequence), 2):
            if j - i <= 2 and a.place != b.place and max(a.place, b.place) < PUBLIC_COUNT:
                weight = (1 if b.time - a.time < 21600 else 0.3) / (j - i)
                transitions[a.place, b.place] = max(transitions[a.place, b.place], weight)
        paired.update(transitions)
        paired.update({(b, a): 0.4 * weight for (a, b), weight in transitions.items()})
    cosines = {(a, b): weight / ((visitors[a] + 2) * (visitors[b] + 2)) ** 0.5 for (a, b), weight in shared.items()}
    return {"shared": cosines, "paired": paired}


def read_stored_edges(kind):
    neighbors = TABLES[f"{kind}_place"].all.numpy()
    strengths = TABLES[f"{kind}_strength"].all.numpy()
    return {(place, int(neighbors[place, i])): strengths[place, i] for place, i in np.argwhere(neighbors)}


@pytest.fixture(scope="module")
def expected_queries():
    edges = {kind: read_stored_edges(kind) for kind in ("shared", "paired")}
    places = [make_visit(place)._replace(point=tuple(point)) for place, point in enumerate(CATALOGUE.points)]
    statistics = reference.Statistics(SEQUENCES, PUBLIC_COUNT, places, edges)
    return [
        reference.Query(statistics, visits, target.time, target.local, stated_point, live_counts)
        for visits, target, stated_point, live_counts in REQUESTS
    ]


def assert_features_equal(features, columns, row, column, expected):
    values = features.values.numpy()[:, row, column].tolist()
    assert dict(zip((column.key for column in columns), values, strict=True)) == pytest.approx(expected, abs=3e-3)


@pytest.mark.parametrize("kind", ["shared", "paired"])
def test_each_place_keeps_its_strongest_edges(kind):
    edges = count_edges()[kind]
    stored = read_stored_edges(kind)
    assert stored == pytest.approx({pair: edges[pair] for pair in stored}, rel=1e-4)
    for place in range(PUBLIC_COUNT):
        strongest = sorted(weight for pair, weight in edges.items() if pair[0] == place)[-32:]
        assert TABLES[f"{kind}_strength"][place].numpy().sum() == pytest.approx(sum(strongest), rel=1e-4)


def test_query_features_match_the_reference(context, expected_queries):
    features = compute_query_features(context)
    for row, query in enumerate(expected_queries):
        assert_features_equal(features, QUERY_FEATURES.columns, row, 0, query.compute_query_features())


def test_revisit_features_match_the_reference(context, candidate_features, expected_queries):
    keys = context.history.visited.key.numpy()
    assert keys.max() >= PUBLIC_COUNT
    for row, column in np.argwhere(keys):
        expected = expected_queries[row].compute_revisit_features(keys[row, column])
        assert_features_equal(candidate_features[0], REVISIT_COLUMNS, row, column, expected)


def test_first_visit_features_match_the_reference(candidate_features, expected_queries):
    for row, query in enumerate(expected_queries):
        for column, place in enumerate(UNVISITED_CANDIDATES):
            expected = query.compute_first_visit_features(make_visit(place))
            assert_features_equal(candidate_features[1], FIRST_VISIT_COLUMNS, row, column, expected)


def test_distances_to_anchors_are_exact_for_a_user_on_another_continent(expected_queries):
    far_point = to_points(tf.constant(-33.9), tf.constant(151.2)).numpy()
    context = build_context(build_history([REQUESTS[0]._replace(stated_point=far_point)]))
    revisits = Revisits(context.history.visited, context.statistics)
    _, features = compute_candidate_features(CandidateBatch(context, revisits, tf.constant([UNVISITED_CANDIDATES])))
    keys = [column.key for column in FIRST_VISIT_COLUMNS]
    for key in ("km_from_nearest_anchor", "anchors_in_block/equally"):
        expected = [
            expected_queries[0].compute_first_visit_features(make_visit(place))[key] for place in UNVISITED_CANDIDATES
        ]
        np.testing.assert_allclose(features.values[keys.index(key), 0], expected, atol=3e-3)


def test_truncated_history_has_the_features_of_its_last_checkins():
    truncated = truncate_history(build_history(REQUESTS), 12)
    short = build_history([request._replace(visits=request.visits[-12:]) for request in REQUESTS])
    actual = compute_query_features(build_context(truncated)).values
    np.testing.assert_allclose(actual, compute_query_features(build_context(short)).values, atol=1e-5)


def test_negatives_are_drawn_in_proportion_to_their_weights(context):
    generator = CandidateGenerator(TABLES)
    proposal = generator.build_proposal(context)
    places = tf.constant([list(range(PUBLIC_COUNT))] * 2)
    weights = generator.compute_weights(proposal, places, to_feature_major(context.links.sum_strengths(places)))
    probabilities = (weights / proposal.total[:, None]).numpy()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-4)
    samples = generator.sample_places(proposal, 200_000, StatelessRng(0, 0)).numpy()
    for drawn, expected in zip(samples, probabilities, strict=True):
        np.testing.assert_allclose(np.bincount(drawn, minlength=PUBLIC_COUNT) / len(drawn), expected, atol=1e-3)


def test_points_are_independent_of_their_position_in_the_batch():
    latitudes, longitudes = np.random.default_rng(0).uniform(-80, 80, (2, 256)).astype(np.float32)
    expected = [to_points(latitudes[i : i + 1], longitudes[i : i + 1])[0] for i in range(len(latitudes))]
    np.testing.assert_array_equal(to_points(latitudes, longitudes), expected)
