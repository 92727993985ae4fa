"""The store as the recommendation service's `HistorySource`, with caches that follow the store's counters."""

import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from poirec_tf.data.recent_activity import LIVE_SECONDS, MAX_LIVE_CHECKINS, MAX_LIVE_CHECKINS_PER_USER
from poirec_tf.inference.history import History, Visit
from poirec_tf.inference.live_inputs import RecentActivity
from poirec_tf.inference.preferences import Preferences
from poirec_tf.storage.records import StoredCheckin, StoreState
from poirec_tf.storage.store import Store

MAX_HISTORY_LENGTH = 5_000
MAX_CACHED_VISITS = 250_000
MAX_CACHED_PREFERENCES = 10_000
# Rows changed with plain SQL raise no counter, so the caches also expire.
MAX_CACHE_AGE_SECONDS = 60
# The cached window reaches this far ahead, which covers the cache's lifetime and a client's fast clock.
WINDOW_LOOKAHEAD_SECONDS = 3 * MAX_CACHE_AGE_SECONDS
# While requests overlap, live activity is rebuilt at most this often. A lone request always gets every row.
MAX_ACTIVITY_LAG_SECONDS = 0.25


class _CachedHistory(NamedTuple):
    history: History
    visit_count: int
    last_time: int


class _HistoryCache:
    """A least-recently-used cache, bounded by its total number of visits. Not thread-safe."""

    def __init__(self) -> None:
        self._entries = OrderedDict[str, _CachedHistory]()
        self._size = 0

    def get(self, user_id: str) -> _CachedHistory | None:
        entry = self._entries.get(user_id)
        if entry is not None:
            self._entries.move_to_end(user_id)
        return entry

    def put(self, user_id: str, entry: _CachedHistory) -> None:
        self.discard(user_id)
        self._entries[user_id] = entry
        self._size += self._get_entry_size(entry)
        while self._size > MAX_CACHED_VISITS:
            self.discard(next(iter(self._entries)))

    def discard(self, user_id: str) -> None:
        if user_id in self._entries:
            self._size -= self._get_entry_size(self._entries.pop(user_id))

    @staticmethod
    def _get_entry_size(entry: _CachedHistory) -> int:
        return entry.visit_count + 10  # An empty history takes memory too.


class _LiveWindow:
    """Everyone's latest check-ins between the Unix times `since` and `until`. Not thread-safe."""

    def __init__(self, store: Store, since: int, until: int) -> None:
        self.since = since
        self.until = until
        self._rows = store.read_recent_checkins(since, until, MAX_LIVE_CHECKINS, MAX_LIVE_CHECKINS_PER_USER)
        self._new_rows: list[StoredCheckin] = []
        self._activity = _build_activity(self._rows)
        self._built_at = time.monotonic()

    def add_checkins(self, checkins: Iterable[StoredCheckin]) -> None:
        self._new_rows += [checkin for checkin in checkins if self.since <= checkin.unix_time <= self.until]

    def get_activity(self, max_lag_seconds: float) -> RecentActivity | None:
        if self._new_rows and time.monotonic() - self._built_at >= max_lag_seconds:
            # The first read may have seen rows that were then added too.
            rows = {row.poirec_row: row for row in self._rows + self._new_rows}
            self._rows = _select_latest_rows(rows.values())
            self._new_rows = []
            self._activity = _build_activity(self._rows)
            self._built_at = time.monotonic()
        return self._activity


class StoreHistorySource:
    """Thread-safe. Call its getters inside `open_request`, which sees every write that any server has committed."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._open_requests: set[object] = set()
        self._state: StoreState | None = None
        self._expires_at = 0.0
        self._last_row_number = 0
        self._histories = _HistoryCache()
        self._window: _LiveWindow | None = None
        self._withdrawn_places: Mapping[str, bool] = {}
        self._boosts: Mapping[str, float] = {}
        self._reset_preference_cache()

    @contextmanager
    def open_request(self) -> Iterator["StoreHistorySource"]:
        """Refresh the caches, and yield this source."""
        token = object()
        self._open_requests.add(token)
        try:
            self.refresh_caches()
            yield self
        finally:
            self._open_requests.remove(token)

    def refresh_caches(self) -> None:
        """Bring the caches up to date. If the store has not changed, this is one small query."""
        if self._store.read_state() == self._state and time.monotonic() < self._expires_at:
            return
        with self._lock:
            # Read again under the lock, so that states are applied in order.
            state = self._store.read_state()
            previous = self._state
            is_expired = time.monotonic() >= self._expires_at
            if previous is None or is_expired or state.place_changes != previous.place_changes:
                self._reload_withdrawn_places()
                self._boosts = self._store.preferences.read_boosts()
                self._reset_preference_cache()
            elif state.preference_changes != previous.preference_changes:
                self._reset_preference_cache()
            if previous is None or is_expired or not self._apply_posted_rows(previous, state):
                self._reset_checkin_caches()
            self._state = state

    def get_history(self, user_id: str, until: int) -> History:
        """Return the user's latest `MAX_HISTORY_LENGTH` visits up to the Unix time `until`."""
        with self._lock:
            state = self._state
            entry = self._histories.get(user_id)
        if entry is None:
            entry = _build_history(self._store.read_history(user_id, limit=MAX_HISTORY_LENGTH))
            with self._lock:
                if self._state is state:  # Otherwise the rows may predate a write that was applied meanwhile.
                    self._histories.put(user_id, entry)
        if entry.last_time > until:
            entry = _build_history(self._store.read_history(user_id, until, MAX_HISTORY_LENGTH))
        return entry.history

    def get_recent_activity(self, since: int, until: int) -> RecentActivity | None:
        """Return check-ins that cover the period between two Unix times, or None if there are none."""
        now = int(time.time())
        if abs(until - now) > WINDOW_LOOKAHEAD_SECONDS - MAX_CACHE_AGE_SECONDS:
            return _LiveWindow(self._store, since, until).get_activity(0)
        with self._lock:
            window = self._window
            if window is None or since < window.since or until > window.until:
                start = min(since, now - LIVE_SECONDS - WINDOW_LOOKAHEAD_SECONDS)
                window = self._window = _LiveWindow(self._store, start, now + WINDOW_LOOKAHEAD_SECONDS)
            return window.get_activity(MAX_ACTIVITY_LAG_SECONDS if len(self._open_requests) > 1 else 0)

    def get_withdrawn_places(self) -> Mapping[str, bool]:
        """Return whether each closed or hidden place is closed, by id. It is the same object until that changes."""
        return self._withdrawn_places

    def get_preferences(self, user_id: str) -> Preferences:
        """Return the user's feedback, interests and recent impressions, with the operator's boosts."""
        return self._get_cached_preferences(user_id)

    def _reset_preference_cache(self) -> None:
        # A new cache object, so that a read that is under way can't put an outdated entry in it.
        read_preferences = partial(_read_preferences, self._store, self._boosts)
        self._get_cached_preferences = lru_cache(MAX_CACHED_PREFERENCES)(read_preferences)

    def _reload_withdrawn_places(self) -> None:
        places = self._store.read_withdrawn_places()
        if places != self._withdrawn_places:
            self._withdrawn_places = places

    def _apply_posted_rows(self, previous: StoreState, state: StoreState) -> bool:
        """Update the caches with newly posted rows. Return False if the change needs a reset instead."""
        if (state.deleted_rows, state.ingested_rows) != (previous.deleted_rows, previous.ingested_rows):
            return False
        if state.revised_rows != previous.revised_rows:
            return False
        posted_count = state.posted_rows - previous.posted_rows
        if posted_count == 0:
            return True
        if not 0 < posted_count <= MAX_LIVE_CHECKINS:
            return False
        checkins = self._store.read_checkins_after(self._last_row_number, posted_count)
        if len(checkins) < posted_count:  # A concurrent ingest has interleaved its row numbers.
            return False
        for checkin in checkins:
            self._histories.discard(checkin.user_id)
            self._last_row_number = checkin.poirec_row
        if self._window is not None:
            self._window.add_checkins(checkins)
        return True

    def _reset_checkin_caches(self) -> None:
        self._last_row_number = self._store.read_last_row_number()
        self._histories = _HistoryCache()
        self._window = None
        self._expires_at = time.monotonic() + MAX_CACHE_AGE_SECONDS


def _read_preferences(store: Store, boosts: Mapping[str, float], user_id: str) -> Preferences:
    return Preferences(
        feedback=store.preferences.read_user_feedback(user_id),
        interests=store.preferences.read_interests(user_id),
        exposure_times=store.impressions.read_exposure_times(user_id),
        boosts=boosts,
    )


def _build_history(checkins: Sequence[StoredCheckin]) -> _CachedHistory:
    visits = [
        Visit(
            poi_id=checkin.poi_id,
            category=checkin.completed_category or checkin.category,
            name=checkin.completed_name or checkin.name,
            time=checkin.unix_time,
            utc_offset=checkin.utc_offset_minutes,
            latitude=checkin.latitude,
            longitude=checkin.longitude,
        )
        for checkin in checkins
    ]
    return _CachedHistory(History.from_visits(visits), len(visits), visits[-1].time if visits else 0)


def _select_latest_rows(checkins: Iterable[StoredCheckin]) -> list[StoredCheckin]:
    """Apply the limits of `Store.read_recent_checkins` to rows in memory."""
    row_counts = Counter[str]()
    selected = []
    for checkin in sorted(checkins, key=attrgetter("unix_time", "poirec_row"), reverse=True):
        row_counts[checkin.user_id] += 1
        if row_counts[checkin.user_id] <= MAX_LIVE_CHECKINS_PER_USER:
            selected.append(checkin)
    return selected[:MAX_LIVE_CHECKINS]


def _build_activity(newest_first: Sequence[StoredCheckin]) -> RecentActivity | None:
    if not newest_first:
        return None
    columns = dict(zip(StoredCheckin._fields, zip(*reversed(newest_first), strict=True), strict=True))
    arrays = {name: np.array(columns[name], object) for name in ("user_id", "poi_id", "category", "name")}
    arrays |= {name: np.array(columns[name]) for name in ("latitude", "longitude")}
    return RecentActivity(arrays | {"time": np.array(columns["unix_time"], np.int64)})
