"""Clients of the app API, in process or over a socket."""

import time
from contextlib import contextmanager
from urllib.parse import quote

import httpx
from starlette.testclient import TestClient

from poirec_tf.server.application import create_app
from tests.support import run_server

API_KEY = "a-key-for-the-tests"
AUTHORIZATION = {"Authorization": f"Bearer {API_KEY}"}
# A time and a position in the simulated city.
REQUEST_TIME = "2024-04-20T14:00"
POSITION = {"latitude": -1.29, "longitude": 36.82}


@contextmanager
def open_app(store, models, export_directory, update_interval_seconds=0):
    """Yield a client of an application that runs in this process."""
    app = create_app(store, models, API_KEY, export_directory, "fusion", update_interval_seconds)
    with TestClient(app, headers=AUTHORIZATION) as client:
        yield client


@contextmanager
def run_app_process(export_directory, store_url, *flags):
    """Yield a client of a `poirec serve --store`, and its process."""
    flags = ("--store", store_url, "--update-every", 0, *flags)
    with (
        run_server(export_directory, *flags, env={"POIREC_API_KEY": API_KEY}) as (address, process),
        httpx.Client(base_url=address, headers=AUTHORIZATION, timeout=60, trust_env=False) as client,
    ):
        yield client, process


def get_results(client, path, **parameters):
    """Return the `results` of a GET that must succeed."""
    response = client.get(path, params=parameters)
    assert response.status_code == 200, response.text
    return response.json()["results"]


def get_poi_ids(client, path, **parameters):
    """Return the `poi_id` of each result."""
    return [result["poi_id"] for result in get_results(client, path, **parameters)]


def get_checkins(client, user_id):
    """Return a user's stored check-ins."""
    return get_results(client, f"/api/users/{quote(user_id, safe='')}/checkins")


def make_checkin(user_id="new-user", poi_id="p5", **fields):
    """Return a check-in of a moment ago, by default at a public place."""
    return {"user_id": user_id, "poi_id": poi_id, "timestamp": time.time() - 5, **fields}


def post_checkins(client, *checkins):
    """Post check-ins that must be accepted, and return the reply."""
    response = client.post("/api/checkins", json=checkins)
    assert response.status_code == 200, response.text
    return response.json()


def wait_until(predicate, timeout_seconds=180, interval_seconds=0.05):
    """Poll until `predicate()` is true."""
    deadline = time.monotonic() + timeout_seconds
    while not predicate():
        assert time.monotonic() < deadline, f"The condition was not met within {timeout_seconds} seconds"
        time.sleep(interval_seconds)
