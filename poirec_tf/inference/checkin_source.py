"""A `HistorySource` over check-ins in memory."""

import copy
import weakref
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from poirec_tf.data.arrays import DAY, Array, mark_run_starts
from poirec_tf.data.checkins import Checkins, create_empty_checkins
from poirec_tf.data.feedback import Feedback, convert_logged_feedback
from poirec_tf.data.frames import get_codes
from poirec_tf.data.io.reader import read_checkins
from poirec_tf.data.io.roles import find_roles
from poirec_tf.data.io.sources import Source
from poirec_tf.data.privacy import PrivacyPolicy
from poirec_tf.errors import PoirecError, format_close_matches
from poirec_tf.inference.audience import LOOKBACK_SECONDS, AudiencePlace, AudienceScorer, describe_listed_place
from poirec_tf.inference.history import EMPTY_HISTORY, History
from poirec_tf.inference.live_inputs import RecentActivity
from poirec_tf.inference.preferences import NO_PREFERENCES, Preferences, group_feedback_by_user
from poirec_tf.inference.small_frames import parse_small_frame

Data: TypeAlias = Checkins | Source | Sequence[Source]

ANONYMOUS_USER = ""
# The reader drops rows with an empty id, so the anonymous user has this one while a DataFrame is read.
_ANONYMOUS_PLACEHOLDER = "(no user)"
# Live activity is indexed in blocks of this duration, so that requests at nearby times share an index.
_ACTIVITY_BLOCK_SECONDS = 14 * DAY
_MAX_CACHED_BLOCKS = 64
_MAX_CLOSE_MATCH_USERS = 10_000
_NO_WITHDRAWN_PLACES: Mapping[str, bool] = {}

# By the `id` of a live `Checkins`, which is not hashable.
_source_cache: dict[int, "CheckinSource"] = {}


class CheckinSource:
    """Check-ins that are indexed by user, so that a request reads only its own rows.

    Args:
      row_user_ids: [rows] each visit's user. The rows are sorted by user and then by time.
      visits: The same rows.
      name: The source's name in error messages.
    """

    def __init__(self, row_user_ids: Array, visits: History, name: str = "a DataFrame") -> None:
        self._row_user_ids = row_user_ids
        self._visits = visits
        self._name = name
        starts = np.flatnonzero(mark_run_starts(row_user_ids)).tolist() if len(visits) else []
        rows = map(slice, starts, [*starts[1:], len(visits)])
        self._rows_by_user = dict(zip(row_user_ids[starts].tolist(), rows, strict=False))
        self._activity_blocks: dict[tuple[int, int], RecentActivity | None] = {}
        self._feedback_by_user: Mapping[str, Sequence[Feedback]] = {}
        self._interests: Sequence[str] = ()
        self.listed_places: pd.DataFrame | None = None

    @classmethod
    def from_checkins(cls, checkins: Checkins) -> "CheckinSource":
        """Index check-ins, or return the index that was built for the same object before."""
        if source := _source_cache.get(id(checkins)):
            return source
        rows = checkins.rows
        user_ids = _to_object_array(rows.user_id)
        if _ANONYMOUS_PLACEHOLDER in rows.user_id.cat.categories:
            user_ids[user_ids == _ANONYMOUS_PLACEHOLDER] = ANONYMOUS_USER
        source = cls(user_ids, convert_to_history(rows), checkins.source)
        source = source.add_preferences(convert_logged_feedback(checkins.feedback))
        source.listed_places = checkins.listed
        _source_cache[id(checkins)] = source
        weakref.finalize(checkins, _source_cache.pop, id(checkins), None)
        return source

    @cached_property
    def user_ids(self) -> list[str]:
        """Every user in sorted order, or the anonymous user if there are no rows."""
        return list(self._rows_by_user) or [ANONYMOUS_USER]

    def select_users(self, user_ids: Sequence[str] | None) -> Sequence[str]:
        """Return `user_ids`, or every user for None.

        Raises:
          PoirecError: If one of `user_ids` has no row.
        """
        if user_ids is None:
            return self.user_ids
        for user_id in user_ids:
            if user_id not in self._rows_by_user and user_id not in self._feedback_by_user:
                hint = format_close_matches(user_id, self.user_ids[:_MAX_CLOSE_MATCH_USERS], 5)
                raise PoirecError(f"{self._name} has no user {user_id!r}. {hint}")
        return user_ids

    def get_history(self, user_id: str, until: int) -> History:
        """See `HistorySource.get_history`."""
        rows = self._rows_by_user.get(user_id)
        return self._visits[rows].truncate_after(until) if rows else EMPTY_HISTORY

    def get_recent_activity(self, since: int, until: int) -> RecentActivity | None:
        """See `HistorySource.get_recent_activity`."""
        if len(self._rows_by_user) <= 1:
            return None
        block_range = (since // _ACTIVITY_BLOCK_SECONDS, until // _ACTIVITY_BLOCK_SECONDS + 1)
        if len(self._activity_blocks) >= _MAX_CACHED_BLOCKS:
            self._activity_blocks = {}
        blocks = self._activity_blocks
        if block_range not in blocks:
            blocks[block_range] = self._index_activity(*(block * _ACTIVITY_BLOCK_SECONDS for block in block_range))
        return blocks[block_range]

    def add_preferences(self, feedback: Sequence[Feedback], interests: Sequence[str] = ()) -> "CheckinSource":
        """Return a copy with more feedback, and with `interests` for every user."""
        source = copy.copy(self)
        previous_feedback = [event for events in self._feedback_by_user.values() for event in events]
        source._feedback_by_user = group_feedback_by_user([*previous_feedback, *feedback])
        source._interests = interests
        return source

    def get_preferences(self, user_id: str) -> Preferences:
        """See `HistorySource.get_preferences`."""
        feedback = self._feedback_by_user.get(user_id, ())
        return Preferences(feedback, self._interests) if feedback or self._interests else NO_PREFERENCES

    def load_audience_scorer(self, now: int) -> AudienceScorer:
        """See `AudienceSource.load_audience_scorer`."""
        is_selected = (self._visits.times >= now - LOOKBACK_SECONDS) & (self._visits.times <= now)
        return AudienceScorer(self._row_user_ids[is_selected], self._visits[is_selected], now)

    def get_last_checkin_time(self) -> int:
        """Return the Unix time of the latest check-in, or 0 if there is none."""
        return int(self._visits.times.max(initial=0))

    def get_place_feedback(self, poi_id: str) -> list[Feedback]:
        """See `AudienceSource.get_place_feedback`."""
        return [event for events in self._feedback_by_user.values() for event in events if event.poi_id == poi_id]

    def find_listed_place(self, poi_id: str, policy: PrivacyPolicy) -> AudiencePlace | None:
        """See `AudienceSource.find_listed_place`."""
        if self.listed_places is None:
            return None
        visits = self._visits[self._visits.poi_ids == poi_id]
        if any(map(policy.is_home_category, visits.categories)) or any(map(policy.is_home_name, visits.names)):
            return None
        for row in self.listed_places[self.listed_places.poi_id == poi_id].dropna(subset="latitude").itertuples():
            public = row.public if row.public in (0, 1) else None
            labels = {"category": row.category, "name": row.name, "kind": row.kind}
            if not row.closed and policy.is_listed_place_public(**labels, public=public):
                return describe_listed_place(poi_id, (row.latitude, row.longitude), policy.classifier, **labels)
        return None

    def get_withdrawn_places(self) -> Mapping[str, bool]:
        """Return no place: without a store, only the export records closed and hidden places."""
        return _NO_WITHDRAWN_PLACES

    def _index_activity(self, since: int, until: int) -> RecentActivity | None:
        rows = np.flatnonzero((self._visits.times >= since) & (self._visits.times < until))
        if not len(rows):
            return None
        visits = self._visits[rows]
        columns = {
            "user_id": self._row_user_ids[rows],
            "poi_id": visits.poi_ids,
            "time": visits.times,
            "latitude": visits.latitudes,
            "longitude": visits.longitudes,
            "category": visits.categories,
            "name": visits.names,
        }
        return RecentActivity(columns)


EMPTY_SOURCE = CheckinSource(np.zeros(0, object), EMPTY_HISTORY, "an empty history")


def as_checkins(data: Data | None, places: Source | None = None, **read_options: Any) -> Checkins:
    """Read check-ins, unless `data` is a `Checkins` already. None and an empty DataFrame have no rows."""
    if isinstance(data, Checkins):
        if places is not None:
            raise PoirecError("`places` can't be added to check-ins that are already read. Pass it to read_checkins.")
        return data
    if isinstance(data, pd.DataFrame) and data.empty:
        data = None
    if data is None and places is None:
        return create_empty_checkins()
    return read_checkins(data, places, **read_options)


def load_source(history: Data | None) -> CheckinSource:
    """Index the `history` argument of the Python API: anything that `read_checkins` takes, its result, or None."""
    if history is None:
        return EMPTY_SOURCE
    if isinstance(history, pd.DataFrame) and not any(history.index.names):
        if parsed := parse_small_frame(history, default_user_id=ANONYMOUS_USER):
            return CheckinSource(*parsed)
        # Without a user column the rows are one user's, unless an unrecognized column could hold the user.
        roles = find_roles(list(map(str, history)), {})
        if "user_id" not in roles and len(roles) == history.shape[1]:
            history = history.assign(user_id=_ANONYMOUS_PLACEHOLDER)
    # A few users may be active at night, so the offsets in their timestamps are trusted.
    return CheckinSource.from_checkins(as_checkins(history, trust_labels=True))


def convert_to_history(rows: pd.DataFrame) -> History:
    """Convert rows of `Checkins` to columnar visits, in the same order."""
    return History(
        poi_ids=_to_object_array(rows.poi_id),
        categories=_to_object_array(rows.category),
        names=_to_object_array(rows["name"]),
        times=rows.time.to_numpy(np.int64),
        utc_offsets=rows.utc_offset.to_numpy(np.int32),
        latitudes=rows.latitude.to_numpy(float),
        longitudes=rows.longitude.to_numpy(float),
    )


def _to_object_array(column: pd.Series) -> Array:
    """Convert a categorical column to an array in which equal strings are one object."""
    return np.asarray(column.cat.categories.to_numpy(object)[get_codes(column)])
