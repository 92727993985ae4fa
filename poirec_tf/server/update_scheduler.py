"""Keeps the server's export, and those of an experiment's variants, up to date with the store."""

import threading
import time
from dataclasses import replace
from pathlib import Path

from poirec_tf.server.experiment import Experiment
from poirec_tf.server.export_updater import ExportUpdater, UpdateStatus
from poirec_tf.storage.store import Store

# The pause after a round of updates is at least this many times its duration.
PAUSE_FACTOR = 4


class UpdateScheduler:
    """Updates `export_dir`, then each variant's export, in the background and at most once in `interval_seconds`."""

    def __init__(
        self, store: Store, export_dir: Path, interval_seconds: float, experiment: Experiment | None = None
    ) -> None:
        self._interval_seconds = interval_seconds
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_update_loop, daemon=True)
        variants = experiment.variants if experiment else []
        variant_directories = {variant.export_dir.resolve() for variant in variants if variant.export_dir}
        self._updaters = [ExportUpdater(store, export_dir, self._stop_event, is_variant=False)]
        for directory in sorted(variant_directories - {export_dir.resolve()}):
            self._updaters.append(ExportUpdater(store, directory, self._stop_event, is_variant=True))

    def start(self) -> None:
        """Warn of exports that can't be updated, and start the background thread."""
        for updater in self._updaters:
            updater.find_updatable_version()
        self._thread.start()

    def stop(self) -> None:
        """Stop the background thread, and kill an update that is running."""
        self._stop_event.set()
        self._thread.join(5)

    def get_status(self) -> UpdateStatus:
        """Return the status of the first unhealthy export, with the `failure_count` of all. It never blocks."""
        statuses = [updater.status for updater in self._updaters]
        reported = next((status for status in statuses if not status.is_healthy), statuses[0])
        return replace(reported, failure_count=sum(status.failure_count for status in statuses))

    def update_if_due(self) -> None:
        """Update each export that is behind the store. A failure is logged and recorded, and not raised."""
        for updater in self._updaters:
            if not self._stop_event.is_set():
                updater.update_if_due()

    def _run_update_loop(self) -> None:
        pause_seconds = self._interval_seconds
        while not self._stop_event.wait(pause_seconds):
            start_time = time.monotonic()
            self.update_if_due()
            pause_seconds = max(self._interval_seconds, PAUSE_FACTOR * (time.monotonic() - start_time))
