"""Scoring, diversity, opening hours and reasons, on a fake backend."""

from dataclasses import replace

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from poirec_tf.inference.candidates import Candidate
from poirec_tf.inference.options import parse_options
from poirec_tf.reranking.diversity import DiverseSelection, Relaxation
from tests.inference.fakes import NEW_YORK, FakeRecommender, FakeStore, Place, build_checkins

VISIT_TIME = "2024-05-03T10:00:00-04:00"
SATURDAY_NOON = "2024-05-04 12:00"
START = Place("start", 0.0001, "Road", "transport/road", north_km=5)
CAFE = Place("cafe", category="Coffee Shop", subkind="food/cafe")


def build_history(*places, user_id="ann"):
    """Visit each place on its own day, and then `START`."""
    visits = [(user_id, place, f"2024-04-{day:02}T08:00:00-04:00") for day, place in enumerate(places, 1)]
    return build_checkins(*visits, (user_id, START, VISIT_TIME))


def test_kind_weight_demotes_a_hotel_unless_it_is_requested():
    model = FakeRecommender([Place("hotel", 0.2, "Hotel", "lodging/hotel"), Place("park", 0.1)])
    results = model.suggest(novelty=0)
    assert dict(zip(results.poi_id, results.score, strict=True)) == pytest.approx({"park": 0.1, "hotel": 0.04})
    assert model.suggest(kinds="lodging", novelty=0).score.tolist() == pytest.approx([0.2])


def test_scores_that_are_not_probabilities_are_replaced_by_reciprocal_ranks():
    model = FakeRecommender([Place("a", 7.0), Place("b", -2.0)])
    assert model.suggest(novelty=0).score.tolist() == pytest.approx([1 / 3, 1 / 4])


def test_requesting_a_subkind_does_not_admit_places_of_its_bare_kind():
    model = FakeRecommender([CAFE, Place("bare", subkind="food"), Place("diner", subkind="food/diner")])
    assert model.suggest(kinds="food/cafe").poi_id.tolist() == ["cafe"]


def test_category_is_classified_with_the_words_of_the_export():
    clinic = Place("clinic", category="Puskesmas", subkind="health")
    model = FakeRecommender([clinic], {"kinds": {"health": ["puskesmas"]}})
    assert model.suggest().empty
    assert model.suggest(categories="puskesmas").poi_id.tolist() == ["clinic"]


def test_unlabelled_new_place_is_shown_only_if_requested():
    model = FakeRecommender([Place("blank", name="", category="", subkind="unknown"), CAFE])
    assert model.suggest().poi_id.tolist() == ["cafe"]
    assert model.suggest(include="blank").poi_id.tolist() == ["blank"]


@pytest.mark.parametrize(("place_settings", "expected_ids"), [({}, ["own"]), ({"kinds": {"home": ["kos"]}}, [])])
def test_private_place_with_a_home_name_of_the_export_is_not_suggested(place_settings, expected_ids):
    private_place = Place("own", name="Kos Melati", is_public=False)
    model = FakeRecommender([private_place], place_settings)
    assert model.suggest(build_history(private_place)).poi_id.tolist() == expected_ids


class TestPopularityDiscount:
    CATALOGUE = (
        Place("landmark", 0.02, "Landmark", visitors=399),
        *(Place(f"p{index}", 0.01, f"Category {index}", visitors=99) for index in range(20)),
    )

    def suggest_after(self, days, novelty=0.5):
        at = pd.Timestamp(VISIT_TIME) + pd.Timedelta(days=days, minutes=30)
        return FakeRecommender(self.CATALOGUE).suggest(build_history(), at=at, novelty=novelty).poi_id.tolist()

    def test_landmark_is_dropped_for_an_inactive_user(self):
        assert "landmark" not in self.suggest_after(days=25)

    @pytest.mark.parametrize(("days", "novelty"), [(0, 0.5), (25, 0)])
    def test_landmark_leads_for_an_active_user_and_at_zero_novelty(self, days, novelty):
        assert self.suggest_after(days, novelty)[0] == "landmark"


def test_near_places_come_first_with_near():
    model = FakeRecommender([Place("far", 0.2, north_km=3), Place("close", 0.05, north_km=0.2)])
    assert model.suggest().poi_id.tolist() == ["far", "close"]
    assert model.suggest(near=NEW_YORK).poi_id.tolist() == ["close", "far"]


@pytest.mark.parametrize(("category", "subkind"), [("Church", "worship/worship"), ("Bank", "services/errand")])
def test_visited_sensitive_place_or_errand_is_shown_only_if_requested(category, subkind):
    place = Place("own", category=category, subkind=subkind)
    model = FakeRecommender([place])
    assert model.suggest(build_history(place)).empty
    assert model.suggest(build_history(place), categories=category).poi_id.tolist() == ["own"]


def test_pages_add_up_to_the_longer_list_across_retrieval_rounds():
    places = [Place(f"p{index}", 0.001, f"Category {index // 40}", visitors=index) for index in range(600)]
    model = FakeRecommender(places)
    pages = pd.concat([model.suggest(k=15, offset=offset) for offset in range(0, 45, 15)])
    assert pages.poi_id.tolist() == model.suggest(k=45).poi_id.tolist()
    assert pages["rank"].tolist() == list(range(1, 46))


@given(st.lists(st.tuples(st.sampled_from("ABCDEF"), st.integers(0, 30), st.booleans()), min_size=30, max_size=60))
def test_every_ten_consecutive_results_keep_the_quotas(attributes):
    candidates = [
        Candidate(f"p{index}", 0.01, f"Name {name}", category, *NEW_YORK, is_new, "")
        for index, (category, name, is_new) in enumerate(attributes)
    ]
    selection = DiverseSelection(25)
    selection.extend(candidates, Relaxation.NONE)
    selected = selection.candidates
    assert selected[0] == candidates[0]
    for start in range(len(selected)):
        window = selected[start : start + 10]
        categories = [candidate.category for candidate in window]
        assert max(map(categories.count, categories)) <= 3
        assert len({candidate.name for candidate in window}) == len(window)
        assert sum(not candidate.is_new for candidate in window) <= 5


def test_retrieval_deepens_until_the_list_is_full():
    parks = [Place(f"park{index}", 0.002) for index in range(200)]
    others = [Place(f"other{index}", 0.001, f"Category {index}") for index in range(7)]
    results = FakeRecommender(parks + others).suggest(novelty=0)
    assert results.poi_id.tolist() == [place.poi_id for place in parks[:3] + others]


def test_allow_list_relaxes_the_category_quota_in_the_first_retrieval_round():
    model = FakeRecommender([Place(f"park{index}", 0.001) for index in range(200)])
    assert len(model.suggest(kinds="outdoors")) == 10
    assert len(model.backend.calls) == 1


def test_three_categories_fill_a_list_in_two_retrieval_rounds():
    model = FakeRecommender([Place(f"p{index}", 0.0001, f"Category {index % 3}") for index in range(3_000)])
    assert model.suggest().category.value_counts().tolist() == [4, 3, 3]
    assert [call["k"].max() for call in model.backend.calls] == [128, 512]


def test_each_category_of_a_hyphenated_list_counts_towards_its_quota():
    cafes = [Place(f"cafe{index}", 0.02, f"Café-Type{index}") for index in range(4)]
    results = FakeRecommender([*cafes, Place("park")]).suggest(k=4)
    assert results.poi_id.tolist() == ["cafe0", "cafe1", "cafe2", "park"]


def test_name_quota_is_relaxed_after_the_category_quota():
    branches = [Place(f"branch{index}", 0.02, name="Chain") for index in range(3)]
    others = [Place(f"other{index}") for index in range(4)]
    results = FakeRecommender(branches + others).suggest()
    assert results.poi_id.tolist() == ["branch0", "other0", "other1", "other2", "other3", "branch1", "branch2"]


@given(st.lists(st.tuples(st.sampled_from("ABC"), st.sampled_from("XYZ")), max_size=20), st.integers(1, 25))
def test_list_is_full_whenever_enough_places_are_eligible(labels, k):
    places = [Place(f"p{index}", category=category, name=name) for index, (category, name) in enumerate(labels)]
    assert len(FakeRecommender(places).suggest(k=k)) == min(k, len(places))


def test_short_list_relaxes_the_revisit_quota():
    places = [Place(f"p{index}", category=f"Category {index}") for index in range(8)]
    assert len(FakeRecommender(places).suggest(build_history(*places))) == 8


@pytest.mark.parametrize(
    ("opening_hours", "is_suggested"),
    [
        ("Sa 10:00-14:00", True),
        ("Mo-Fr 10:00-14:00", False),
        ("Sa 10:00-14:00 unknown", False),
    ],
)
def test_place_with_listed_hours_is_suggested_only_while_open(opening_hours, is_suggested):
    model = FakeRecommender([Place("park", opening_hours=opening_hours)])
    assert len(model.suggest(near=NEW_YORK, at=SATURDAY_NOON)) == is_suggested


@pytest.mark.parametrize(("time", "expected_ids"), [("08:30", ["cafe", "mall"]), ("10:30", ["mall", "cafe"])])
def test_likelier_place_follows_open_ones_until_its_typical_opening_time(time, expected_ids):
    model = FakeRecommender([Place("mall", 0.1, "Mall", "shop/mall"), CAFE])
    assert model.suggest(near=NEW_YORK, at=f"2024-05-04 {time}").poi_id.tolist() == expected_ids


def test_similar_lists_branches_and_duplicate_entries_last():
    names = ["Oak Park", "Oak Park, Springfield", "Elm Green", "ELM GREEN", "Oak Parkway", "", ""]
    model = FakeRecommender([Place(f"p{index}", name=name) for index, name in enumerate(names)])
    assert model.similar("p0").poi_id.tolist() == ["p2", "p4", "p5", "p6", "p1", "p3"]


class TestReasons:
    NEIGHBOR = Place("neighbor", north_km=0.1)
    LINKED = Place("linked", north_km=2, shares_visitors_with="cafe")

    def get_reasons(self, cafe, withdrawn=None, place_settings=None):
        model = FakeRecommender([cafe, self.NEIGHBOR, self.LINKED], place_settings)
        store = FakeStore(build_history(cafe), withdrawn or {})
        results = model.service.suggest(store, "ann", parse_options("suggest", new_only=True, novelty=0)).results
        return [result.reason for result in results]

    def test_reasons_name_a_visited_public_place(self):
        assert self.get_reasons(CAFE) == ["100 m from Name of cafe", "People who go to Name of cafe also come here"]

    @pytest.mark.parametrize(
        "case",
        [
            pytest.param({"cafe": CAFE, "withdrawn": {"cafe": True}}, id="closed_in_store"),
            pytest.param({"cafe": CAFE, "withdrawn": {"cafe": False}}, id="hidden_in_store"),
            pytest.param({"cafe": replace(CAFE, is_public=False)}, id="private_in_model"),
            pytest.param({"cafe": replace(CAFE, category="Church")}, id="sensitive"),
            pytest.param({"cafe": CAFE, "place_settings": {"private_categories": ["Coffee Shop"]}}, id="home_category"),
            pytest.param({"cafe": CAFE, "place_settings": {"kinds": {"intimate": ["coffee shop"]}}}, id="kind_words"),
        ],
    )
    def test_reasons_never_name_a_hidden_closed_or_sensitive_place(self, case):
        assert self.get_reasons(**case) == [f"20 people have been here, {km} km away" for km in (4.9, 3.0)]

    def test_category_code_is_shown_with_spaces(self):
        places = [Place(f"p{index}", category="dog_park") for index in range(3)]
        results = FakeRecommender(places).suggest(build_history(*places[:2]), include="p2")
        assert results.reason.tolist() == ["You have been to 2 other dog park places"]
        assert results.reason_facts.tolist() == [{"category": "dog_park", "places": 2}]

    @pytest.mark.parametrize(("at", "code"), [("2024-05-04 09:20", "usual_hour"), ("2024-05-04 09:40", "visited")])
    def test_usual_hour_is_within_ninety_minutes(self, at, code):
        assert FakeRecommender([CAFE]).suggest(build_history(CAFE, CAFE), at=at).reason_code.tolist() == [code]

    @pytest.mark.parametrize(("is_public", "code"), [(True, "busy_now"), (False, "visited_once")])
    def test_busy_now_is_given_only_for_a_public_place(self, is_public, code):
        cafe = replace(CAFE, is_public=is_public)
        other_visits = build_checkins(*((f"fan{index}", cafe, "2024-05-04T11:00:00-04:00") for index in range(3)))
        results = FakeRecommender([cafe]).suggest(
            pd.concat([build_history(cafe), other_visits]), users="ann", at=SATURDAY_NOON
        )
        assert results.reason_code.tolist() == [code]
