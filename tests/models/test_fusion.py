"""Fusion's behaviour, through its export."""

import re
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from poirec_tf import Recommender, simulate_city
from poirec_tf.config import load_config
from poirec_tf.graph.ranking_graph import RankingGraph
from poirec_tf.models.fusion.model import Fusion
from poirec_tf.models.fusion.place_profiles import PROFILE_KEYS
from poirec_tf.registry.metadata import PARTS_PATH
from poirec_tf.testing.fixtures import make_cyclic_checkins, run_search
from tests.support import compute_haversine_km


def test_fusion_beats_counting_and_gains_from_the_time(fusion):
    metrics, counting = fusion.metrics["test"], fusion.metrics["baselines"]["test"]["counting"]
    for task in ("next", "discover"):
        assert metrics[f"{task}+now"]["ndcg@10"] > metrics[task]["ndcg@10"] > 1.2 * counting[task]["ndcg@10"]


def test_scores_are_calibrated_probabilities(fusion, city):
    assert max(fusion.metrics["test"][q]["calibration_error"] for q in ("next", "next+now")) < 0.06
    totals = fusion.recommend(city, 1000, users=["u1", "u2", "u3"]).groupby("user_id").score.sum()
    assert totals.between(0.75, 1.0001).all()


def test_a_filter_changes_no_probability(fusion, city):
    unfiltered = fusion.recommend(city, 1000, users="u1").set_index("poi_id").score
    museums = fusion.recommend(city, 30, users="u1", categories="Museum")
    assert len(museums) == 30
    np.testing.assert_allclose(museums.score, unfiltered[museums.poi_id], rtol=1e-3)


def test_filtered_list_is_independent_of_the_other_queries_in_its_batch(fusion, city):
    for options in ({"categories": "Museum"}, {"radius_km": 1.0}, {"radius_km": 20.0}):
        together = fusion.recommend(city, 40, users=["u1", "u2", "u3"], **options)
        for user_id, expected in together.groupby("user_id"):
            alone = fusion.recommend(city, 40, users=user_id, **options)
            np.testing.assert_allclose(alone.score, expected.score, rtol=1e-3)


@pytest.mark.slow
def test_new_only_extends_a_short_shortlist(city):
    model = Recommender.fit(city[:4000], settings={"model.shortlist": 3, "model.epochs": 2, "refit": False})
    histories = city[:4000]
    unfiltered = model.recommend(histories, 1000, new_only=True).groupby("user_id").head(3)
    best = model.recommend(histories, 3, new_only=True)
    assert best.score.sum() == pytest.approx(unfiltered.score.sum(), rel=0.02)


def test_user_without_history_gets_places_for_the_position_and_hour(fusion, city):
    for position in city[["latitude", "longitude"]].iloc[[0, 100, 200]].itertuples(index=False):
        morning, noon = (fusion.recommend(near=tuple(position), at=f"2024-05-07 {hour}") for hour in ("07:30", "12:30"))
        assert morning.distance_km.median() < 2
        assert (morning.category.mode()[0], noon.category.mode()[0]) == ("Coffee Shop", "Restaurant")


def test_a_place_that_training_never_saw_is_returned_with_its_description(fusion):
    history = {"poi_ids": ["mine", "p5"] * 6, "latitudes": [-1.28, 0] * 6, "longitudes": [36.81, 0] * 6}
    answer = run_search(fusion, history | {"poi_categories": ["Sauna", ""] * 6})
    history = {name: values[0, list(answer["poi_ids"][0, :5]).index("mine")] for name, values in answer.items()}
    assert (history["poi_categories"], history["is_new"]) == ("Sauna", False)
    assert history["latitudes"] == pytest.approx(-1.28)
    assert history["reasons"].startswith("visited 6 times")


def test_every_reason_is_true(fusion, city):
    results = fusion.recommend(city, 20, users=[f"u{i}" for i in range(30)], at="2024-05-07 09:10")
    hours = city.timestamp.str[11:13].astype(int) + city.timestamp.str[14:16].astype(int) / 60
    for words in ("usually around this hour", "often after", "people pair it", "shares visitors"):
        assert results.reason.str.contains(words).any(), words
    later = {step: city.groupby("user_id", observed=True).poi_id.shift(-step) for step in (1, 2)}
    for row in results.itertuples():
        history = city[city.user_id == row.user_id]
        visits = history[history.poi_id == row.poi_id]
        assert row.is_new == visits.empty == row.reason.startswith("new")
        if row.is_new:
            number, unit = re.search(r"([\d.]+) (k?m) away", row.reason).groups()
            km = compute_haversine_km(history.latitude.iat[-1], history.longitude.iat[-1], row.latitude, row.longitude)
            assert float(number) / (1000 if unit == "m" else 1) == pytest.approx(km, abs=0.06)
        else:
            assert row.reason.startswith("visited once" if len(visits) == 1 else f"visited {len(visits)} times")
        if "usually" in row.reason:
            assert (abs(hours[visits.index] - 9.17) <= 1.52).mean() > 0.5
        moves = list(zip(history.poi_id[:-1], history.poi_id[1:], strict=True))
        if "often after" in row.reason:
            assert moves.count((history.poi_id.iat[-1], row.poi_id)) >= 3
        if "people pair it" in row.reason:
            pairs = [
                (city.poi_id == a) & (later[step] == b)
                for step in (1, 2)
                for a, b in permutations([history.poi_id.iat[-1], row.poi_id])
            ]
            assert city.user_id[np.any(pairs, axis=0)].nunique() >= 2
        if "shares visitors" in row.reason:
            assert city.poi_id[city.user_id.isin(city.user_id[city.poi_id == row.poi_id])].isin(history.poi_id).any()


@pytest.mark.slow
def test_a_listed_place_without_visits_is_found_by_its_position_and_category():
    rows = simulate_city(8000, 400)
    position = rows.iloc[0]
    places = rows.drop_duplicates("poi_id")[["poi_id", "latitude", "longitude", "category"]]
    opened = [
        ("near", position.latitude, "Restaurant"),
        ("far", position.latitude + 0.3, "Restaurant"),
        ("gym", position.latitude, "Gym"),
    ]
    opened = pd.DataFrame(opened, columns=["poi_id", "latitude", "category"]).assign(longitude=position.longitude)
    model = Recommender.fit(rows, places=pd.concat([places, opened]), settings={"split.test": 0, "split.valid": 0})
    results = model.recommend(rows[:1], at="2024-01-01 12:30", include=opened.poi_id)
    assert (results.poi_id[0], len(results)) == ("near", 3)


def test_the_export_holds_the_counts_of_every_row(fusion, city):
    reader = tf.train.load_checkpoint(str(fusion.path / "variables/variables"))
    ids, profile = (
        reader.get_tensor(f"tables/{name}/.ATTRIBUTES/VARIABLE_VALUE")[1:] for name in ("poi_id", "profile")
    )
    visits = city.poi_id.value_counts()[[poi_id.decode() for poi_id in ids]]
    np.testing.assert_allclose(np.expm1(profile[:, PROFILE_KEYS.index("visits")]), visits, rtol=1e-4)


@pytest.mark.slow
def test_model_without_a_refit_counts_every_training_row():
    frame = make_cyclic_checkins()
    model = Recommender.fit(frame, settings={"model.epochs": 1})._graph.model
    visits = np.expm1(model.get_count_tables()["profile"].all[:, PROFILE_KEYS.index("visits")])
    assert visits.sum() == pytest.approx((frame.split == "train").sum())


def test_restored_model_gives_the_exported_results(fusion, city):
    restored = Fusion.restore(load_config(fusion.metadata.config).model, fusion.path / PARTS_PATH)
    options = {"users": ["u1", "u2"], "at": "2024-04-02 13:00"}
    rebuilt = Recommender(RankingGraph(restored), fusion.metadata)
    pd.testing.assert_frame_equal(rebuilt.recommend(city, **options), fusion.recommend(city, **options), rtol=1e-4)
    pd.testing.assert_frame_equal(rebuilt.similar("p5"), fusion.similar("p5"))


def test_traveller_gets_places_near_the_stated_position(fusion, city):
    abroad = city[city.user_id.isin([f"u{i}" for i in range(20)])]
    abroad = abroad.assign(poi_id="far-" + abroad.poi_id.astype(str), latitude=abroad.latitude + 18)
    results = fusion.recommend(abroad, near=(-1.29, 36.82), at="2024-05-03 19:00")
    assert (results.distance_km < 50).mean() >= 0.95
    out_of_area = fusion.recommend(abroad, near=(48.85, 2.35), at="2024-05-03 19:00")
    assert out_of_area.score.max() < 0.05


def recommend_with_live_users(fusion, city, user_numbers, time="2024-05-03T20:40+03:00"):
    """Return the score of an unvisited bar, and whether it is called busy, after those users checked in there."""
    history = city[city.user_id == "u1"]
    bar_id = fusion.recommend(history, 30, categories="Bar", new_only=True).poi_id.iat[-1]
    bar = city[city.poi_id == bar_id][:1]
    others = [bar.assign(user_id=f"other{number}", timestamp=time) for number in user_numbers]
    results = fusion.recommend(pd.concat([history, *others]), users="u1", at="2024-05-03 21:00", include=bar.poi_id)
    return results.score[0], "busy now" in results.reason[0]


def test_live_activity_raises_a_score(fusion, city):
    assert recommend_with_live_users(fusion, city, range(8))[0] > 2 * recommend_with_live_users(fusion, city, [])[0]


@pytest.mark.parametrize(("user_numbers", "is_busy"), [([], False), ([0, 1, 1], False), ([0, 1, 2], True)])
def test_busy_reason_needs_three_distinct_users(fusion, city, user_numbers, is_busy):
    assert recommend_with_live_users(fusion, city, user_numbers)[1] == is_busy


def test_checkins_after_the_request_time_are_not_live_activity(fusion, city):
    later = recommend_with_live_users(fusion, city, range(8), "2024-05-03T21:10+03:00")
    assert later == recommend_with_live_users(fusion, city, [])


def recommend_pop_up(model, city, user_count, category="Bar", name="Street Party"):
    """Return the result for a new place at which `user_count` other users have just checked in, if there is one."""
    history = city[city.user_id == "u1"]
    place = {"poi_id": "pop-up", "category": category, "name": name, "timestamp": "2024-05-03T20:40+03:00"}
    others = [history[-1:].assign(user_id=f"other{number}", **place) for number in range(user_count)]
    results = model.recommend(pd.concat([history, *others]), 1000, users="u1", at="2024-05-03 21:00", new_only=True)
    assert results.score.sum() < 1.0001
    return results[results.poi_id == "pop-up"]


def test_pop_up_is_ranked_with_its_live_description(fusion, city):
    (pop_up,) = recommend_pop_up(fusion, city, 6).itertuples()
    assert (pop_up.name, pop_up.category, pop_up.is_new, pop_up.distance_km) == ("Street Party", "Bar", True, 0)
    assert pop_up.rank <= 3
    assert "busy now" in pop_up.reason


@pytest.mark.parametrize("category", ["Bar", ""])
def test_pop_up_needs_five_users(fusion, city, category):
    assert [len(recommend_pop_up(fusion, city, user_count, category)) for user_count in (4, 5)] == [0, 1]


@pytest.mark.parametrize("labels", [{"category": "Home (private)"}, {"category": "Unseen Label"}, {"name": "Casa"}])
def test_pop_up_that_may_be_private_is_no_result(fusion, city, labels):
    assert recommend_pop_up(fusion, city, 9, **labels).empty


def test_pop_up_that_a_places_table_withholds_is_no_result(fusion, city):
    checkins = pd.concat([city, city[city.user_id == "u1"][:1].assign(poi_id="pop-up")])
    updated = fusion.update(checkins, pd.DataFrame({"poi_id": ["pop-up"], "public": [False]}))
    assert recommend_pop_up(updated, city, 9).empty
