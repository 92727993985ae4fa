"""Place profiles from a log with known patterns."""

import numpy as np
import pandas as pd
import pytest

from poirec_tf import read_checkins
from poirec_tf.data.catalogue import PlaceSettings, build_catalogue
from poirec_tf.data.interactions import Interactions
from poirec_tf.data.profiles.table import build_place_profiles
from poirec_tf.data.profiles.visit_patterns import count_visit_patterns
from poirec_tf.data.summary import format_summary
from poirec_tf.reranking.scoring import MAX_REVISIT_NON_DESTINATION_PROBABILITY

MONDAY = pd.Timestamp("2024-01-01", tz="America/New_York")


@pytest.fixture(scope="module")
def interactions():
    """Ten weeks without categories: offices on weekday mornings, bars on Saturday nights, and one arena."""
    random = np.random.default_rng(0)
    visits = [("u0", "own", "Joe's Pizza", 3, 12)]
    for user in range(200):
        user_id = f"u{user}"
        if user < 24:
            workdays = [day for day in range(70) if day % 7 < 5 and random.random() < 0.4]
            visits += [(user_id, f"office{user % 4}", "", day, random.normal(9.5, 1.5)) for day in workdays]
        for day in range(70):
            if random.random() < 0.3:
                visits.append((user_id, f"place{random.integers(300)}", "", day, random.uniform(10, 21)))
            if day % 7 in (3, 4, 5) and random.random() < 0.05:
                visits.append((user_id, f"bar{random.integers(8)}", "", day, random.uniform(21, 26)))
        if user % 3 == 0:
            visits.append((user_id, "arena", "", 10 + 30 * (user % 2), 19))
    table = pd.DataFrame(visits, columns=["user_id", "poi_id", "name", "day", "hour"])
    table["timestamp"] = MONDAY + pd.to_timedelta(24 * table.pop("day") + table.pop("hour"), unit="h").dt.round("s")
    rows = read_checkins(table.assign(latitude=40.7 + pd.factorize(table.poi_id)[0] / 1e4, longitude=-74.0)).rows
    return Interactions.from_rows(rows, build_catalogue(rows, None, PlaceSettings()))


@pytest.fixture(scope="module")
def profiles(interactions):
    return build_place_profiles(interactions).set_index("poi_id")


def test_visits_alone_tell_an_office_from_a_bar(profiles):
    probabilities = profiles.non_destination_probability
    assert probabilities["office0"] > MAX_REVISIT_NON_DESTINATION_PROBABILITY > probabilities["bar0"]
    assert profiles.is_kind_guessed["bar0"]


def test_hours_follow_the_visits(profiles):
    assert profiles.hour_23["bar0"] > 2
    assert profiles.hour_9["bar0"] < 0.2


def test_place_that_fills_on_few_days_is_an_event_venue(profiles):
    assert profiles.is_event_venue[["arena", "bar0", "office0"]].tolist() == [True, False, False]


def test_private_place_has_no_profile(profiles):
    assert "own" not in profiles.index


def test_inspect_shows_the_kind_guessed_from_a_name_alone():
    places = pd.DataFrame({"poi_id": ["a"], "name": ["Luigi's Pizzeria"], "latitude": 40.7, "longitude": -74.0})
    assert "Luigi's Pizzeria: food/quick" in format_summary(read_checkins(None, places), PlaceSettings())


@pytest.mark.parametrize(
    ("columns", "visited_id", "expected"),
    [
        ({"name": "Vertex Holdings LLC"}, "other", 0.5),
        ({"name": "Smile Dental Clinic"}, "other", 0.5),
        ({"name": "Harbor Pizza Company"}, "other", 0),
        ({"name": "Vertex Holdings LLC", "kind": "food"}, "other", 0),
        ({"name": "Vertex Holdings LLC"}, "listed", 0),
    ],
)
def test_company_name_makes_an_unvisited_restaurant_doubtful(columns, visited_id, expected):
    position = {"latitude": 40.7, "longitude": -74.0}
    visits = pd.DataFrame([{"user_id": "u", "poi_id": visited_id, "timestamp": MONDAY, **position}])
    places = pd.DataFrame([{"poi_id": "listed", "category": "Restaurant", **position, **columns}])
    checkins = read_checkins(visits, places)
    catalogue = build_catalogue(checkins.rows, checkins.listed, PlaceSettings())
    profiles = build_place_profiles(Interactions.from_rows(checkins.rows, catalogue))
    assert profiles.non_destination_probability.tolist() == [expected]


@pytest.mark.parametrize(
    ("shop_count", "shop_distance_m", "expected"), [(3, 10, 0.5), (2, 10, 0), (3, 40, 0), (0, 0, 0)]
)
def test_unvisited_park_among_businesses_is_doubtful(shop_count, shop_distance_m, expected):
    shop = {"category": "Bookstore", "latitude": 40.7 + shop_distance_m / 111_195}
    rows = [{"poi_id": "park", "category": "Park", "latitude": 40.7}]
    rows += [{"poi_id": f"shop{index}", **shop} for index in range(shop_count)]
    checkins = read_checkins(None, pd.DataFrame(rows).assign(longitude=-74.0))
    catalogue = build_catalogue(checkins.rows, checkins.listed, PlaceSettings())
    profiles = build_place_profiles(Interactions.from_rows(checkins.rows, catalogue))
    assert profiles.non_destination_probability.tolist() == [expected] + [0] * shop_count


def test_log_without_a_public_place_has_no_profiles():
    visits = {"user_id": ["u"], "poi_id": "a", "timestamp": MONDAY, "latitude": 40.7, "longitude": -74.0}
    rows = read_checkins(pd.DataFrame(visits)).rows
    assert build_place_profiles(Interactions.from_rows(rows, build_catalogue(rows, None, PlaceSettings()))).empty


def test_patterns_of_partitions_add_up(interactions):
    size = interactions.catalogue.public_size
    even, odd = (count_visit_patterns(interactions.select(interactions.user % 2 == part), size) for part in (0, 1))
    expected = count_visit_patterns(interactions, size).build_features()
    np.testing.assert_allclose((even + odd).build_features(), expected, atol=1e-5)
