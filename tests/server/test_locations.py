"""`POST /api/locations`, against `detect_visits` on the same points."""

import time
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poirec_tf import detect_visits, read_checkins
from poirec_tf.data.arrays import HOUR
from poirec_tf.data.traces.simulator import simulate_traces
from poirec_tf.server.model_provider import LocalModelProvider
from poirec_tf.storage.store import Store
from tests.data.traces import make_city_stays
from tests.server.support import get_checkins, get_poi_ids, make_checkin, open_app, post_checkins

VISIT_COLUMNS = ["user_id", "poi_id", "timestamp", "latitude", "longitude"]
# Popular places of the simulated city, which have a high prior during working hours.
VENUE = "p127"
OTHER_VENUE = "p100"
THIRD_VENUE = "p786"
# Minutes since midnight, from 22:00 until 07:00.
NIGHT = (1320, 1860)


def post_points(client, points):
    response = client.post("/api/locations", json=points.to_dict("records"))
    assert response.status_code == 200, response.text
    return response.json()


def get_visited_ids(client, user_id="walker"):
    return [checkin["poi_id"] for checkin in get_checkins(client, user_id)]


def assert_visits_equal(client, expected):
    stored = [checkin for user_id in expected.user_id.unique() for checkin in get_checkins(client, user_id)]
    assert pd.DataFrame(stored)[VISIT_COLUMNS].to_dict("records") == expected[VISIT_COLUMNS].to_dict("records")


@pytest.fixture(scope="module")
def simulated_points():
    """Two days of three users of the city that `fusion` was trained on."""
    points = simulate_traces(20_000, days=2).points
    return points[points.user_id.isin(points.user_id.unique()[:3])]


def test_api_and_batch_give_the_same_visits(empty_client, fusion, simulated_points):
    in_time_order = simulated_points.sort_values("timestamp")
    batches = np.array_split(np.arange(len(in_time_order)), 6)
    replies = [post_points(empty_client, in_time_order.iloc[rows]) for rows in batches]
    expected = fusion.detect_visits(simulated_points)
    assert 0.2 < expected.poi_id.str.startswith("stay-").mean() < 0.8
    assert_visits_equal(empty_client, expected)
    totals = pd.DataFrame(replies).sum()
    assert totals.accepted + totals.late_or_duplicate + totals.unusable == len(simulated_points)
    assert totals.unusable == (simulated_points.accuracy_m > 200).sum()
    assert totals.new_visits >= len(expected)


def test_visits_are_independent_of_batching_delays_and_duplicates(client, fusion, simulated_points):
    @settings(max_examples=6)
    @given(
        source_user=st.sampled_from(simulated_points.user_id.unique().tolist()),
        seed=st.integers(0, 2**32),
        batch_count=st.integers(2, 12),
    )
    def check_delivery(source_user, seed, batch_count):
        rng = np.random.default_rng(seed)
        points = simulated_points[simulated_points.user_id == source_user].assign(user_id=uuid4().hex)
        first_arrivals = points.assign(arrival=points.timestamp + rng.uniform(0, HOUR, len(points)))
        duplicates = first_arrivals.sample(frac=0.3, random_state=rng)
        duplicates["arrival"] += rng.exponential(5 * HOUR, len(duplicates))
        delivery = pd.concat([first_arrivals, duplicates]).sort_values("arrival")
        boundaries = np.sort(rng.integers(len(delivery), size=batch_count - 1))
        for rows in np.split(np.arange(len(delivery)), boundaries):
            post_points(client, delivery.iloc[rng.permutation(rows)])
        assert_visits_equal(client, fusion.detect_visits(points))

    check_delivery()


def test_open_stay_is_a_checkin_that_affects_the_next_list(client, city):
    assert post_points(client, make_city_stays(city, (600, 603, VENUE)))["new_visits"] == 0
    assert post_points(client, make_city_stays(city, (604, 610, VENUE)))["new_visits"] == 1
    assert post_points(client, make_city_stays(city, (611, 620, VENUE)))["new_visits"] == 0
    assert get_visited_ids(client) == [VENUE]
    assert VENUE not in get_poi_ids(client, "/api/users/walker/next", new_only=True)


def test_point_over_an_hour_late_is_dropped_and_counted(client, city):
    post_points(client, make_city_stays(city, (600, 720, VENUE)))
    reply = post_points(client, make_city_stays(city, (500, 519, OTHER_VENUE)))
    assert reply == {"accepted": 0, "late_or_duplicate": 20, "unusable": 0, "new_visits": 0}


def test_likely_home_replaces_earlier_matches_without_counting_as_a_deletion(client, store, city):
    post_points(client, make_city_stays(city, (600, 630, VENUE), (700, 800, OTHER_VENUE)))
    assert get_visited_ids(client) == [VENUE, OTHER_VENUE]
    assert VENUE not in get_poi_ids(client, "/api/users/walker/next", new_only=True, include=VENUE)
    post_points(client, make_city_stays(city, (*NIGHT, VENUE)))
    first, second, third = get_checkins(client, "walker")
    assert first["poi_id"] == third["poi_id"]
    assert (first["poi_id"][:5], first["category"], second["poi_id"]) == ("stay-", "Home (private)", OTHER_VENUE)
    assert get_poi_ids(client, "/api/users/walker/next", new_only=True, include=VENUE) == [VENUE]
    assert store.read_state().deleted_rows == 0


def test_unmatched_position_is_offered_to_no_other_user(client):
    now = int(time.time())
    stay = pd.DataFrame({"timestamp": range(now - 1200, now, 60), "latitude": -1.0, "longitude": 37.1})
    post_points(client, pd.concat([stay.assign(user_id=f"neighbor-{index}") for index in range(6)]))
    (personal_id,) = get_visited_ids(client, "neighbor-0")
    assert get_poi_ids(client, "/api/users/neighbor-0/next", near="-1,37.1", radius_km=1) == [personal_id]


def test_closed_place_is_not_matched(client, city):
    client.put(f"/api/places/{VENUE}", json={"closed": True}).raise_for_status()
    post_points(client, make_city_stays(city, (600, 630, VENUE)))
    assert get_visited_ids(client) != [VENUE]


def test_explicit_checkins_are_the_prior_in_both_interfaces(client, fusion):
    position = {"latitude": -1.0, "longitude": 37.1}
    checkin = make_checkin("walker", "allotment", timestamp="2024-05-01T10:00:00+03:00", **position)
    post_checkins(client, checkin)
    points = pd.DataFrame({"user_id": "walker", "timestamp": 1714640400 + 60 * np.arange(20), **position})
    post_points(client, points)
    assert get_visited_ids(client) == ["allotment", "allotment"]
    assert fusion.detect_visits(points, history=pd.DataFrame([checkin])).poi_id.tolist() == ["allotment"]


def test_stays_are_matched_once_there_is_a_model(store, models, export_directory, tmp_path, city):
    points = make_city_stays(city, (600, 630, VENUE), (700, 900, OTHER_VENUE))
    with open_app(store, LocalModelProvider(tmp_path / "none", wait_for_model=True), tmp_path) as client:
        post_points(client, points[:-1])
        assert_visits_equal(client, detect_visits(points[:-1]))
    with open_app(store, models, export_directory) as client:
        post_points(client, points[-1:])
        assert get_visited_ids(client) == [VENUE, OTHER_VENUE]


def test_concurrent_servers_lose_no_point(database, models, export_directory, city):
    points = make_city_stays(city, (600, 620, VENUE), (635, 655, OTHER_VENUE))
    with (
        Store(database) as first_store,
        Store(database) as second_store,
        open_app(first_store, models, export_directory) as first_client,
        open_app(second_store, models, export_directory) as second_client,
        ThreadPoolExecutor(4) as pool,
    ):
        batches = [points[index::8] for index in range(8)]
        replies = list(pool.map(post_points, [first_client, second_client] * 4, batches))
        assert sum(reply["accepted"] for reply in replies) == len(points)
        assert post_points(first_client, points)["accepted"] == 0
        assert get_visited_ids(second_client) == [VENUE, OTHER_VENUE]
        assert read_checkins(database).counts()["checkins"] == 2


def test_points_of_a_closed_stay_are_not_kept(client, store, city):
    points = make_city_stays(city, (600, 630, VENUE), (700, 730, OTHER_VENUE), (800, 1000, THIRD_VENUE))
    first_time = str(points.timestamp.iloc[0])
    post_points(client, points[:31])
    assert first_time in store.traces.read_trace("walker").detector_state
    post_points(client, points[31:])
    state = store.traces.read_trace("walker").detector_state
    assert not any(str(point_time) in state for point_time in points.timestamp[:31])


def test_idle_trace_loses_its_points_and_keeps_its_visits(database, models, export_directory, city, monkeypatch):
    points = make_city_stays(city, (600, 630, VENUE))
    with Store(database) as store, open_app(store, models, export_directory) as client:
        post_points(client, points)
        store.traces.close_idle_traces()
        assert store.traces.read_trace("walker").detector_state
        monkeypatch.setattr("poirec_tf.storage.traces.IDLE_TIMEOUT_SECONDS", -1)
        store.traces.close_idle_traces()
        assert store.traces.read_trace("walker").detector_state is None
        assert post_points(client, points)["accepted"] == 0
        post_points(client, make_city_stays(city, (700, 730, OTHER_VENUE)))
        assert get_visited_ids(client) == [VENUE, OTHER_VENUE]


def test_deleted_user_is_not_restored_by_repeated_points(empty_client, city):
    points = make_city_stays(city, (600, 630, VENUE))
    post_points(empty_client, points)
    assert empty_client.delete("/api/users/walker").json() == {"deleted": 1}
    assert post_points(empty_client, points)["late_or_duplicate"] == len(points)
    assert get_visited_ids(empty_client) == []
    later_points = points.assign(timestamp=int(time.time()) + 10 + 15 * np.arange(len(points)))
    assert post_points(empty_client, later_points)["new_visits"] == 1


def test_deleted_user_leaves_no_bytes_in_sqlite(client, store, city):
    points = make_city_stays(city, (600, 630, VENUE))
    post_points(client, points)
    client.delete("/api/users/walker").raise_for_status()
    post_points(client, points)
    content = b"".join(path.read_bytes() for path in store.get_directory().glob("city.db*"))
    assert b"walker" not in content
    assert str(points.timestamp.iloc[-1]).encode() not in content


def test_write_is_rejected_if_the_user_was_deleted_since_the_read(database):
    with Store(database) as store:
        trace = store.traces.read_trace("walker")
        store.delete_user("walker")
        assert not store.traces.write_trace(trace, trace._replace(detector_state="{}"), [])
        assert not store.traces.has_trace("walker")


def delete_checkin(client, checkin):
    key = {name: checkin[name] for name in ("user_id", "poi_id", "timestamp")}
    assert client.delete("/api/checkins", params=key).json() == {"deleted": 1}


def test_deleted_checkin_of_an_open_stay_is_not_restored(empty_client, city):
    post_points(empty_client, make_city_stays(city, (600, 630, VENUE)))
    delete_checkin(empty_client, *get_checkins(empty_client, "walker"))
    post_points(empty_client, make_city_stays(city, (631, NIGHT[1], VENUE), (1980, 2100, OTHER_VENUE)))
    assert get_visited_ids(empty_client) == [OTHER_VENUE]


def test_home_keeps_its_id_and_stays_unmatched_after_its_only_night_is_deleted(empty_client, city):
    post_points(empty_client, make_city_stays(city, (*NIGHT, VENUE), (1960, 1980, OTHER_VENUE), (2000, 2030, VENUE)))
    night, _, _ = get_checkins(empty_client, "walker")
    delete_checkin(empty_client, night)
    post_points(empty_client, make_city_stays(city, (2100, 2130, OTHER_VENUE), (2200, 2230, VENUE)))
    assert get_visited_ids(empty_client) == [OTHER_VENUE, night["poi_id"], OTHER_VENUE, night["poi_id"]]


@pytest.mark.parametrize("timestamp", [1714640400, 1714640400000, "2024-05-02T12:00:00", "2024-05-02T09:00:00Z"])
def test_forms_of_a_timestamp_denote_one_instant(client, store, timestamp):
    post_points(client, pd.DataFrame([{"user_id": 7, "timestamp": timestamp, "latitude": -1.0, "longitude": 37.1}]))
    assert store.traces.read_trace("7").last_point_time == 1714640400


@pytest.mark.parametrize(
    "fields",
    [{"latitude": 91}, {"longitude": None}, {"user_id": ""}, {"timestamp": "noon"}, {"accuracy_m": "good"}],
    ids=str,
)
def test_invalid_row_is_named_and_nothing_is_stored(client, store, fields):
    point = {"user_id": "walker", "timestamp": 1714640400, "latitude": -1.0, "longitude": 37.1}
    response = client.post("/api/locations", json=[point, point | fields])
    assert response.status_code == 400
    assert response.json()["error"].startswith(f"Row 1: `{next(iter(fields))}`")
    assert not store.traces.has_trace("walker")


def test_future_point_and_too_many_users_are_rejected(read_only_client):
    point = {"user_id": "walker", "timestamp": time.time(), "latitude": -1.0, "longitude": 37.1}
    response = read_only_client.post("/api/locations", json=[point | {"timestamp": time.time() + HOUR}])
    assert "600 seconds ahead" in response.json()["error"]
    response = read_only_client.post("/api/locations", json=[point | {"user_id": index} for index in range(101)])
    assert "at most 100 users; got 101" in response.json()["error"]
