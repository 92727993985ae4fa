"""Caches a value that takes a scan of all check-ins to compute."""

import threading
import time
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from poirec_tf.storage.store import Store

T = TypeVar("T")

# A value that took longer than this to compute may be stale for `MAX_AGE_FACTOR` times that duration.
MAX_FRESH_COMPUTE_SECONDS = 0.1
MAX_AGE_FACTOR = 50


class _Validity(NamedTuple):
    fingerprint: int
    deleted_rows: int
    expiry: float


class StoreCache(Generic[T]):
    """Thread-safe. A slow value lags behind new check-ins, but never behind a deletion."""

    def __init__(self, store: Store, compute_value: Callable[[], T]) -> None:
        self._store = store
        self._compute_value = compute_value
        self._lock = threading.Lock()
        self._entry: tuple[T, _Validity] | None = None

    def get_value(self) -> T:
        """Return the cached value, or compute it."""
        with self._lock:
            fingerprint = self._store.compute_fingerprint()
            deleted_rows = self._store.read_state().deleted_rows
            start_time = time.monotonic()
            if entry := self._entry:
                value, validity = entry
                may_be_stale = start_time < validity.expiry and deleted_rows == validity.deleted_rows
                if may_be_stale or fingerprint == validity.fingerprint:
                    return value
            value = self._compute_value()
            seconds = time.monotonic() - start_time
            max_age = MAX_AGE_FACTOR * seconds if seconds > MAX_FRESH_COMPUTE_SECONDS else 0
            self._entry = (value, _Validity(fingerprint, deleted_rows, start_time + max_age))
            return value

    def clear_value(self) -> None:
        """Release the value's memory."""
        self._entry = None
