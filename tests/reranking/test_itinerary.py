"""The constraints of a plan, on a fake backend."""

import pandas as pd
import pytest

from poirec_tf import PoirecError
from tests.inference.fakes import NEW_YORK, FakeRecommender, Place, build_checkins

AFTERNOON = "2024-05-04 14:00"


def build_parks(*positions_km, opening_hours="24/7"):
    """Build parks at (north, east) offsets, with steeply falling scores."""
    return [
        Place(f"p{index}", 0.5 / 4**index, north_km=north_km, east_km=east_km, opening_hours=opening_hours)
        for index, (north_km, east_km) in enumerate(positions_km)
    ]


def test_stops_are_reordered_to_shorten_the_route():
    model = FakeRecommender(build_parks((0.9, 0), (0.3, 0), (0.6, 0)))
    assert model.plan(near=NEW_YORK, at=AFTERNOON, stops=3).poi_id.tolist() == ["p1", "p2", "p0"]


def test_reordering_never_exceeds_the_radius():
    # Going to p1 first would be shorter in total, but its leg from the start is 1.09 km.
    parks = build_parks((0.98, 0), (0.98, 0.48), (0.98, -0.48))
    model = FakeRecommender(parks)
    assert model.plan(near=NEW_YORK, at=AFTERNOON, stops=3).distance_km.max() > 1
    stops = model.plan(near=NEW_YORK, at=AFTERNOON, stops=3, radius_km=1)
    assert len(stops) == 3
    assert stops.distance_km.max() <= 1


@pytest.mark.parametrize(
    "at", ["2024-03-10 01:00", "2024-03-10T01:00:00-05:00", "2024-03-10 02:30", "2024-11-03 00:30"]
)
def test_times_follow_a_clock_change(at):
    stops = FakeRecommender(build_parks((0.2, 0), (0.4, 0), (0.6, 0), (0.8, 0))).plan(near=NEW_YORK, at=at, stops=4)
    assert len(stops) == 4
    for time in [*stops.arrive, *stops.leave]:
        assert time.isoformat() == time.tz_convert("America/New_York").isoformat()
    assert (stops.leave - stops.arrive).nunique() == 1


def test_stay_ends_at_the_closing_time_after_a_clock_change():
    model = FakeRecommender(build_parks((0, 0), opening_hours="00:00-03:00"))
    stops = model.plan(near=NEW_YORK, at="2024-03-10 01:25", stops=1)
    assert stops.leave.iat[0].isoformat() == "2024-03-10T03:00:00-04:00"


def test_offset_of_another_zone_is_kept():
    stops = FakeRecommender(build_parks((0.05, 0))).plan(near=NEW_YORK, at="2024-05-04T14:00:00+09:00", stops=1)
    assert stops.arrive.iat[0].isoformat() == "2024-05-04T14:01:00+09:00"


def test_place_with_unknown_opening_state_is_no_stop():
    model = FakeRecommender(build_parks((0, 0), opening_hours="10:00-20:00 unknown"))
    assert model.plan(near=NEW_YORK, at=AFTERNOON, stops=1).empty


def test_each_step_scores_the_whole_beam_in_one_call():
    model = FakeRecommender(build_parks(*((0.1 * index, 0) for index in range(6))))
    model.plan(near=NEW_YORK, at=AFTERNOON, stops=3)
    assert [call["poi_ids"].shape for call in model.backend.calls] == [(1, 0), (3, 1), (3, 2)]


@pytest.mark.parametrize(("at", "meal_count"), [("2024-05-04 12:00", 1), ("2024-05-04 14:40", 0)])
def test_restaurant_is_visited_once_and_only_at_a_meal_time(at, meal_count):
    restaurants = [Place(f"r{index}", 0.2, "Restaurant", "food/restaurant") for index in range(2)]
    stops = FakeRecommender(restaurants + build_parks((0, 0), (0.1, 0))).plan(near=NEW_YORK, at=at, stops=2)
    assert (stops.kind == "food").sum() == (stops.reason_code == "meal").sum() == meal_count


@pytest.mark.parametrize(
    ("first_subkind", "at", "min_gap"),
    [("food/cafe", "2024-05-04 11:05", "30min"), ("food/diner", "2024-05-04 09:30", "150min")],
)
def test_lunch_does_not_closely_follow_another_food_stop(first_subkind, at, min_gap):
    first = Place("first", 0.4, "Food", first_subkind)
    restaurant = Place("restaurant", 0.2, "Restaurant", "food/restaurant")
    parks = [Place(f"park{index}") for index in range(4)]
    stops = FakeRecommender([first, restaurant, *parks]).plan(near=NEW_YORK, at=at, stops=6).set_index("poi_id")
    assert stops.index[0] == "first"
    assert stops.arrive["restaurant"] - stops.leave["first"] >= pd.Timedelta(min_gap)


def test_search_widens_if_no_stop_is_within_walking_distance():
    model = FakeRecommender(build_parks((4, 0)))
    assert model.plan(near=NEW_YORK, at=AFTERNOON, hours=3).poi_id.tolist() == ["p0"]
    assert model.plan(near=NEW_YORK, at=AFTERNOON, hours=3, radius_km=2.5).empty


def test_plan_without_a_start_is_rejected():
    with pytest.raises(PoirecError, match="`near`"):
        FakeRecommender([]).plan(hours=2)


def test_plan_for_several_users_is_rejected():
    checkins = build_checkins(*((user_id, Place("park"), pd.Timestamp(AFTERNOON, tz="UTC")) for user_id in "ab"))
    with pytest.raises(PoirecError, match="got 2 users"):
        FakeRecommender([]).plan(checkins, hours=2)
