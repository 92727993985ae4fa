"""`AppClient` against the application in process, and against failing transports."""

import time
from datetime import datetime, timezone

import httpx
import pytest

from poirec_tf import AppClient, PoirecError
from poirec_tf.errors import NotFoundError, UnavailableError
from tests.server.support import API_KEY, POSITION, REQUEST_TIME, get_poi_ids, make_checkin

URL = "http://testserver"


@pytest.fixture
def app_client(client):
    def forward_request(request):
        response = client.request(
            request.method, str(request.url), headers=dict(request.headers), content=request.content
        )
        return httpx.Response(response.status_code, content=response.content)

    with AppClient(URL, API_KEY, transport=httpx.MockTransport(forward_request)) as app_client:
        yield app_client


@pytest.fixture
def delays(monkeypatch):
    delays = []
    monkeypatch.setattr("poirec_tf.app_client.sleep", delays.append)
    return delays


def create_scripted_client(*outcomes):
    """Return a client whose attempts get these responses or raise these errors."""
    remaining = list(outcomes)

    def handle_request(_):
        outcome = remaining.pop(0)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    return AppClient(URL, API_KEY, retries=2, transport=httpx.MockTransport(handle_request))


def test_options_reach_the_server(app_client, client):
    at = datetime.fromisoformat(REQUEST_TIME)
    reply = app_client.get_suggestions("u1", k=3, at=at, near=(-1.29, 36.82), kinds=["food", "shop"], new_only=True)
    options = {"k": 3, "at": REQUEST_TIME, "near": "-1.29,36.82", "kinds": ["food", "shop"], "new_only": "true"}
    assert len(reply.results) == 3
    assert [place.poi_id for place in reply.results] == get_poi_ids(client, "/api/users/u1/suggestions", **options)


def test_empty_allow_list_allows_nothing(app_client):
    assert app_client.get_next_places("u1", include=[]).results == []


@pytest.mark.parametrize("user_id", ["a/checkins", "..", "é ?#", 7])
def test_checkin_round_trips_under_any_id(app_client, user_id):
    timestamp = datetime.fromtimestamp(int(time.time()) - 5, timezone.utc)
    assert app_client.add_checkins([make_checkin(user_id, timestamp=timestamp)]).stored == 1
    assert [checkin.user_id for checkin in app_client.get_checkins(user_id).results] == [str(user_id)]
    assert app_client.delete_checkin(user_id, "p5", timestamp).deleted == 1


def test_other_methods_reach_their_routes(app_client):
    assert app_client.get_plan("u1", at=REQUEST_TIME).results[0].arrive.year == 2024
    assert app_client.get_similar_places("p5").model_version == 1
    assert app_client.add_events([make_checkin(event="save")]).stored == 1
    point = {"user_id": "u1", "timestamp": datetime.now(timezone.utc), **POSITION}
    assert app_client.add_locations([point]).accepted == 1
    assert app_client.put_user("u1", ["food"]).interests == ["food"]
    assert app_client.put_place("p5", rating=4.5).rating == 4.5
    assert app_client.get_place("p5").rating == 4.5
    assert app_client.search_places(text="p5").results[0].poi_id == "p5"
    assert len(app_client.get_audience("p5", k=2).results) == 2
    assert app_client.search_users(text="u199").results[0].checkin_count == app_client.delete_user("u199").deleted
    assert app_client.get_health().status == "ok"
    assert "poirec_requests_total" in app_client.get_metrics()


def test_errors_carry_the_servers_message(app_client):
    with pytest.raises(NotFoundError):
        app_client.get_place("no-such-place")
    with pytest.raises(PoirecError, match="400: `k`"):
        app_client.get_suggestions("u1", k=0)


def test_outage_is_retried_with_growing_delays(delays):
    success = httpx.Response(200, json={"deleted": 1, "added_later": True})
    assert create_scripted_client(httpx.ConnectError(""), httpx.Response(503), success).delete_user(1).deleted == 1
    assert len(delays) == 2
    assert delays[0] < delays[1]


def test_exhausted_retries_raise_unavailable(delays):
    with pytest.raises(UnavailableError, match="502: Bad Gateway"):
        create_scripted_client(*[httpx.Response(502, text="<html>")] * 3).get_health()


def test_rejected_request_is_not_retried(delays):
    with pytest.raises(PoirecError, match="401"):
        create_scripted_client(httpx.Response(401, json={"error": "Give the key"})).get_health()
    assert not delays


def test_user_is_located(app_client):
    assert app_client.locate_user("u1", near=(-1.29, 36.82), accuracy_m=500, k=2).results[1].rank == 2
