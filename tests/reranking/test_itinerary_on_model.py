"""Plans from trained models."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest

from tests.support import compute_haversine_km

POSITION_COLUMNS = ["latitude", "longitude"]
START_TIMES = {"u1": "2024-05-04 10:30", "u2": "2024-05-06 11:00", "u3": "2024-05-07 16:00"}


def compute_legs_km(start, stops):
    latitudes, longitudes = np.array([start, *stops]).T
    return compute_haversine_km(latitudes[:-1], longitudes[:-1], latitudes[1:], longitudes[1:])


@pytest.fixture(scope="module")
def plans(model, town):
    """A five-hour plan from the last check-in, for each user and travel mode."""
    starts = town.checkins.groupby("user_id")[POSITION_COLUMNS].last()
    return {
        (user_id, travel_mode): model.plan(
            town.checkins, user=user_id, at=at, near=starts.loc[user_id], hours=5, by=travel_mode
        )
        for user_id, at in START_TIMES.items()
        for travel_mode in ("foot", "car")
    }


def get_start_time(user_id):
    return pd.Timestamp(f"{START_TIMES[user_id]}+03:00")


def test_plan_fills_its_hours_with_distinct_destinations(plans):
    for (user_id, _), stops in plans.items():
        assert len(stops) == stops.poi_id.nunique() >= 3
        assert pd.Timedelta("3.5h") <= stops.leave.iat[-1] - get_start_time(user_id) <= pd.Timedelta("5h")
        assert set(stops.kind).isdisjoint({"home", "work", "transport", "area"})


def test_travel_time_follows_from_the_distance(plans, town):
    for (user_id, travel_mode), stops in plans.items():
        start = town.checkins[town.checkins.user_id == user_id][POSITION_COLUMNS].iloc[-1]
        legs_km = compute_legs_km(start, stops[POSITION_COLUMNS].to_numpy())
        departures = [get_start_time(user_id), *stops.leave[:-1]]
        minutes = [
            (arrival - left).total_seconds() / 60 for arrival, left in zip(stops.arrive, departures, strict=True)
        ]
        if travel_mode == "foot":
            expected_minutes = 60 * 1.3 * legs_km / 4.8
        else:
            expected_minutes = 60 * 1.3 * legs_km / 30 + 5 * (legs_km > 0.3)
        np.testing.assert_allclose(minutes, expected_minutes + 0.5, atol=0.55)
        assert stops.travel_minutes.tolist() == minutes


def test_plan_has_at_most_one_meal_and_only_at_a_meal_time(plans):
    for stops in plans.values():
        arrival_hours = stops.arrive.dt.hour + stops.arrive.dt.minute / 60
        meal_hours = arrival_hours[stops.category.str.contains("Restaurant")]
        assert len(meal_hours) <= 1
        assert (meal_hours.between(11.5, 14.5) | meal_hours.between(17.5, 21.5)).all()


def test_stays_lie_within_listed_opening_hours(model, town):
    poi_ids = town.places.query("opening_hours != ''").poi_id
    times = ("2024-05-04 11:00", "2024-05-06 11:00")
    plans = [model.plan(town.checkins, user="u2", at=at, hours=5, by="car", include=poi_ids) for at in times]
    assert plans[0].empty
    stops = plans[1]
    assert len(stops)
    assert (stops.leave.dt.strftime("%H:%M") <= "14:00").all()


def test_route_is_close_to_the_shortest_order_of_its_stops(model, town):
    # Unlike meals and bars, these stops can be visited in any order at that time of day.
    options = {"at": "2024-05-04 10:30", "stops": 4, "categories": ["Shop", "Mall", "Park", "Coffee Shop"]}
    length_ratios = []
    for start in town.places[POSITION_COLUMNS].to_numpy()[:16]:
        stops = model.plan(near=start, **options)[POSITION_COLUMNS].to_numpy()
        assert len(stops) == 4
        shortest_km = min(compute_legs_km(start, order).sum() for order in permutations(stops))
        length_ratios.append(compute_legs_km(start, stops).sum() / shortest_km)
    assert np.mean(length_ratios) < 1.06


def test_no_leg_exceeds_the_radius(model, town):
    for start in town.places[POSITION_COLUMNS].to_numpy()[:10]:
        stops = model.plan(near=start, at="2024-05-04 14:30", stops=5, radius_km=0.8)
        assert (compute_legs_km(start, stops[POSITION_COLUMNS].to_numpy()) <= 0.801).all()
