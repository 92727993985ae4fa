"""Converts the posted GPS points of the app API to check-ins."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from poirec_tf.data.arrays import Array
from poirec_tf.data.preprocessing.timezones import resolve_timestamp
from poirec_tf.data.traces.incremental import StayUpdate, update_stays
from poirec_tf.data.traces.points import create_points
from poirec_tf.data.traces.stays import PointCounts, Stay, StayDetector
from poirec_tf.errors import PoirecError
from poirec_tf.inference.stay_locator import PriorSource, locate_by_model
from poirec_tf.inference.user_context import MAX_CLOCK_SKEW_SECONDS
from poirec_tf.server.checkins import parse_plausible_timestamp
from poirec_tf.server.model_provider import ModelProvider, NoModelError
from poirec_tf.server.reply_schemas import LocationsReply
from poirec_tf.server.schemas import MAX_LOCATION_USERS, Location
from poirec_tf.storage.history_source import StoreHistorySource
from poirec_tf.storage.records import StoredCheckin
from poirec_tf.storage.store import Store
from poirec_tf.storage.traces import StoredTrace

# An attempt fails only if a concurrent write to the same user's trace has succeeded.
MAX_WRITE_ATTEMPTS = 20


class LocationRecorder:
    """Runs each user's `StayDetector`. Thread-safe. All state is in the store, so any worker can take any batch."""

    def __init__(self, store: Store, models: ModelProvider, history_source: StoreHistorySource) -> None:
        self._traces = store.traces
        self._models = models
        self._history_source = history_source

    def add_locations(self, locations: Sequence[Location]) -> dict[str, int]:
        """Validate all of the points, then commit each user's. Returns the fields of `LocationsReply`.

        Raises:
          PoirecError: A row is invalid, or there are too many users. Nothing is stored.
          TimeoutError: Concurrent writes to one user's trace used up `MAX_WRITE_ATTEMPTS`.
        """
        totals = Counter(dict.fromkeys(LocationsReply.model_fields, 0))
        for user_id, points in _group_points_by_user(locations).items():
            totals.update(dict(self._add_user_points(user_id, points)))
        return dict(totals)

    def _add_user_points(self, user_id: str, points: Array) -> LocationsReply:
        for _ in range(MAX_WRITE_ATTEMPTS):
            if reply := self._try_add_points(self._traces.read_trace(user_id), points):
                return reply
        raise TimeoutError(f"A trace changed during each of {MAX_WRITE_ATTEMPTS} attempts to write it.")

    def _try_add_points(self, trace: StoredTrace, points: Array) -> LocationsReply | None:
        """Add one user's points to `trace` and write it. Returns None if the stored trace has changed meanwhile."""
        if trace.detector_state is None:
            detector = StayDetector(start_after=max(trace.last_point_time, trace.deleted_until))
            stays = [stay._replace(is_open=False) for stay in trace.stays]
        else:
            detector = StayDetector.from_state(trace.detector_state)
            stays = trace.stays
        previous_counts = replace(detector.counts)
        closed_stays = detector.add_points(points)
        reply = _count_points(previous_counts, detector.counts)
        if trace.detector_state is None and not reply.accepted:
            return reply  # Points that were sent again must not recreate a deleted user's row.

        update = self._update_stays(trace._replace(stays=stays), closed_stays, detector.get_open_stays())
        updated_trace = trace._replace(
            detector_state=detector.dump_state(), last_point_time=detector.get_last_time(), stays=update.stays
        )
        checkins = [_build_checkin(visit) for visit in update.visits.itertuples()]
        if not self._traces.write_trace(trace, updated_trace, checkins):
            return None
        new_times = {stay.time for stay in update.stays} - {stay.time for stay in stays}
        return reply.model_copy(update={"new_visits": len(new_times)})

    def _update_stays(self, trace: StoredTrace, closed_stays: list[Stay], open_stays: list[Stay]) -> StayUpdate:
        """Run `update_stays` with the serving model, if there is one, and without the stays that were deleted."""
        start_times = [stay.time for stay in closed_stays + open_stays]
        deleted_times = self._traces.find_deleted_stay_times(trace.user_id, start_times)
        closed_stays = [stay for stay in closed_stays if stay.time not in deleted_times]
        open_stays = [stay for stay in open_stays if stay.time not in deleted_times]
        try:
            service = self._models.get_service()
        except NoModelError:
            return update_stays(trace.user_id, trace.stays, closed_stays, open_stays, locate=None)
        with self._history_source.open_request() as source:
            detected_visits = {(stay.time, stay.poi_id) for stay in trace.stays}
            prior_source = PriorSource(source, source.get_withdrawn_places(), detected_visits)
            locate = partial(locate_by_model, service, prior_source)
            return update_stays(trace.user_id, trace.stays, closed_stays, open_stays, locate)


def _group_points_by_user(locations: Sequence[Location]) -> dict[str, Array]:
    indices_by_user: dict[str, list[int]] = {}
    unix_times = []
    for index, location in enumerate(locations):
        indices_by_user.setdefault(location.user_id, []).append(index)
        try:
            unix_times.append(_resolve_point_time(location))
        except PoirecError as error:
            raise PoirecError(f"Row {index}: {error}") from None
    if len(indices_by_user) > MAX_LOCATION_USERS:
        raise PoirecError(f"The body must have at most {MAX_LOCATION_USERS} users; got {len(indices_by_user)}")
    points = create_points(
        np.array(unix_times),
        np.array([location.latitude for location in locations]),
        np.array([location.longitude for location in locations]),
        np.array([location.accuracy_m for location in locations], float),
    )
    return {user_id: points[indices] for user_id, indices in indices_by_user.items()}


def _resolve_point_time(location: Location) -> int:
    """Return a point's Unix time. One in the future is rejected, since it would make all of the user's others late."""
    timestamp = parse_plausible_timestamp(location.timestamp)
    unix_time, _ = resolve_timestamp(timestamp, (location.latitude, location.longitude), timestamp.offset)
    if unix_time > time.time() + MAX_CLOCK_SKEW_SECONDS:
        raise PoirecError(f"`timestamp` must be at most {MAX_CLOCK_SKEW_SECONDS} seconds ahead of the server's clock")
    return unix_time


def _count_points(before: PointCounts, after: PointCounts) -> LocationsReply:
    unusable_count = after.invalid + after.inaccurate - before.invalid - before.inaccurate
    late_count = after.late_or_duplicate - before.late_or_duplicate
    return LocationsReply(
        accepted=after.received - before.received - unusable_count - late_count,
        late_or_duplicate=late_count,
        unusable=unusable_count,
        new_visits=0,
    )


def _build_checkin(visit: Any) -> StoredCheckin:
    """Convert a row of `assign_places`. A match's labels come from the server, so they are not the user's vote."""
    checkin = StoredCheckin(
        user_id=visit.user_id,
        poi_id=visit.poi_id,
        unix_time=visit.time,
        utc_offset_minutes=visit.utc_offset,
        latitude=visit.latitude,
        longitude=visit.longitude,
    )
    if visit.is_matched:
        return checkin._replace(completed_category=visit.category, completed_name=visit.name)
    return checkin._replace(category=visit.category)
