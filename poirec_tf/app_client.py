"""A client of the app API of `poirec serve --store`. It imports neither TensorFlow nor pandas."""

import random
from collections.abc import Iterable, Mapping
from datetime import datetime
from time import sleep
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
from pydantic_core import to_json

from poirec_tf.errors import NotFoundError, PoirecError, UnavailableError
from poirec_tf.server import reply_schemas as replies

ReplyT = TypeVar("ReplyT", bound=replies.Reply)
Id = str | int
OptionValue = str | float | bool | datetime | Iterable[str | float] | None

FIRST_RETRY_DELAY_SECONDS = 0.5
MAX_RETRY_DELAY_SECONDS = 8.0
_RETRIED_STATUSES = (408, 429, 502, 503, 504)
# These options are one comma-separated value. Any other sequence is a repeated parameter.
_COORDINATE_OPTIONS = ("near", "bbox")
_ALLOW_LIST_OPTIONS = ("categories", "include", "kinds")


class AppClient:
    """One method for each route, over reused connections. It is thread-safe, and a context manager.

    `options` are the route's query parameters, such as `k=5` or `near=(40.73, -73.99)`. Every method raises
    `NotFoundError` for a 404, `UnavailableError` for a 5xx or no response, and `PoirecError` for another error.

    Args:
      url: The server's base URL.
      key: The server's POIREC_API_KEY.
      timeout: The connect, write and read timeout of each attempt, in seconds.
      retries: How often a request is repeated if the server is unreachable or overloaded. Writes are idempotent.
      transport: Replaces httpx's transport, such as for a proxy or a private CA. Proxy variables are ignored.
    """

    def __init__(
        self, url: str, key: str, timeout: float = 30.0, retries: int = 3, transport: httpx.BaseTransport | None = None
    ) -> None:
        if retries < 0:
            raise PoirecError(f"`retries` must be at least 0; got {retries}.")
        if not url.startswith(("http://", "https://")):
            raise PoirecError("`url` must start with http:// or https://.")
        headers = {b"Authorization": f"Bearer {key.strip()}".encode()}
        self._http = httpx.Client(base_url=url, headers=headers, timeout=timeout, transport=transport, trust_env=False)
        self._retries = retries

    def __enter__(self) -> "AppClient":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections."""
        self._http.close()

    def get_suggestions(self, user_id: Id, **options: OptionValue) -> replies.ListReply:
        """Return places to show the user."""
        return self._fetch_reply(replies.ListReply, "GET", f"/api/users/{_quote_id(user_id)}/suggestions", options)

    def get_next_places(self, user_id: Id, **options: OptionValue) -> replies.ListReply:
        """Return the user's most probable next places."""
        return self._fetch_reply(replies.ListReply, "GET", f"/api/users/{_quote_id(user_id)}/next", options)

    def get_plan(self, user_id: Id, **options: OptionValue) -> replies.ListReply:
        """Return an itinerary."""
        return self._fetch_reply(replies.ListReply, "GET", f"/api/users/{_quote_id(user_id)}/plan", options)

    def get_similar_places(self, poi_id: Id, **options: OptionValue) -> replies.ListReply:
        """Return places like this one."""
        return self._fetch_reply(replies.ListReply, "GET", f"/api/places/{_quote_id(poi_id)}/similar", options)

    def add_checkins(self, checkins: Iterable[Mapping[str, Any]]) -> replies.StoredReply:
        """Store all of up to 1,000 check-ins, or none. After a retry, stored rows may be counted as duplicates."""
        return self._fetch_reply(replies.StoredReply, "POST", "/api/checkins", body=list(checkins))

    def get_checkins(self, user_id: Id) -> replies.CheckinsReply:
        """Return the user's check-ins, oldest first."""
        return self._fetch_reply(replies.CheckinsReply, "GET", f"/api/users/{_quote_id(user_id)}/checkins")

    def delete_checkin(self, user_id: Id, poi_id: Id, timestamp: str | float | datetime) -> replies.DeletedReply:
        """Delete one check-in, if it exists."""
        options = {"user_id": user_id, "poi_id": poi_id, "timestamp": timestamp}
        return self._fetch_reply(replies.DeletedReply, "DELETE", "/api/checkins", options)

    def delete_user(self, user_id: Id) -> replies.DeletedReply:
        """Delete everything that is stored about the user."""
        return self._fetch_reply(replies.DeletedReply, "DELETE", f"/api/users/{_quote_id(user_id)}")

    def put_place(self, poi_id: Id, **attributes: str | float | bool | None) -> replies.PlaceReply:
        """Add a place or change its attributes. None clears one."""
        return self._fetch_reply(replies.PlaceReply, "PUT", f"/api/places/{_quote_id(poi_id)}", body=attributes)

    def add_events(self, events: Iterable[Mapping[str, Any]]) -> replies.StoredReply:
        """Store visits, clicks, saves, dislikes and ratings, as `add_checkins` does."""
        return self._fetch_reply(replies.StoredReply, "POST", "/api/events", body=list(events))

    def add_locations(self, locations: Iterable[Mapping[str, Any]]) -> replies.LocationsReply:
        """Send up to 10,000 GPS points of up to 100 users, whose stays become check-ins."""
        return self._fetch_reply(replies.LocationsReply, "POST", "/api/locations", body=list(locations))

    def put_user(self, user_id: Id, interests: list[str]) -> replies.InterestsReply:
        """Replace the user's interests, which are kinds or categories."""
        path = f"/api/users/{_quote_id(user_id)}"
        return self._fetch_reply(replies.InterestsReply, "PUT", path, body={"interests": interests})

    def search_users(self, **options: OptionValue) -> replies.UsersReply:
        """Return a page of the users whose id contains `text`."""
        return self._fetch_reply(replies.UsersReply, "GET", "/api/users", options)

    def search_places(self, **options: OptionValue) -> replies.PlacesReply:
        """Return a page of the places that match `text` and `bbox`."""
        return self._fetch_reply(replies.PlacesReply, "GET", "/api/places", options)

    def get_place(self, poi_id: Id) -> replies.PlaceDetailsReply:
        """Return a place with its visit pattern."""
        return self._fetch_reply(replies.PlaceDetailsReply, "GET", f"/api/places/{_quote_id(poi_id)}")

    def get_audience(self, poi_id: Id, **options: OptionValue) -> replies.AudienceReply:
        """Return the users most likely to visit the place."""
        return self._fetch_reply(replies.AudienceReply, "GET", f"/api/places/{_quote_id(poi_id)}/audience", options)

    def locate_user(self, user_id: Id, **options: OptionValue) -> replies.ListReply:
        """Return the places that the user may be at, given the reported position `near`."""
        return self._fetch_reply(replies.ListReply, "GET", f"/api/users/{_quote_id(user_id)}/locate", options)

    def get_health(self) -> replies.HealthReply:
        """Return the server's status and model version."""
        return self._fetch_reply(replies.HealthReply, "GET", "/healthz")

    def get_metrics(self) -> str:
        """Return the metrics in Prometheus's text format."""
        return self._send_with_retries(self._http.build_request("GET", "/metrics")).text

    def _fetch_reply(
        self,
        reply_type: type[ReplyT],
        method: str,
        path: str,
        options: Mapping[str, OptionValue] | None = None,
        body: object = None,
    ) -> ReplyT:
        request = self._http.build_request(
            method, path, params=_encode_options(options or {}), content=None if body is None else to_json(body)
        )
        # A later server may add fields.
        return reply_type.model_validate_json(self._send_with_retries(request).content, extra="ignore")

    def _send_with_retries(self, request: httpx.Request) -> httpx.Response:
        for attempt in range(self._retries + 1):
            if attempt:
                delay_seconds = min(FIRST_RETRY_DELAY_SECONDS * 2 ** (attempt - 1), MAX_RETRY_DELAY_SECONDS)
                sleep(delay_seconds * random.uniform(1, 1.5))
            try:
                response = self._http.send(request)
            except httpx.TransportError as transport_error:
                error: PoirecError = UnavailableError(f"The server did not respond: {type(transport_error).__name__}.")
                continue
            if response.is_success:
                return response
            error = _convert_error_response(response)
            if response.status_code not in _RETRIED_STATUSES:
                break
        raise error


def _quote_id(identifier: Id) -> str:
    """Percent-encode an id, including its dots, since the path segments "." and ".." would be normalized away."""
    if identifier == "":
        raise PoirecError("A user or place id must not be empty.")
    return quote(str(identifier), safe="").replace(".", "%2E")


def _encode_options(options: Mapping[str, OptionValue]) -> dict[str, Any]:
    parameters: dict[str, Any] = {}
    for name, value in options.items():
        if isinstance(value, datetime):
            parameters[name] = value.isoformat()
        elif isinstance(value, Iterable) and not isinstance(value, str):
            items = list(map(str, value))
            if not items and name in _ALLOW_LIST_OPTIONS:
                items = [""]  # An omitted allow-list would allow every place.
            parameters[name] = ",".join(items) if name in _COORDINATE_OPTIONS else items
        elif value is not None:
            parameters[name] = value
    return parameters


def _convert_error_response(response: httpx.Response) -> PoirecError:
    try:
        detail = response.json()["error"]
    except (ValueError, KeyError, TypeError):  # A proxy's error page.
        detail = response.reason_phrase
    message = f"The server answered {response.status_code}: {detail}"
    if response.status_code == httpx.codes.NOT_FOUND:
        return NotFoundError(message)
    return UnavailableError(message) if response.is_server_error else PoirecError(message)
