"""What all routes share: authentication, strict input, limits, errors and their description in OpenAPI."""

import asyncio
import base64
import gzip

import pytest
from starlette.exceptions import HTTPException
from starlette.requests import Request

from poirec_tf.server import reply_schemas, uploads
from tests.server.support import API_KEY, REQUEST_TIME, make_checkin
from tests.support import run_cli

BASIC_LOGIN = {"Authorization": "Basic " + base64.b64encode(f"anyone:{API_KEY}".encode()).decode()}


def list_operations(client):
    """Return the method and an example path of every route."""
    operations = [("GET", "/openapi.json"), ("GET", "/v1/models/fusion")]
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        operations += [(method.upper(), path.format(user_id="u1", poi_id="p5")) for method in methods]
    return operations


def test_store_requires_a_key(monkeypatch, tmp_path):
    monkeypatch.setenv("POIREC_API_KEY", " ")
    assert "POIREC_API_KEY" in run_cli("serve", "--store", tmp_path / "app.db", status=2).stderr


@pytest.mark.parametrize("authorization", ["", "Bearer wrong", API_KEY, "Basic !", "Basic YTpi", b"Bearer \xe9"])
def test_every_route_but_health_requires_the_key(read_only_client, authorization):
    for method, path in [*list_operations(read_only_client), ("GET", "/nothing"), ("PATCH", "/api/checkins")]:
        response = read_only_client.request(method, path, headers={"Authorization": authorization})
        assert response.status_code == (200 if path == "/healthz" else 401), path


def test_basic_login_opens_no_api_route(read_only_client):
    for method, path in list_operations(read_only_client):
        response = read_only_client.request(method, path, headers=BASIC_LOGIN)
        assert response.status_code == (200 if path == "/healthz" else 401), path


def test_every_route_rejects_an_unknown_parameter(read_only_client):
    for method, path in list_operations(read_only_client):
        parameters = {"typo": 1}
        if (method, path) == ("DELETE", "/api/checkins"):
            parameters |= {"user_id": "u1", "poi_id": "p5", "timestamp": REQUEST_TIME}
        if path.endswith("/locate"):
            parameters["near"] = "-1.29,36.82"
        response = read_only_client.request(method, path, params=parameters)
        assert response.status_code == 400, path
        assert "parameter" in response.json()["error"], path


@pytest.mark.parametrize(("method", "path", "status"), [("GET", "/nothing", 404), ("GET", "/api/checkins", 405)])
def test_unknown_route_has_an_error_body(read_only_client, method, path, status):
    response = read_only_client.request(method, path)
    assert (response.status_code, list(response.json())) == (status, ["error"])


@pytest.mark.parametrize("body", [b"", b"{", b"{}", b"null", b"[1]", b"[" + b"{}," * 1000 + b"{}]"])
def test_malformed_body_is_400(read_only_client, body):
    response = read_only_client.post("/api/checkins", content=body)
    assert (response.status_code, list(response.json())) == (400, ["error"])


def test_too_many_checkins_is_400(read_only_client):
    assert read_only_client.post("/api/checkins", json=[make_checkin()] * 1001).status_code == 400


@pytest.mark.parametrize(("encode", "encoding"), [(bytes, "identity"), (gzip.compress, "gzip")])
def test_oversized_body_is_413(read_only_client, encode, encoding):
    body = encode(b"[]" + b" " * 2**21)
    response = read_only_client.post("/api/checkins", content=body, headers={"Content-Encoding": encoding})
    assert response.status_code == 413


def test_uploads_are_limited_in_time_and_total_memory(monkeypatch):
    async def send_body(byte_count, is_complete):
        messages = [{"type": "http.request", "body": b"x" * byte_count, "more_body": not is_complete}]

        async def receive():
            return messages.pop() if messages else await asyncio.sleep(99)

        try:
            async with reader.read_body(Request({"type": "http", "headers": []}, receive), 10**6):
                return 200
        except HTTPException as error:
            return error.status_code

    async def run_uploads():
        concurrent = await asyncio.gather(send_body(900_000, False), send_body(900_000, True), send_body(1000, True))
        return [*concurrent, await send_body(900_000, True)]

    monkeypatch.setattr(uploads, "UPLOAD_TIMEOUT_SECONDS", 0.3)
    monkeypatch.setattr(uploads, "MAX_BUFFERED_BYTES", 900_000)
    reader = uploads.BodyReader()
    assert asyncio.run(run_uploads()) == [408, 503, 200, 200]


def test_openapi_declares_the_key_and_the_error_body(read_only_client):
    document = read_only_client.get("/openapi.json").json()
    assert document["components"]["securitySchemes"]["apiKey"]["scheme"] == "bearer"
    for path, methods in document["paths"].items():
        for operation in methods.values():
            assert ("security" in operation) == (path != "/healthz")
            assert "422" not in operation["responses"]
            assert operation["responses"]["400"]["content"]["application/json"]["schema"]["$ref"].endswith("ErrorReply")


def test_openapi_lists_the_parameters_of_a_route(read_only_client):
    operation = read_only_client.get("/openapi.json").json()["paths"]["/api/users/{user_id}/next"]["get"]
    names = {parameter["name"] for parameter in operation["parameters"]}
    assert names == {"user_id", "k", "at", "near", "radius_km", "new_only", "categories", "include", "exclude"}


def test_replies_match_their_declared_schemas(client):
    paths = client.get("/openapi.json").json()["paths"]
    checkin = make_checkin("u1", timestamp=REQUEST_TIME)
    point = {"user_id": "u1", "timestamp": REQUEST_TIME, "latitude": -1.29, "longitude": 36.82}
    request_arguments = {
        ("post", "/api/checkins"): {"json": [checkin]},
        ("post", "/api/events"): {"json": [checkin | {"event": "click"}]},
        ("post", "/api/locations"): {"json": [point]},
        ("put", "/api/users/{user_id}"): {"json": {"interests": ["food"]}},
        ("get", "/api/users/{user_id}/locate"): {"params": {"near": "-1.29,36.82", "accuracy_m": 300}},
        ("delete", "/api/checkins"): {"params": checkin},
        ("put", "/api/places/{poi_id}"): {"json": {"price": "$$"}},
        ("get", "/api/users/{user_id}/plan"): {"params": {"at": REQUEST_TIME}},
    }
    del paths["/metrics"]
    for path, methods in paths.items():
        for method, operation in methods.items():
            arguments = request_arguments.get((method, path), {})
            response = client.request(method, path.format(user_id="u1", poi_id="p5"), **arguments)
            reference = operation["responses"]["200"]["content"]["application/json"]["schema"]["$ref"]
            getattr(reply_schemas, reference.rpartition("/")[2]).model_validate_json(response.content, strict=True)
