"""Starts `poirec serve` in this process or in several workers."""

import os
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter
from starlette.types import ASGIApp

from poirec_tf.errors import PoirecError
from poirec_tf.server.application import create_app, create_model_app
from poirec_tf.server.experiment import Experiment
from poirec_tf.server.export_updater import UpdateStatus
from poirec_tf.server.listener import open_listener, run_server
from poirec_tf.server.logs import configure_logging
from poirec_tf.server.model_provider import LocalModelProvider, ModelProvider, RemoteModelProvider
from poirec_tf.server.periodic import PeriodicTask
from poirec_tf.server.update_scheduler import UpdateScheduler
from poirec_tf.server.workers import supervise_workers
from poirec_tf.storage.store import Store
from poirec_tf.utils.files import write_text
from poirec_tf.utils.logging import log

STATUS_INTERVAL_SECONDS = 1.0
_UPDATE_STATUS = TypeAdapter(UpdateStatus)


@dataclass(frozen=True)
class ServerSettings:
    """The validated flags of `poirec serve`. Without `store_url`, only TF Serving's API is served."""

    export_directory: Path
    model_name: str
    host: str
    port: int
    log_level: str
    worker_count: int
    update_interval_seconds: float
    store_url: str | None = field(repr=False)
    api_key: str = field(repr=False)
    tf_serving_url: str | None
    tile_url: str | None
    experiment: Experiment | None

    @property
    def entry_path(self) -> str:
        """The path of the URL that is logged at the start."""
        return "/" if self.store_url else f"/v1/models/{self.model_name}"


def launch_server(settings: ServerSettings, on_listening: Callable[[str], None]) -> None:
    """Serve until SIGTERM or SIGINT. `on_listening` is called with the server's URL once the port is open."""
    configure_logging(settings.log_level)
    with ExitStack() as stack:
        if settings.worker_count == 1:
            app = stack.enter_context(_open_app(settings))
            serve: Callable[[socket.socket], None] = partial(run_server, app)
        else:
            status_path = stack.enter_context(_open_shared_state(settings))
            serve = partial(_run_workers, settings, status_path)
        listener, base_url = open_listener(settings.host, settings.port)
        log.info(f"Listening on {base_url}{settings.entry_path}")
        on_listening(base_url)
        serve(listener)


@contextmanager
def _open_app(
    settings: ServerSettings, get_update_status: Callable[[], UpdateStatus] | None = None
) -> Iterator[ASGIApp]:
    if not settings.store_url:
        yield create_model_app(LocalModelProvider(settings.export_directory), settings.model_name)
        return
    with Store(settings.store_url) as store:
        models: ModelProvider
        if settings.tf_serving_url:
            models = RemoteModelProvider(settings.tf_serving_url, settings.model_name, settings.export_directory)
        else:
            models = LocalModelProvider(settings.export_directory, wait_for_model=True)
        yield create_app(
            store,
            models,
            settings.api_key,
            settings.export_directory,
            settings.model_name,
            settings.update_interval_seconds,
            experiment=settings.experiment,
            tile_url=settings.tile_url,
            get_update_status=get_update_status,
        )


@contextmanager
def _open_shared_state(settings: ServerSettings) -> Iterator[Path]:
    """Create the directory of the workers' metrics, run the one updater, and yield the path of its status file."""
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="poirec-"))
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = directory  # Each worker's prometheus_client reads it at import.
        status_path = Path(directory) / "update-status.json"
        if settings.store_url:
            store = stack.enter_context(Store(settings.store_url))
            scheduler = UpdateScheduler(
                store, settings.export_directory, settings.update_interval_seconds, settings.experiment
            )

            def write_status() -> None:
                write_text(status_path, _UPDATE_STATUS.dump_json(scheduler.get_status()).decode())

            write_status()
            if settings.update_interval_seconds > 0:
                scheduler.start()
                stack.callback(scheduler.stop)
                stack.enter_context(PeriodicTask("update-status", write_status, STATUS_INTERVAL_SECONDS))
        yield status_path


def _run_workers(settings: ServerSettings, status_path: Path, listener: socket.socket) -> None:
    supervise_workers(partial(_run_worker, settings, status_path, listener), settings.worker_count)


def _run_worker(settings: ServerSettings, status_path: Path, listener: socket.socket) -> None:
    configure_logging(settings.log_level)
    try:
        with _open_app(settings, lambda: _UPDATE_STATUS.validate_json(status_path.read_bytes())) as app:
            run_server(app, listener)
    except PoirecError as error:
        log.error(str(error))
        sys.exit(1)
    except KeyboardInterrupt:  # Ctrl-C reaches every process of the group, and the supervisor handles it.
        pass
