"""Detects conditions that need an operator while the server still answers: a full disk, and failing updates."""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from poirec_tf.server.export_updater import UpdateStatus
from poirec_tf.storage.database import is_disk_full_error
from poirec_tf.utils.logging import log

MIN_FREE_BYTES = 2**24
# A write that failed for lack of space is reported for this long, or until a write succeeds.
WRITE_FAILURE_SECONDS = 300


class HealthMonitor:
    """Thread-safe. Its messages hold no path or id, since `/healthz` needs no key.

    Args:
      directories: Those that the server writes to. They need not exist yet.
      get_update_status: Returns the update scheduler's status without blocking.
    """

    def __init__(self, directories: Sequence[Path], get_update_status: Callable[[], UpdateStatus]) -> None:
        self._directories = directories
        self._get_update_status = get_update_status
        self._disk_full_until = 0.0
        self._logged_problems: list[str] = []

    @contextmanager
    def monitor_write(self) -> Iterator[None]:
        """Record whether the block's write to the store fails for lack of space, which may be on another machine."""
        try:
            yield
        except Exception as error:
            if is_disk_full_error(error):
                self._disk_full_until = time.monotonic() + WRITE_FAILURE_SECONDS
            raise
        self._disk_full_until = 0.0

    def list_problems(self) -> list[str]:
        """Return one sentence for each current problem."""
        problems = []
        update_status = self._get_update_status()
        if time.monotonic() < self._disk_full_until:
            problems.append("The store's disk is full, so check-ins cannot be stored.")
        if update_status.is_disk_full or any(map(_is_low_on_space, self._directories)):
            problems.append("The disk of the store or the export directory is full.")
        if update_status.consecutive_failures:
            problems.append(f"Updates are failing. Last error: {update_status.last_error}")
        return problems

    def log_problems(self) -> None:
        """Log the problems that are new since the last call, and the recovery from all of them."""
        problems = self.list_problems()
        for problem in problems:
            if problem not in self._logged_problems:
                log.error(problem)
        if self._logged_problems and not problems:
            log.info("The server is healthy again.")
        self._logged_problems = problems


def _is_low_on_space(directory: Path) -> bool:
    return directory.exists() and shutil.disk_usage(directory).free < MIN_FREE_BYTES
