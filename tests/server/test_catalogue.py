"""The searches of users and places, and audiences."""

import io

import pandas as pd
import pytest

from poirec_tf.cli.main import main
from poirec_tf.server import store_cache
from tests.server.support import POSITION, get_poi_ids, get_results, make_checkin, post_checkins


def get_audience(client, poi_id="p5", **parameters):
    return [row["user_id"] for row in get_results(client, f"/api/places/{poi_id}/audience", **parameters)]


def test_users_are_searched_and_paged(read_only_client, city):
    expected = city.user_id[city.user_id.str.contains("u1")].astype(str).value_counts().sort_index()
    results = get_results(read_only_client, "/api/users", text="U1", k=3, offset=2)
    assert {row["user_id"]: row["checkin_count"] for row in results} == expected[2:5].to_dict()
    assert get_results(read_only_client, "/api/users", text="%") == []


def test_places_are_filtered_by_text_and_box(empty_client):
    empty_client.put("/api/places/new", json={"name": "Café Zoë", "category": "Cafe", **POSITION})
    assert get_poi_ids(empty_client, "/api/places", text="ZOE cafe", bbox="36,-2,37,-1") == ["new"]
    assert get_poi_ids(empty_client, "/api/places", text="zoe", bbox="170,-2,36,-1") == []
    assert empty_client.get("/api/places", params={"bbox": "1,2,3"}).status_code == 400


def test_place_has_its_counts_and_visit_pattern(read_only_client, city):
    place = read_only_client.get("/api/places/p5").json()
    visits = city[city.poi_id == "p5"]
    assert place["visitor_count"] == visits.user_id.nunique()
    hours = visits.timestamp.map(lambda timestamp: pd.Timestamp(timestamp).hour)
    assert place["visits_by_hour"] == [(hours == hour).sum() for hour in range(24)]
    assert read_only_client.get("/api/places/unknown").status_code == 404


def test_private_place_shows_no_label_or_position(empty_client):
    post_checkins(empty_client, make_checkin(poi_id="flat", category="Home (private)", name="Ann's", **POSITION))
    place = empty_client.get("/api/places/flat").json()
    assert (place["name"], place["latitude"], place["private_reason"]) == ("", None, "a home")
    assert get_poi_ids(empty_client, "/api/places", text="ann") == []
    assert empty_client.get("/api/places/flat/audience").status_code == 404


def test_hidden_place_cannot_be_found_by_the_name_in_the_model(client):
    name = client.get("/api/places/p5").json()["name"]
    assert "p5" in get_poi_ids(client, "/api/places", text=name)
    client.put("/api/places/p5", json={"public": False})
    assert "p5" not in get_poi_ids(client, "/api/places", text=name)


def test_slow_cached_value_lags_behind_a_checkin_but_not_a_deletion(client, store, monkeypatch):
    monkeypatch.setattr(store_cache, "MAX_FRESH_COMPUTE_SECONDS", 0)
    monkeypatch.setattr(store_cache, "MAX_AGE_FACTOR", 1e9)
    cache = store_cache.StoreCache(store, store.summaries.read_checkin_counts)
    assert "kiosk" not in cache.get_value()
    post_checkins(client, make_checkin(poi_id="kiosk", **POSITION))
    assert "kiosk" not in cache.get_value()
    store.delete_user("u1")
    assert cache.get_value()["kiosk"] == 1


def test_audience_is_the_same_over_http_in_python_and_from_the_command(read_only_client, fusion, city, demo, capsys):
    expected = fusion.audience(city, "p5", k=20).user_id.tolist()
    assert len(expected) == 20
    assert get_audience(read_only_client, k=20) == expected
    main(["audience", "--export-dir", str(fusion.path), "--data", str(demo / "city.csv"), "--place", "p5", "--k=20"])
    assert pd.read_csv(io.StringIO(capsys.readouterr().out)).user_id.tolist() == expected


def test_audience_prefers_active_users(fusion, city):
    best_user_id = fusion.audience(city, "p5", k=1).user_id[0]
    visits = city[city.user_id == best_user_id]
    earlier_times = (pd.to_datetime(visits.timestamp) - pd.Timedelta(days=120)).astype(str)
    with_twin = pd.concat([city, visits.assign(user_id="inactive twin", timestamp=earlier_times)])
    scores = fusion.audience(with_twin, "p5", k=10_000).set_index("user_id").score
    assert scores["inactive twin"] < scores[best_user_id] / 5


def test_audience_leaves_out_those_who_disliked_the_place(client):
    first, *others = get_audience(client, k=5)
    client.post("/api/events", json=[make_checkin(first, "p5", event="dislike")])
    assert get_audience(client, k=4) == others


@pytest.mark.parametrize(
    ("attributes", "status"),
    [({}, 200), ({"category": "Church"}, 400), ({"kind": "health"}, 400), ({"public": False}, 404)],
)
def test_new_place_has_an_audience_unless_it_is_sensitive_or_private(client, attributes, status):
    client.put("/api/places/new", json={"category": "Cafe", **POSITION, **attributes})
    response = client.get("/api/places/new/audience", params={"k": 5})
    assert response.status_code == status
    assert len(response.json().get("results", [])) == (5 if status == 200 else 0)
