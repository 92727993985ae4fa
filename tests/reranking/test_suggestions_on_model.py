"""Suggestions and similar places from trained models."""

import pandas as pd
import pytest

from poirec_tf import PoirecError
from tests.support import compute_haversine_km

SATURDAY = "2024-05-04 13:00"
USER_IDS = [f"u{index}" for index in range(40)]
SENSITIVE_CATEGORIES = {"Gay Bar", "Doctor's Office"}


@pytest.fixture(scope="module")
def suggestions(model, town):
    return model.suggest(town.checkins, users=USER_IDS, at=SATURDAY)


@pytest.fixture(scope="module")
def visitors(town):
    """The set of user ids of each place."""
    return town.checkins.groupby("poi_id").user_id.agg(set)


def test_lists_are_full_and_diverse(suggestions):
    assert suggestions.groupby("user_id", sort=False).size().to_dict() == dict.fromkeys(USER_IDS, 10)
    assert suggestions.groupby(["user_id", "category"]).size().max() == 3


@pytest.mark.parametrize("k", [10, 100])
def test_list_is_full_at_an_hour_with_few_active_categories(fusion, city, k):
    results = fusion.suggest(city[city.user_id == "u7"], at="2024-05-04 12:30", k=k)
    assert results.category.nunique() < 4
    assert len(results) == k


def test_lists_hold_no_non_destination_and_no_new_sensitive_place(suggestions):
    assert set(suggestions.category).isdisjoint({"Home (private)", "Office", "Airport", "Road"})
    assert SENSITIVE_CATEGORIES.isdisjoint(suggestions.category[suggestions.is_new])


def test_lists_hold_only_listed_open_places(suggestions, town):
    assert set(suggestions.poi_id) <= set(town.places.query("opening_hours == '' and not closed").poi_id)


def test_lists_exclude_the_last_visited_place(suggestions, town):
    last_poi_ids = town.checkins.groupby("user_id").poi_id.last()
    assert not (suggestions.poi_id == suggestions.user_id.map(last_poi_ids)).any()


def test_listed_hours_override_typical_hours(model, town):
    results = model.suggest(town.checkins, users=USER_IDS, at="2024-05-06 06:10")
    assert set(results.opening_hours[results.category.str.contains("Restaurant")]) == {"Mo-Fr 06:00-14:00"}


def test_only_nightlife_is_suggested_at_night(model, town):
    results = model.suggest(town.checkins, users=USER_IDS, at="2024-05-06 03:30")
    assert set(results.category) <= {"Bar", "Pub", "Gay Bar"}


@pytest.mark.parametrize(
    ("options", "expected_categories"),
    [
        ({"categories": "restaurant"}, {"Mexican Restaurant", "Thai Restaurant", "Sushi Restaurant"}),
        ({"categories": "BAR"}, {"Bar"}),
        ({"categories": "gay bar"}, {"Gay Bar"}),
        ({"categories": "Airport"}, {"Airport"}),
        ({"kinds": "health"}, {"Doctor's Office"}),
        ({"kinds": "food", "exclude_categories": ["thai", "Coffee Shop"]}, {"Mexican Restaurant", "Sushi Restaurant"}),
        ({"kinds": "food/cafe"}, {"Coffee Shop"}),
        ({"kinds": []}, set()),
        ({"include": []}, set()),
    ],
)
def test_requested_category_or_kind_overrides_only_its_exclusion(model, town, options, expected_categories):
    results = model.suggest(town.checkins, users=USER_IDS[:5], at=SATURDAY, new_only=True, **options)
    assert set(results.category) == expected_categories


def test_price_and_rating_are_filtered_and_returned(model, town):
    results = model.suggest(town.checkins, users=USER_IDS[:5], max_price=2, min_rating=3.5)
    assert set(results.price) == {1, 2}
    assert set(results.rating) == {3.5, 4.5}
    assert results.price.tolist() == town.places.set_index("poi_id").price[results.poi_id].tolist()


def test_unknown_included_id_is_logged(model, town, caplog):
    assert model.suggest(town.checkins, users="u1", include=["opened", "typo"]).poi_id.tolist() == ["opened"]
    assert "'typo'" in caplog.text


def test_include_with_only_unknown_ids_is_rejected(model):
    with pytest.raises(PoirecError, match="'typo'"):
        model.suggest(include="typo")


def test_novelty_lowers_popularity(model, town, visitors):
    def compute_mean_visitors(novelty):
        results = model.suggest(town.checkins, users=USER_IDS, new_only=True, novelty=novelty)
        return results.poi_id.map(visitors.map(len)).fillna(0).mean()

    assert compute_mean_visitors(novelty=1) < 0.85 * compute_mean_visitors(novelty=0)


class TestInactivity:
    @pytest.fixture
    def trip(self, town):
        """A history that ends with one check-in 1,100 km from the town."""
        history = town.checkins[town.checkins.user_id == "u1"]
        abroad = history[-1:].assign(poi_id="abroad", latitude=9.0, timestamp="2024-05-01T10:00:00+03:00")
        return pd.concat([history, abroad])

    def test_town_is_out_of_reach_during_a_trip(self, model, trip):
        assert model.suggest(trip, at="2024-05-01 13:00").empty

    def test_inactive_user_is_back_home_however_long_the_gap(self, model, trip):
        after_months = model.suggest(trip, at="2024-08-03 13:00", novelty=0)
        assert len(after_months) == 10
        pd.testing.assert_frame_equal(after_months, model.suggest(trip, at="2026-08-01 13:00", novelty=0))


def test_no_reason_code_dominates(suggestions):
    assert suggestions.reason_code.value_counts(normalize=True).max() <= 0.5
    assert {"like_your_place", "your_category", "visited", "usual_hour"} <= set(suggestions.reason_code)


def test_every_reason_is_true(suggestions, town, visitors):
    for row in suggestions.itertuples():
        facts = row.reason_facts
        history = town.checkins[town.checkins.user_id == row.user_id]
        visits = history[history.poi_id == row.poi_id]
        assert facts.get("visits", len(visits)) == len(visits)
        if "own_poi_id" in facts:
            named_place = history[history.poi_id == facts["own_poi_id"]].iloc[0]
            assert named_place["name"] in row.reason
            assert named_place.category not in {"Home (private)", "Office", *SENSITIVE_CATEGORIES}
        if row.reason_code == "like_your_place":
            assert len(visitors[row.poi_id] & visitors[named_place.poi_id]) >= 2
        if row.reason_code == "near_your_place":
            distance_km = compute_haversine_km(named_place.latitude, named_place.longitude, row.latitude, row.longitude)
            assert facts["km"] == pytest.approx(distance_km, abs=0.01)
        if row.reason_code == "your_category":
            assert facts["places"] == history.poi_id[history.category == row.category].nunique()
        if row.reason_code == "popular_nearby":
            assert facts["visitors"] == len(visitors[row.poi_id])
        if row.reason_code == "usual_hour":
            minutes = visits.timestamp.str[11:13].astype(int) * 60 + visits.timestamp.str[14:16].astype(int)
            assert ((minutes - 13 * 60).abs() <= 90).mean() > 0.5


def test_reasons_name_no_place_that_the_places_table_closes_or_hides(model, town):
    named_ids = {facts.get("own_poi_id") for facts in model.suggest(town.checkins, new_only=True).reason_facts}
    assert len(named_ids) > 10
    assert named_ids.isdisjoint(town.places.poi_id[town.places.closed | town.places.public.notna()])


def test_similar_places_of_an_unvisited_place_have_its_kind(model):
    results = model.similar("opened", 8)
    assert results.kind.tolist() == ["food"] * 8
    assert "opened" not in set(results.poi_id)
    assert results.category.mode()[0] == "Thai Restaurant"


def test_similar_applies_the_radius_and_categories(model):
    assert model.similar("opened", radius_km=0.5).distance_km.max() <= 0.5
    assert set(model.similar("opened", categories="sushi").category) == {"Sushi Restaurant"}


def test_most_similar_place_shares_visitors(model, town, visitors):
    pubs = town.places.query("category == 'Pub' and not closed and public.isna()")
    busiest_id = town.checkins.poi_id[town.checkins.poi_id.isin(pubs.poi_id)].mode()[0]
    best = model.similar(busiest_id).iloc[0]
    assert (best.reason_code, best.kind) == ("same_visitors", "nightlife")
    assert len(visitors[busiest_id] & visitors[best.poi_id]) >= 2


@pytest.mark.parametrize("model", ["fusion"], indirect=True)
def test_update_rebuilds_the_place_directory(model, town):
    assert model.suggest(text="new thai").poi_id.tolist() == ["opened"]
    updated = model.update(town.checkins, town.places.replace({"New Thai": "Crêperie Zoé"}))
    assert updated.suggest(text="creperie zoe").poi_id.tolist() == ["opened"]


def test_directory_holds_no_closed_hidden_or_home_place(model, town):
    places = model.service.directory.table
    assert set(places.poi_id).isdisjoint(town.places.poi_id[town.places.closed | town.places.public.notna()])
    assert "Home (private)" not in set(places.category)
