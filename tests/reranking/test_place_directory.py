"""Search and the learned rules, on a fake backend with a place directory."""

import numpy as np
import pandas as pd
import pytest

from poirec_tf import PoirecError
from poirec_tf.data.profiles.classifier import CLASSES, get_class_index
from poirec_tf.data.profiles.table import CLASS_COLUMNS, HOUR_COLUMNS
from poirec_tf.inference.place_directory import PlaceDirectory
from tests.inference.fakes import NEW_YORK, FakeRecommender, Place, build_checkins

SATURDAY_NOON = "2024-05-04 12:00"
MORNING_ONLY = dict(zip(HOUR_COLUMNS, [4.0 * (6 <= hour < 12) for hour in range(24)], strict=True))


def build_model(places, **overrides_by_id):
    """Build a recommender whose directory describes `places`, with some columns overridden for some ids."""
    rows = []
    for place in places:
        row = {name: getattr(place, name) for name in ("poi_id", "name", "category", "latitude", "longitude")}
        row |= {"visitors": place.visitors, "subkind": place.subkind, "non_destination_probability": 0.0}
        row |= dict.fromkeys(["is_kind_guessed", "is_event_venue", "is_in_airport"], False)
        row |= dict.fromkeys(HOUR_COLUMNS, 1.0) | overrides_by_id.get(place.poi_id, {})
        is_class = np.arange(len(CLASSES)) == get_class_index(row["subkind"])
        rows.append(row | dict(zip(CLASS_COLUMNS, is_class.astype(float), strict=True)))
    model = FakeRecommender(places)
    model.backend.directory = PlaceDirectory(pd.DataFrame(rows))
    return model


def build_unknown_places(*poi_ids):
    return [Place(poi_id, category="", subkind="unknown") for poi_id in poi_ids]


def guess_subkind(subkind):
    return {"subkind": subkind, "is_kind_guessed": True}


class TestSearch:
    PLACES = (
        Place("cafe", 0.1, "Café", "food/cafe", name="Joe's Crêperie"),
        Place("ramen", 0.2, "Ramen Restaurant", "food/restaurant", name="一蘭ラーメン新宿店", north_km=2),
        Place("bank", category="Bank", subkind="services/errand", name="First National", north_km=40),
        Place("clinic", category="Doctor", subkind="health/care", name="First Care"),
    )

    @pytest.mark.parametrize(
        ("text", "expected_ids"),
        [
            ("CAFE", ["cafe"]),
            ("joes crep", ["cafe"]),
            ("creperei", ["cafe"]),
            ("resturant", ["ramen"]),
            ("ラーメン", ["ramen"]),
            ("food", ["ramen", "cafe"]),
            ("first", ["bank"]),
            ("first care", ["clinic"]),
            ("doctor", ["clinic"]),
            ("cafe bank", []),
            ("(*", []),
        ],
    )
    def test_text_matches_name_category_and_kind(self, text, expected_ids):
        history = build_checkins(("ann", self.PLACES[0], "2024-05-03T10:00:00-04:00"))
        assert build_model(self.PLACES).suggest(history, text=text).poi_id.tolist() == expected_ids

    def test_text_without_a_directory_is_rejected(self):
        with pytest.raises(PoirecError, match="place directory"):
            FakeRecommender(self.PLACES).suggest(text="cafe")

    def test_category_filter_ignores_accents(self):
        model = build_model(self.PLACES)
        model.suggest(categories="cafe")
        assert "Café" in model.backend.calls[-1]["category_words"][0]

    @pytest.mark.parametrize("build", [build_model, FakeRecommender])
    def test_bbox_keeps_only_the_places_inside(self, build):
        assert build(self.PLACES).suggest(bbox="-74,40.74,-73.9,40.8").poi_id.tolist() == ["ramen"]

    @pytest.mark.parametrize("bbox", ["1,2,3", "0,50,1,40", "0,0,200,1", "nan,0,1,1"])
    def test_invalid_bbox_is_rejected(self, bbox):
        with pytest.raises(PoirecError, match="`bbox` must"):
            build_model(self.PLACES).suggest(bbox=bbox)

    def test_directory_pages_its_matches(self):
        directory = build_model(self.PLACES).service.directory
        assert [place.poi_id for place in directory.search_places("food", offset=1)] == ["ramen"]
        assert directory.get_place("cafe").kind == "food"
        assert directory.get_place("other") is None


def test_likely_non_destination_is_not_suggested():
    model = build_model(build_unknown_places("office", "bar"), office={"non_destination_probability": 0.9})
    assert model.suggest().poi_id.tolist() == ["bar"]


def test_guessed_kind_is_returned_and_filtered_by():
    model = build_model(build_unknown_places("bar", "other"), bar=guess_subkind("nightlife/bar"))
    assert model.suggest(kinds="nightlife")[["poi_id", "kind"]].to_numpy().tolist() == [["bar", "nightlife"]]


@pytest.mark.parametrize(("hour", "is_suggested"), [(9, True), (16, False)])
def test_place_is_suggested_only_in_its_learned_hours(hour, is_suggested):
    model = build_model([Place("early"), Place("other")], early=MORNING_ONLY)
    assert ("early" in set(model.suggest(near=NEW_YORK, at=f"2024-05-04 {hour:02}:00").poi_id)) == is_suggested


@pytest.mark.parametrize(("fan_count", "is_suggested"), [(2, False), (3, True)])
def test_event_venue_is_suggested_only_while_busy(fan_count, is_suggested):
    arena = Place("arena", category="Stadium", subkind="entertainment/event")
    fans = [(f"fan{index}", arena, "2024-05-04T11:30:00-04:00") for index in range(fan_count)]
    checkins = build_checkins(("ann", Place("start"), "2024-05-04T09:00:00-04:00"), *fans)
    model = build_model([arena], arena={"is_event_venue": True})
    assert len(model.suggest(checkins, users="ann", at=SATURDAY_NOON)) == is_suggested


@pytest.mark.parametrize(("poi_id", "expected_ids"), [("a", ["c", "b", "d"]), ("d", ["a", "b", "c"])])
def test_doubtful_place_is_least_similar_only_to_a_destination(poi_id, expected_ids):
    doubtful = {"non_destination_probability": 0.5}
    model = build_model([Place(name) for name in "abcd"], b=doubtful, d=doubtful)
    assert model.similar(poi_id).poi_id.tolist() == expected_ids


def test_similar_list_of_a_guessed_kind_is_short_rather_than_wrong():
    ramen = guess_subkind("food/restaurant")
    places = build_unknown_places("ramen", "udon", "clothes")
    model = build_model(places, ramen=ramen, udon=ramen, clothes=guess_subkind("shop/store"))
    assert model.similar("ramen").poi_id.tolist() == ["udon"]


@pytest.mark.parametrize("last_time", ["2024-04-27T10:00:00-04:00", "2024-05-04T11:30:00-04:00"])
def test_plan_starts_in_the_usual_area_rather_than_at_the_airport(last_time):
    cafe = Place("cafe", category="Café", subkind="food/cafe")
    lounge = Place("lounge", 0.3, "Bar", "nightlife/bar", north_km=20)
    model = build_model([cafe, lounge, Place("park", north_km=0.3)], lounge={"is_in_airport": True})
    checkins = build_checkins(("ann", cafe, "2024-04-26T10:00:00-04:00"), ("ann", lounge, last_time))
    assert set(model.plan(checkins, at=SATURDAY_NOON, stops=2).poi_id) == {"cafe", "park"}


def test_plan_has_one_lunch_and_no_grocery_store():
    cafes = [Place(f"cafe{index}", 0.02, "Square", "outdoors/square") for index in range(12)]
    restaurants = [Place(f"r{index}", 0.005, "Deli", "food/quick") for index in range(2)]
    model = build_model([Place("grocery", 0.3, "Supermarket", "shop/grocery"), *cafes, *restaurants])
    stops = model.plan(near=NEW_YORK, at="2024-05-04 11:30", hours=3.5)
    assert (stops.kind == "food").sum() == 1
    assert "grocery" not in set(stops.poi_id)
