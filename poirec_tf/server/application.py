"""Builds the ASGI applications: TF Serving's API alone, or the app API around a store."""

import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from fastapi import FastAPI, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.routing import Route

from poirec_tf import __version__
from poirec_tf.errors import UnavailableError
from poirec_tf.server.console.people import PeoplePages
from poirec_tf.server.console.places import PlacePages
from poirec_tf.server.console.routes import Console
from poirec_tf.server.console.service import ServicePages
from poirec_tf.server.experiment import Experiment
from poirec_tf.server.export_updater import UpdateStatus
from poirec_tf.server.health import HealthMonitor
from poirec_tf.server.middleware import RequestMiddleware
from poirec_tf.server.model_provider import LocalModelProvider, ModelProvider
from poirec_tf.server.monitoring import Metrics
from poirec_tf.server.operations import AppOperations
from poirec_tf.server.periodic import PeriodicTask
from poirec_tf.server.responses import build_error_response
from poirec_tf.server.routes import add_app_routes
from poirec_tf.server.security import require_api_key
from poirec_tf.server.tf_serving_api import HTTP_METHODS, TFServingApi
from poirec_tf.server.update_scheduler import UpdateScheduler
from poirec_tf.server.uploads import BodyReader
from poirec_tf.storage.store import Store

MAINTENANCE_INTERVAL_SECONDS = 1.0
# Rebuilding a SQLite file blocks writers, so the next rebuild waits this multiple of its duration.
REBUILD_PAUSE_FACTOR = 20


def create_model_app(models: LocalModelProvider, model_name: str) -> Starlette:
    """Create an application that answers only TF Serving's REST API, without authentication."""
    api = TFServingApi(models, model_name, BodyReader())

    @asynccontextmanager
    async def run_background_tasks(_: Starlette) -> AsyncIterator[None]:
        with models.watch_versions():
            yield

    return Starlette(
        routes=[Route("/{path:path}", api.handle_request, methods=HTTP_METHODS, name="tf_serving")],
        middleware=[Middleware(RequestMiddleware)],
        exception_handlers={HTTPException: _handle_error},
        lifespan=run_background_tasks,
    )


def create_app(
    store: Store,
    models: ModelProvider,
    api_key: str,
    export_directory: Path,
    model_name: str,
    update_interval_seconds: float = 0,
    experiment: Experiment | None = None,
    tile_url: str | None = None,
    get_update_status: Callable[[], UpdateStatus] | None = None,
) -> FastAPI:
    """Create the app API and the console.

    Args:
      store: The caller closes it after the application has stopped.
      models: With a local provider, TF Serving's API is served too, under `model_name`.
      export_directory: The versions to update. It may still be empty.
      update_interval_seconds: The shortest pause between updates. 0 turns them off.
      tile_url: The URL template of street tiles for the console's maps.
      get_update_status: Given if another process runs the updates. This application then runs none.
    """
    scheduler = UpdateScheduler(store, export_directory, update_interval_seconds, experiment)
    runs_updates = update_interval_seconds > 0 and get_update_status is None
    get_update_status = get_update_status or scheduler.get_status
    health = HealthMonitor(
        [export_directory, store.get_directory() or export_directory],
        get_update_status,
    )
    metrics = _create_metrics(store, models, get_update_status)
    operations = AppOperations(store, models, health, experiment)

    @asynccontextmanager
    async def run_background_tasks(_: FastAPI) -> AsyncIterator[None]:
        with ExitStack() as stack:
            stack.enter_context(models.watch_versions())
            stack.enter_context(operations.run_background_tasks())
            stack.enter_context(PeriodicTask("health-log", health.log_problems, MAINTENANCE_INTERVAL_SECONDS))
            stack.enter_context(
                PeriodicTask("erase-rows", store.erase_deleted_rows, MAINTENANCE_INTERVAL_SECONDS, REBUILD_PAUSE_FACTOR)
            )
            if runs_updates:
                scheduler.start()
                stack.callback(scheduler.stop)
            yield

    app = FastAPI(
        title="poirec-tf",
        version=__version__,
        lifespan=run_background_tasks,
        openapi_url=None,  # FastAPI's own route would need no key.
        redirect_slashes=False,
        exception_handlers={HTTPException: _handle_app_error, RequestValidationError: _handle_error},
    )
    app.state.api_key = api_key
    app.state.body_reader = BodyReader()
    app.add_middleware(RequestMiddleware, on_response=metrics.record_response)
    if isinstance(models, LocalModelProvider):
        app.add_api_route(
            "/v1/{path:path}",
            TFServingApi(models, model_name, app.state.body_reader).handle_request,
            methods=HTTP_METHODS,
            name="tf_serving",
            dependencies=[Security(require_api_key)],
            include_in_schema=False,
        )
    add_app_routes(app.router, operations, metrics)
    service_pages = ServicePages(
        operations, store, metrics, export_directory, get_update_status, update_interval_seconds
    )
    Console(PeoplePages(operations, models), PlacePages(operations), service_pages, api_key, tile_url).add_routes(app)
    return app


def _create_metrics(store: Store, models: ModelProvider, get_update_status: Callable[[], UpdateStatus]) -> Metrics:
    metrics = Metrics(store.read_state)
    metrics.add_gauge(
        "poirec_model_age_seconds", "Time since the serving version was written.", lambda: _get_model_age(models)
    )
    metrics.add_gauge(
        "poirec_failed_updates", "Updates that were rejected or failed.", lambda: get_update_status().failure_count
    )
    return metrics


def _get_model_age(models: ModelProvider) -> float:
    """Return the serving version's age in seconds, or NaN if there is none or it does not record its time."""
    try:
        metadata = models.get_service().backend.metadata
    except UnavailableError:
        return math.nan
    return time.time() - metadata.written_at if metadata and metadata.written_at else math.nan


async def _handle_error(_: Request, error: Exception) -> Response:
    return build_error_response(error)


async def _handle_app_error(request: Request, error: HTTPException) -> Response:
    """Without the key, answer 401 in place of an error that was raised before the key was checked."""
    if error.status_code != 401 and request.scope["path"] != "/healthz":
        try:
            await require_api_key(request)
        except HTTPException as unauthorized:
            error = unauthorized
    return build_error_response(error)
