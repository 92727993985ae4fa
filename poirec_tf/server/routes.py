"""The app API's routes. A route's `name` is its Prometheus label, and its docstring its OpenAPI description."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Body, HTTPException, Path, Request, Response, Security
from prometheus_client import CONTENT_TYPE_LATEST

from poirec_tf.server import reply_schemas as replies
from poirec_tf.server import schemas
from poirec_tf.server.executors import BoundedExecutor
from poirec_tf.server.monitoring import Metrics
from poirec_tf.server.operations import AppOperations
from poirec_tf.server.responses import build_json_response
from poirec_tf.server.routing import StrictRoute, describe_query, parse_query
from poirec_tf.server.schema_constraints import NEW_ID_SCHEMA
from poirec_tf.server.security import require_api_key

# Most of these threads wait for the graph, which batches their calls.
LIST_THREAD_COUNT = 8
USER_PATH = "/api/users/{user_id:poirec_id}"
PLACE_PATH = "/api/places/{poi_id:poirec_id}"
_USER_SUBRESOURCES = ("checkins", "locate", "next", "plan", "suggestions")
PathId = Annotated[schemas.StoredId, Path(description="Percent-encoded.")]
NewPathId = Annotated[str, Path(description="Percent-encoded.", json_schema_extra=NEW_ID_SCHEMA)]
_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    400: {"model": replies.ErrorReply, "description": "A parameter or the body is invalid or unknown."},
    401: {"model": replies.ErrorReply, "description": "The key is missing or wrong."},
    503: {"model": replies.ErrorReply, "description": "The server is overloaded, or the store or model is down."},
    "default": {"model": replies.ErrorReply, "description": "Any other error."},
}
_AUTHENTICATED: dict[str, Any] = {"dependencies": [Security(require_api_key)], "responses": _ERROR_RESPONSES}
_METRICS_RESPONSES: dict[int | str, dict[str, Any]] = {200: {"content": {"text/plain": {"schema": {"type": "string"}}}}}


def add_list_routes(router: APIRouter, operations: AppOperations, slow_executor: BoundedExecutor) -> None:
    """Add the routes that return a ranked list."""
    executor = BoundedExecutor("lists", LIST_THREAD_COUNT)
    options: dict[str, Any] = _AUTHENTICATED | {"response_model": replies.ListReply}

    @router.get(
        f"{USER_PATH}/suggestions",
        name="suggestions",
        openapi_extra=describe_query(schemas.SuggestionsQuery),
        **options,
    )
    async def get_suggestions(user_id: PathId, request: Request) -> Response:
        """Places to show the user: open destinations, diversified."""
        query = parse_query(request, schemas.SuggestionsQuery)
        return await _run_operation(executor, operations.suggest_places, user_id, query)

    @router.get(f"{USER_PATH}/next", name="next_places", openapi_extra=describe_query(schemas.NextQuery), **options)
    async def get_next_places(user_id: PathId, request: Request) -> Response:
        """The user's most probable next places, of any kind."""
        query = parse_query(request, schemas.NextQuery)
        return await _run_operation(executor, operations.predict_next_places, user_id, query)

    @router.get(f"{USER_PATH}/plan", name="plan", openapi_extra=describe_query(schemas.PlanQuery), **options)
    async def get_plan(user_id: PathId, request: Request) -> Response:
        """An itinerary, of three hours unless `hours` or `stops` is given."""
        query = parse_query(request, schemas.PlanQuery)
        return await _run_operation(slow_executor, operations.plan_outing, user_id, query)

    @router.get(f"{USER_PATH}/locate", name="locate", openapi_extra=describe_query(schemas.LocateQuery), **options)
    async def locate_user(user_id: PathId, request: Request) -> Response:
        """The places that the user may be at. Each score is a probability, and the remainder is that of none."""
        query = parse_query(request, schemas.LocateQuery)
        return await _run_operation(executor, operations.locate_user, user_id, query)

    @router.get(f"{PLACE_PATH}/similar", name="similar", openapi_extra=describe_query(schemas.SimilarQuery), **options)
    async def get_similar_places(poi_id: PathId, request: Request) -> Response:
        """Places of a similar kind that share visitors with this one. 404 if it is unknown, private or closed."""
        query = parse_query(request, schemas.SimilarQuery)
        return await _run_operation(executor, operations.find_similar_places, poi_id, query)

    @router.get(
        f"{PLACE_PATH}/audience",
        name="audience",
        response_model=replies.AudienceReply,
        openapi_extra=describe_query(schemas.AudienceQuery),
        **_AUTHENTICATED,
    )
    async def get_audience(poi_id: PathId, request: Request) -> Response:
        """The place's likely visitors. 404 if it is unknown, private or closed, and 400 if it is sensitive."""
        query = parse_query(request, schemas.AudienceQuery)
        return await _run_operation(slow_executor, operations.find_audience, poi_id, query)


def add_store_routes(router: APIRouter, operations: AppOperations, slow_executor: BoundedExecutor) -> None:
    """Add the routes that write, list and delete check-ins and places."""
    executor = BoundedExecutor("writes", 4)
    # A deletion may wait for a long read, and must not occupy the threads of other writes meanwhile.
    deletion_executor = BoundedExecutor("deletions", 1)
    location_executor = BoundedExecutor("locations", 2)

    @router.post("/api/checkins", name="add_checkins", response_model=replies.StoredReply, **_AUTHENTICATED)
    async def add_checkins(
        checkins: Annotated[list[schemas.Checkin], Body(max_length=schemas.MAX_CHECKINS)],
    ) -> Response:
        """Store all of the check-ins or none. One user, place and second count once."""
        return await _run_operation(executor, operations.add_events, checkins)

    @router.post("/api/events", name="add_events", response_model=replies.StoredReply, **_AUTHENTICATED)
    async def add_events(events: Annotated[list[schemas.Event], Body(max_length=schemas.MAX_CHECKINS)]) -> Response:
        """Store all of the visits and feedback or none. One user, place, event and second count once."""
        return await _run_operation(executor, operations.add_events, events)

    @router.post("/api/locations", name="add_locations", response_model=replies.LocationsReply, **_AUTHENTICATED)
    async def add_locations(
        locations: Annotated[list[schemas.Location], Body(max_length=schemas.MAX_LOCATIONS)],
    ) -> Response:
        """Detect stays in the GPS points of up to 100 users, and store them as check-ins. It is safe to repeat.

        A point is dropped if it is over an hour older than one that an earlier request gave for its user.
        """
        return await _run_operation(location_executor, operations.add_locations, locations)

    @router.put(USER_PATH, name="put_user", response_model=replies.InterestsReply, **_AUTHENTICATED)
    async def put_user(user_id: NewPathId, update: schemas.UserUpdate, request: Request) -> Response:
        """Replace the user's interests."""
        _reject_subresource(_get_id_segments(request), _USER_SUBRESOURCES)
        return await _run_operation(executor, operations.put_user, user_id, update)

    @router.delete(
        "/api/checkins",
        name="delete_checkin",
        response_model=replies.DeletedReply,
        openapi_extra=describe_query(schemas.CheckinKey),
        **_AUTHENTICATED,
    )
    async def delete_checkin(request: Request) -> Response:
        """Delete one check-in. `deleted` is 0 if there is none."""
        key = parse_query(request, schemas.CheckinKey)
        return await _run_operation(deletion_executor, operations.delete_checkin, key)

    @router.get(f"{USER_PATH}/checkins", name="checkins", response_model=replies.CheckinsReply, **_AUTHENTICATED)
    async def get_checkins(user_id: PathId) -> Response:
        """All of the user's check-ins."""
        return await _run_operation(slow_executor, operations.list_checkins, user_id)

    @router.delete(USER_PATH, name="delete_user", response_model=replies.DeletedReply, **_AUTHENTICATED)
    async def delete_user(user_id: PathId, request: Request) -> Response:
        """Delete all of the user's data now, and the model versions that counted them at the next update."""
        segments = _get_id_segments(request)
        _reject_subresource(segments, _USER_SUBRESOURCES)
        if len(segments) > 1 and not await deletion_executor.run(operations.has_user, user_id):
            raise HTTPException(404, "There is no such route or user. Write a slash in an id as %2F.")
        return await _run_operation(deletion_executor, operations.delete_user, user_id)

    @router.put(PLACE_PATH, name="put_place", response_model=replies.PlaceReply, **_AUTHENTICATED)
    async def put_place(poi_id: PathId, update: schemas.PlaceUpdate, request: Request) -> Response:
        """Add or change a place. Closing or hiding it takes effect at once, and the rest at the next update."""
        _reject_subresource(_get_id_segments(request), ("audience", "similar"))
        return await _run_operation(executor, operations.put_place, poi_id, update)


def add_catalogue_routes(router: APIRouter, operations: AppOperations, slow_executor: BoundedExecutor) -> None:
    """Add the searches. Add them last, since `PLACE_PATH` also matches the paths below it."""
    catalogue = operations.catalogue
    executor = BoundedExecutor("places", 2)

    @router.get(
        "/api/users",
        name="search_users",
        response_model=replies.UsersReply,
        openapi_extra=describe_query(schemas.UserSearchQuery),
        **_AUTHENTICATED,
    )
    async def search_users(request: Request) -> Response:
        """The users whose id contains `text`, with their counts."""
        query = parse_query(request, schemas.UserSearchQuery)
        return await _run_operation(slow_executor, catalogue.search_users, query)

    @router.get(
        "/api/places",
        name="search_places",
        response_model=replies.PlacesReply,
        openapi_extra=describe_query(schemas.PlaceSearchQuery),
        **_AUTHENTICATED,
    )
    async def search_places(request: Request) -> Response:
        """The public places and those of the operator's table that match `text`, in any case and without accents."""
        query = parse_query(request, schemas.PlaceSearchQuery)
        return await _run_operation(slow_executor, catalogue.search_places, query)

    @router.get(PLACE_PATH, name="get_place", response_model=replies.PlaceDetailsReply, **_AUTHENTICATED)
    async def get_place(poi_id: PathId) -> Response:
        """One place, with its visit pattern. 404 if it is unknown."""
        return await _run_operation(executor, catalogue.get_place, poi_id)


def add_monitoring_routes(router: APIRouter, operations: AppOperations, metrics: Metrics) -> None:
    """Add `/healthz`, `/metrics` and `/openapi.json`. Each has its own threads, so that no other work delays it."""
    health_executor = BoundedExecutor("health", 2)
    metrics_executor = BoundedExecutor("metrics", 1)

    @router.get("/healthz", name="health", response_model=replies.HealthReply, responses=_ERROR_RESPONSES)
    async def get_health() -> Response:
        """503 unless the store and the model answer. A full disk or failing updates give the status `degraded`."""
        return await _run_operation(health_executor, operations.check_health)

    @router.get(
        "/metrics",
        name="prometheus",
        response_class=Response,  # Has no media type, so that the errors are described as JSON.
        responses=_METRICS_RESPONSES | _ERROR_RESPONSES,
        dependencies=[Security(require_api_key)],
    )
    async def get_metrics() -> Response:
        """Prometheus metrics."""
        return Response(await metrics_executor.run(metrics.render_text), media_type=CONTENT_TYPE_LATEST)

    @router.get("/openapi.json", name="openapi", include_in_schema=False, **_AUTHENTICATED)
    async def get_openapi(request: Request) -> Response:
        return build_json_response(request.app.openapi())


def add_app_routes(router: APIRouter, operations: AppOperations, metrics: Metrics) -> None:
    """Add every route of the app API to the application's router."""
    router.route_class = StrictRoute
    slow_executor = BoundedExecutor("slow", 2)
    add_list_routes(router, operations, slow_executor)
    add_store_routes(router, operations, slow_executor)
    add_catalogue_routes(router, operations, slow_executor)
    add_monitoring_routes(router, operations, metrics)


async def _run_operation(executor: BoundedExecutor, operation: Callable[..., object], *arguments: object) -> Response:
    return build_json_response(await executor.run(operation, *arguments))


def _get_id_segments(request: Request) -> list[str]:
    """Return the path's segments after `/api/COLLECTION/`, split before percent-decoding."""
    raw_path: bytes = request.scope["raw_path"]
    return raw_path.decode("latin-1").split("/")[3:]


def _reject_subresource(segments: list[str], read_only_names: tuple[str, ...]) -> None:
    """An id may contain slashes, so `ID/checkins` would otherwise be taken for another id."""
    if len(segments) > 1 and segments[-1] in read_only_names:
        raise HTTPException(
            405, f"`{segments[-1]}` supports only GET. Write a slash in an id as %2F.", {"Allow": "GET"}
        )
