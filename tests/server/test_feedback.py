"""Feedback, interests, boosts and fatigue shape suggestions, the same way in every interface."""

import time
from types import SimpleNamespace

import pandas as pd
import pytest

from poirec_tf import PoirecError, read_checkins
from poirec_tf.data.arrays import HOUR
from poirec_tf.reranking.interests import compute_interest_weights, parse_interest
from poirec_tf.storage.impressions import Impression
from tests.server.support import POSITION, REQUEST_TIME, get_poi_ids, get_results, make_checkin

PATH = "/api/users/u1/suggestions"


def get_suggestions(client, path=PATH, **parameters):
    return pd.DataFrame(get_results(client, path, **({"at": REQUEST_TIME} | parameters)))


def post_feedback(client, poi_id, event, **fields):
    response = client.post("/api/events", json=[make_checkin("u1", poi_id, event=event, **fields)])
    assert response.status_code == 200, response.text


@pytest.mark.parametrize("feedback", [{"event": "dislike"}, {"event": "rating", "rating": 2}])
def test_disliked_place_leaves_suggestions_and_plans_but_not_predictions(client, feedback):
    predictions = get_results(client, "/api/users/u1/next", at=REQUEST_TIME, k=100)
    for path in (PATH, "/api/users/u1/plan"):
        poi_id = get_poi_ids(client, path, at=REQUEST_TIME)[0]
        post_feedback(client, poi_id, **feedback)
        assert poi_id not in get_poi_ids(client, path, at=REQUEST_TIME)
    assert get_results(client, "/api/users/u1/next", at=REQUEST_TIME, k=100) == predictions


def test_disliked_place_is_named_in_no_reason(client):
    def get_named_ids():
        return {facts.get("own_poi_id") for facts in get_suggestions(client, k=50).reason_facts} - {None}

    poi_id = min(get_named_ids())
    post_feedback(client, poi_id, "dislike")
    assert poi_id not in get_named_ids()


@pytest.mark.parametrize(("event", "expected_sign"), [("dislike", -1), ("save", 1), ("click", 1)])
def test_feedback_changes_the_scores_of_similar_places(client, event, expected_sign):
    before = get_suggestions(client, k=100, new_only=True).set_index("poi_id")
    poi_id, similar_id = before[before.category == before.category.iloc[0]].index[:2]
    post_feedback(client, poi_id, event)
    after = get_suggestions(client, k=100, new_only=True).set_index("poi_id")
    assert (after.score[similar_id] / before.score[similar_id] - 1) * expected_sign > 0.2


def test_saved_place_returns_when_it_is_near_and_open(client):
    ranked = get_suggestions(client, k=100)
    poi_id = ranked[ranked.is_new & (ranked.distance_km < 3)].poi_id.iloc[-1]
    assert poi_id not in ranked.poi_id[:10].tolist()
    post_feedback(client, poi_id, "dislike", timestamp=time.time() - 60)
    post_feedback(client, poi_id, "save")
    assert get_suggestions(client).set_index("poi_id").reason_code[poi_id] == "saved"
    assert poi_id not in get_poi_ids(client, PATH, at=REQUEST_TIME, near="-4.05,39.66")


def test_event_log_python_argument_and_api_agree(client, store, fusion, city):
    first, second = get_poi_ids(client, PATH, at=REQUEST_TIME, k=2)
    events = [
        {"user_id": "u1", "poi_id": first, "timestamp": "2024-04-01T10:00:00+03:00", "event": "dislike"},
        {"user_id": "u1", "poi_id": second, "timestamp": "2024-04-01T11:00:00+03:00", "event": "rating", "rating": 1},
    ]
    visits = city.assign(event="visit", timestamp=city.timestamp.astype(str))
    event_log = read_checkins(pd.concat([visits, pd.DataFrame(events)], ignore_index=True))
    expected = fusion.suggest(city, users="u1", at=REQUEST_TIME, feedback=events).poi_id.tolist()
    assert not {first, second} & set(expected)
    assert fusion.suggest(event_log, users="u1", at=REQUEST_TIME).poi_id.tolist() == expected
    assert store.ingest(event_log).feedback_count == 2
    assert get_poi_ids(client, PATH, at=REQUEST_TIME) == expected
    assert client.post("/api/events", json=events).json() == {"stored": 0, "duplicates": 2}


def test_interests_shape_a_new_user_more_than_an_established_one(client):
    def measure_gain(user_id):
        arguments = {"path": f"/api/users/{user_id}/suggestions", "kinds": "food"}
        before = get_suggestions(client, **arguments).score.max()
        assert client.put(f"/api/users/{user_id}", json={"interests": ["food"]}).status_code == 200
        return get_suggestions(client, **arguments).score.max() / before

    assert measure_gain("newcomer") > 1.5
    assert measure_gain("u1") < 1.1


def test_rare_interest_weighs_more_than_a_common_one():
    scores = {"Bar": 0.5, "Sushi Restaurant": 0.01, "Bookstore": 0.001, "Park": 0.489}
    candidates = [SimpleNamespace(category=name, subkind="unknown", score=score) for name, score in scores.items()]
    interests = [parse_interest(text) for text in ("bars", "sushi", "Bookstore")]
    assert compute_interest_weights(candidates, interests, visit_count=0) == pytest.approx([2.2, 4, 5, 1])
    assert compute_interest_weights(candidates, interests, visit_count=10) == pytest.approx([1.6, 2.5, 3, 1])


def test_unknown_interest_is_rejected(read_only_client, fusion):
    assert "fod" in read_only_client.put("/api/users/u1", json={"interests": ["fod"]}).json()["error"]
    with pytest.raises(PoirecError, match="fod"):
        fusion.suggest(interests="fod")


def test_boosts_fill_at_most_a_fifth_of_a_list_and_obey_its_filters(client):
    boosted_ids = get_suggestions(client, k=60).query("kind == 'food'").poi_id[-6:].tolist()
    for poi_id in boosted_ids:
        client.put(f"/api/places/{poi_id}", json={"boost": 1e6})
    results = get_suggestions(client, k=20)
    assert results[results.is_promoted]["rank"].tolist() == [1, 10, 15, 20]
    assert set(results[results.is_promoted].poi_id) <= set(boosted_ids)
    assert results.poi_id.is_unique
    assert get_poi_ids(client, PATH, at=REQUEST_TIME, k=7, offset=5) == results.poi_id[5:12].tolist()
    assert not get_suggestions(client, kinds="outdoors").is_promoted.any()
    post_feedback(client, results.poi_id[0], "dislike")
    assert results.poi_id[0] not in get_poi_ids(client, PATH, at=REQUEST_TIME)


def test_ignored_place_gives_way(client, store, fusion, city):
    poi_id = fusion.suggest(city, users="u1", at=REQUEST_TIME).poi_id[0]
    times = [int(time.time()) - hours * HOUR for hours in range(1, 21)]
    store.impressions.add_impressions([Impression(str(at), "u1", "suggestions", at, at, [poi_id]) for at in times])
    assert poi_id not in get_poi_ids(client, PATH, at=REQUEST_TIME)
    post_feedback(client, poi_id, "click")
    assert poi_id in get_poi_ids(client, PATH, at=REQUEST_TIME)


@pytest.mark.parametrize(
    "fields", [{"event": "like"}, {"event": "rating"}, {"event": "rating", "rating": 6}, {"event": "save", "rating": 5}]
)
def test_invalid_event_stores_none_of_the_request(empty_client, fields):
    valid = make_checkin(event="visit", **POSITION)
    assert "Row 1" in empty_client.post("/api/events", json=[valid, make_checkin(**fields)]).json()["error"]
    assert empty_client.post("/api/events", json=[valid]).json()["stored"] == 1
