"""Updates, crashes, outages and the page, with real server processes."""

import itertools
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import pytest

from poirec_tf import Recommender, read_checkins
from poirec_tf.registry.versions import list_versions
from poirec_tf.server.model_provider import RemoteModelProvider
from poirec_tf.server.uploads import UPLOAD_TIMEOUT_SECONDS
from poirec_tf.storage.store import Store
from poirec_tf.testing.fixtures import START_TIMESTAMP, make_cyclic_checkins
from tests.postgres import find_free_port
from tests.server.support import (
    API_KEY,
    POSITION,
    get_poi_ids,
    make_checkin,
    open_app,
    post_checkins,
    run_app_process,
    wait_until,
)
from tests.support import run_server

pytestmark = pytest.mark.slow
EVENT_ROUTES = [
    ("/api/checkins", "visit"),
    *(("/api/events", event) for event in ("visit", "click", "save", "dislike", "rating")),
]
INSTANCE = {
    "user_id": "u1",
    "poi_ids": ["secret-place", "p9"],
    "times": [START_TIMESTAMP, START_TIMESTAMP + 60],
    "utc_offsets": [180, 180],
    "now": 0,
    "now_utc_offset": 0,
}


@contextmanager
def run_model_process(export_directory):
    """Yield a client of a `poirec serve` without a store, and its process."""
    with (
        run_server(export_directory) as (address, process),
        httpx.Client(base_url=address, timeout=60, trust_env=False) as client,
    ):
        yield client, process


def post_prediction(client, **changes):
    return client.post("/v1/models/fusion:predict", json={"instances": [INSTANCE | changes]})


def test_server_updates_itself_after_a_deletion(export_directory, city, postgres, tmp_path):
    directory = shutil.copytree(export_directory, tmp_path / "fusion")
    with Store(postgres) as store:
        store.ingest(read_checkins(city))
        store.put_place("zoo", {"category": "Zoo", **POSITION})
        store.delete_user("u1")
        with run_app_process(directory, postgres, "--update-every", 0.2) as (client, _):
            wait_until(lambda: get_poi_ids(client, "/api/users/u2/next", include="zoo") == ["zoo"])
            wait_until(lambda: list(list_versions(directory)) == [2])
            wait_until(lambda: store.compute_fingerprint() == store.read_state().released_mark)
            assert len(get_poi_ids(client, "/api/users/u2/suggestions", at="2024-05-04T14:00")) == 10


def test_no_acknowledged_event_is_lost_to_a_kill(database, tmp_path):
    def post_until_killed(address, headers):
        with suppress(httpx.TransportError), httpx.Client(base_url=address, headers=headers, trust_env=False) as sender:
            for timestamp in timestamps:
                path, event = EVENT_ROUTES[timestamp % len(EVENT_ROUTES)]
                fields = {"event": event, "rating": 4 if event == "rating" else None, **POSITION}
                sender.post(path, json=[make_checkin(timestamp=timestamp, **fields)]).raise_for_status()
                acknowledged.add((timestamp, event))

    timestamps = itertools.count(1_700_000_000)
    acknowledged = set()
    for minimum_count in (50, 100):
        with ThreadPoolExecutor(4) as pool, run_app_process(tmp_path / "no-model", database) as (client, _):
            senders = [pool.submit(post_until_killed, client.base_url, client.headers) for _ in range(4)]
            wait_until(lambda count=minimum_count: len(acknowledged) > count)
        assert [sender.result() for sender in senders] == [None] * 4
    with Store(database) as store:
        visits = {(row.unix_time, "visit") for row in store.read_history("new-user")}
        feedback = {(row.unix_time, row.event) for row in store.preferences.read_user_feedback("new-user")}
    assert acknowledged <= visits | feedback


def test_requests_get_503_while_the_database_is_down(postgres, postgres_server, models, export_directory):
    def get_statuses():
        return [client.get(path).status_code for path in ("/api/users/u1/suggestions", "/healthz")]

    with Store(postgres) as store, open_app(store, models, export_directory) as client:
        postgres_server.stop()
        try:
            assert get_statuses() == [503, 503]
        finally:
            postgres_server.start()
        wait_until(lambda: get_statuses() == [200, 200])


def test_requests_get_503_while_tf_serving_is_down(store, export_directory, fusion):
    def get_statuses():
        return [client.get(path).status_code for path in ("/api/users/u1/suggestions", "/healthz")]

    port = find_free_port()
    models = RemoteModelProvider(f"http://127.0.0.1:{port}", "fusion", export_directory)
    with open_app(store, models, export_directory) as client:
        assert get_statuses() == [503, 503]
        assert post_checkins(client, make_checkin(**POSITION))["stored"] == 1
        with run_server(export_directory, "--port", port):
            wait_until(lambda: get_statuses() == [200, 200])
            assert get_poi_ids(client, "/api/places/p5/similar") == fusion.similar("p5").poi_id.tolist()
        wait_until(lambda: get_statuses() == [503, 503])


def test_versions_swap_under_load_and_a_broken_one_is_skipped(export_directory, tmp_path):
    def has_state(version, state):
        statuses.extend(pool.map(lambda _: post_prediction(client).status_code, range(8)))
        reply = client.get("/v1/models/fusion").json()
        return (version, state) in [(status["version"], status["state"]) for status in reply["model_version_status"]]

    directory = shutil.copytree(export_directory, tmp_path / "fusion")
    statuses = []
    with run_model_process(directory) as (client, process), ThreadPoolExecutor(4) as pool:
        assert client.base_url.host == "127.0.0.1"
        shutil.copytree(directory / "1", tmp_path / "broken")
        (tmp_path / "broken/saved_model.pb").write_bytes(b"junk")
        (tmp_path / "broken").rename(directory / "2")
        wait_until(lambda: has_state("2", "END"))
        shutil.copytree(directory / "1", tmp_path / "valid").rename(directory / "3")
        wait_until(lambda: has_state("3", "AVAILABLE"), interval_seconds=1)
        assert post_prediction(client, times=[9, 1]).status_code == 400
    assert set(statuses) == {200}
    assert "secret-place" not in process.stderr.read() + process.stdout.read()


def test_replaced_version_is_loaded_again(export_directory, tmp_path):
    directory = shutil.copytree(export_directory, tmp_path / "fusion")
    Recommender.fit(make_cyclic_checkins(), "popular").save(tmp_path / "popular")
    with run_model_process(directory) as (client, _):
        shutil.rmtree(directory / "1")
        (tmp_path / "popular/1").rename(directory / "1")
        wait_until(lambda: post_prediction(client).json()["predictions"][0]["poi_ids"][0] == "hub", interval_seconds=1)


def test_stalled_upload_does_not_block_the_exit(tmp_path):
    with (
        run_app_process(tmp_path / "no-model", tmp_path / "app.db") as (client, process),
        socket.create_connection(("127.0.0.1", client.base_url.port)) as stalled,
    ):
        headers = f"Host: x\r\nAuthorization: Bearer {API_KEY}\r\nContent-Length: 99"
        stalled.sendall(f"POST /api/checkins HTTP/1.1\r\n{headers}\r\n\r\n[".encode())
        post_checkins(client, make_checkin(**POSITION))
        process.terminate()
        process.wait(UPLOAD_TIMEOUT_SECONDS - 10)
    assert "Traceback" not in process.stderr.read()
