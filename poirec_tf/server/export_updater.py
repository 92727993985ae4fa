"""Runs `poirec update` on one export in a subprocess if the store has changed, and records the outcome."""

import errno
import os
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from poirec_tf.errors import DAMAGED_VERSION_PREFIX, RELEASE_REFUSED_PREFIX
from poirec_tf.registry.metadata import has_parts
from poirec_tf.registry.retention import find_newest_readable_version, prune_versions, read_store_deleted_rows
from poirec_tf.registry.versions import is_version_directory, list_versions
from poirec_tf.storage.store import Store
from poirec_tf.utils.logging import log

LEASE_SECONDS = 30
RETAINED_VERSION_COUNT = 10
USER_ERROR_STATUS = 2

# The values of `UpdateStatus.last_error`. They hold no path, id or position.
RELEASE_REFUSED = "the release guard refused the update"
DISK_FULL = "the disk is full"
ALL_VERSIONS_DAMAGED = "every version is damaged"
DELETION_NEEDS_TRAINING = "a model that can't be updated predates a deletion"
UPDATE_FAILED = "the update failed"
SCHEDULING_FAILED = "the store or the export directory is unavailable"

# The store's URL is passed in the environment, since any local user can read a command line.
_UPDATE_SCRIPT = """
import os, sys
import poirec_tf.cli.main
if hasattr(os, "nice"):
    os.nice(10)
poirec_tf.cli.main.main(["update", "--export-dir", sys.argv[1], "--data", os.environ["POIREC_STORE"]])
"""


@dataclass(frozen=True)
class UpdateStatus:
    """The health of a server's updates.

    Attributes:
      failure_count: The number of failed or refused updates since the server started.
      consecutive_failures: The number since the export was last up to date.
      last_error: The cause of the last of those, as a fixed phrase. None if there are none.
      is_disk_full: Whether the export directory's disk lacks the space for another version.
      last_detail: The message that was logged with `last_error`. It may hold a path.
    """

    failure_count: int = 0
    consecutive_failures: int = 0
    last_error: str | None = None
    is_disk_full: bool = False
    last_detail: str | None = field(default=None, compare=False)

    @property
    def is_healthy(self) -> bool:
        """Whether new check-ins and deletions are reaching the model."""
        return not self.consecutive_failures and not self.is_disk_full


class ExportUpdater:
    """Updates the export in `export_dir` from `store`.

    Args:
      stop_event: Setting it kills an update that is running.
      is_variant: Whether the export is an experiment variant's. The store records the last release only of the
        server's own export, so a variant's is updated once after each start.

    Attributes:
      status: The latest status. Any thread may read it.
    """

    def __init__(self, store: Store, export_dir: Path, stop_event: threading.Event, is_variant: bool) -> None:
        self.status = UpdateStatus()
        self._store = store
        self._export_dir = export_dir
        self._stop_event = stop_event
        self._is_variant = is_variant
        self._released_fingerprint: int | None = None
        # The store's fingerprint and the newest version after a refusal. The same pair would be refused again.
        self._refused_inputs: tuple[int, Path | None] | None = None
        self._has_warned_not_updatable = False

    def update_if_due(self) -> None:
        """Run one update if the export is behind the store. A failure is logged and recorded, and not raised."""
        try:
            version = self.find_updatable_version()
            if version is None:
                self._check_pending_deletions()
                return
            self._check_disk_space(version)
            if not self._is_behind_store():
                self._record_success()
            elif self._read_update_inputs() != self._refused_inputs:
                self._update_under_lease()
        except Exception as error:  # A database's message might quote a row, so only its type is logged.
            cause = DISK_FULL if _is_disk_full_message(str(error)) else SCHEDULING_FAILED
            self._record_failure(cause, f"{type(error).__name__}.")

    def find_updatable_version(self) -> Path | None:
        """Return the version that an update would start from. If there is none, log the cause."""
        version = find_newest_readable_version(self._export_dir)
        if version and has_parts(version):
            self._has_warned_not_updatable = False
            return version
        if version is None and list_versions(self._export_dir):
            self._record_failure(ALL_VERSIONS_DAMAGED, "Make a new one with `poirec train`.")
        elif not self._has_warned_not_updatable:
            self._has_warned_not_updatable = True
            log.warning(f"{self._export_dir} has no export that can be updated. New places and deletions need `train`.")
        return None

    def _check_pending_deletions(self) -> None:
        """Report an export that can't be updated for as long as it predates a deletion."""
        is_single_version = is_version_directory(self._export_dir)
        version = self._export_dir if is_single_version else find_newest_readable_version(self._export_dir)
        if version is None:
            return
        if read_store_deleted_rows(version) >= self._store.read_state().deleted_rows:
            self._record_success()
        elif self.status.last_error != DELETION_NEEDS_TRAINING:
            self._record_failure(DELETION_NEEDS_TRAINING, "Run `poirec train` on the store to replace it.")

    def _check_disk_space(self, version: Path) -> None:
        required_bytes = sum(path.stat().st_size for path in version.rglob("*"))
        free_bytes = shutil.disk_usage(self._export_dir).free
        is_disk_full = free_bytes < required_bytes
        if is_disk_full and not self.status.is_disk_full:
            log.warning(f"The disk is full: {free_bytes:,} bytes are free, and a version needs {required_bytes:,}.")
        self.status = replace(self.status, is_disk_full=is_disk_full)

    def _read_update_inputs(self) -> tuple[int, Path | None]:
        return self._store.compute_fingerprint(), find_newest_readable_version(self._export_dir)

    def _is_behind_store(self) -> bool:
        fingerprint, version = self._read_update_inputs()
        state = self._store.read_state()
        # A training that began before a deletion may have been released after the update that applied it.
        has_deleted_rows = version is not None and read_store_deleted_rows(version) < state.deleted_rows
        released_fingerprint = self._released_fingerprint if self._is_variant else state.released_mark
        return has_deleted_rows or fingerprint != released_fingerprint

    def _update_under_lease(self) -> None:
        lease = self._store.acquire_lease(LEASE_SECONDS)
        if not lease:
            return
        if self._is_behind_store():  # Another server may just have finished.
            fingerprint = self._store.compute_fingerprint()
            command = [sys.executable, "-c", _UPDATE_SCRIPT, str(self._export_dir)]
            environment = os.environ | {"POIREC_STORE": self._store.address}
            with subprocess.Popen(
                command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
            ) as process:
                try:
                    output, lease = self._wait_for_process(process, lease)
                finally:
                    process.kill()
            if not self._stop_event.is_set():
                self._handle_result(process.returncode, output, fingerprint)
        if lease:
            self._store.acquire_lease(0, lease)

    def _wait_for_process(self, process: "subprocess.Popen[str]", lease: int | None) -> tuple[str, int | None]:
        """Return the output and the renewed lease. Returns early if the scheduler stops or the lease is lost."""
        renewal_time = time.monotonic()
        while lease and not self._stop_event.is_set():
            try:
                return process.communicate(timeout=0.5)[0], lease
            except subprocess.TimeoutExpired:
                if time.monotonic() - renewal_time > LEASE_SECONDS / 3:
                    lease = self._store.acquire_lease(LEASE_SECONDS, lease)
                    renewal_time = time.monotonic()
        return "", lease

    def _handle_result(self, exit_status: int, output: str, fingerprint: int) -> None:
        lines = output.strip().splitlines() or [""]
        for line in lines:
            if line.startswith(DAMAGED_VERSION_PREFIX):
                log.warning(line)
        last_line = lines[-1]
        if exit_status == 0:
            log.info(f"Updated. {last_line}")
            if self._is_variant:
                self._released_fingerprint = fingerprint
            else:
                self._store.write_state(released_mark=fingerprint)
            prune_versions(self._export_dir, RETAINED_VERSION_COUNT, keep_previous_training=True)
            self._record_success()
        elif exit_status == USER_ERROR_STATUS and RELEASE_REFUSED_PREFIX in last_line:
            self._refused_inputs = (fingerprint, find_newest_readable_version(self._export_dir))
            self._record_failure(RELEASE_REFUSED, last_line)
        else:
            # Only the package's own error messages are known to hold no id.
            detail = last_line if exit_status == USER_ERROR_STATUS else f"Its exit status was {exit_status}."
            is_disk_full = self.status.is_disk_full or _is_disk_full_message(last_line)
            self._record_failure(DISK_FULL if is_disk_full else UPDATE_FAILED, detail)

    def _record_success(self) -> None:
        self.status = replace(self.status, consecutive_failures=0, last_error=None, last_detail=None)

    def _record_failure(self, cause: str, detail: str) -> None:
        if self._is_variant:
            detail = f"In the variant's export {self._export_dir}: {detail}"
        self.status = UpdateStatus(
            failure_count=self.status.failure_count + 1,
            consecutive_failures=self.status.consecutive_failures + 1,
            last_error=cause,
            last_detail=detail,
            is_disk_full=self.status.is_disk_full or cause == DISK_FULL,
        )
        log.warning(f"Can't update the model ({self.status.consecutive_failures} in a row): {cause}. {detail}")


def _is_disk_full_message(message: str) -> bool:
    """Match the messages of the operating system, which TensorFlow and PostgreSQL quote, and of SQLite."""
    return any(text in message for text in (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "disk is full"))
