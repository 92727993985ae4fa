"""Validates, completes, stores, lists and deletes the check-ins of the app API."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from poirec_tf.data.arrays import DAY
from poirec_tf.data.feedback import Feedback
from poirec_tf.data.geo import compute_distance_km, to_points
from poirec_tf.data.io.raw_table import format_cell
from poirec_tf.data.preprocessing.coordinates import is_swapped
from poirec_tf.data.preprocessing.plausibility import MIN_TIMESTAMP
from poirec_tf.data.preprocessing.timestamps import ParsedTimestamp, parse_timestamp
from poirec_tf.data.preprocessing.timezones import resolve_timestamp
from poirec_tf.data.summary import format_iso_time
from poirec_tf.errors import PoirecError, UnavailableError
from poirec_tf.inference.iso_timestamps import parse_iso_timestamp
from poirec_tf.server.place_lookup import PlaceLookup, Position, PublicPlace
from poirec_tf.server.schemas import Checkin, CheckinKey, Event
from poirec_tf.storage.records import StoredCheckin
from poirec_tf.storage.store import Store

# Two positions within this distance are of the same place.
SAME_PLACE_KM = 10.0


def build_stored_events(
    checkins: Sequence[Checkin], store: Store, lookup: PlaceLookup
) -> list[StoredCheckin | Feedback]:
    """Validate posted events, and complete each visit from public sources or the same user's own check-ins.

    Raises:
      PoirecError: A row is invalid. The message names its index and field.
      UnavailableError: A row has no position, and TF Serving does not answer.
    """
    try:
        public_places = lookup.find_public_places(list({checkin.poi_id for checkin in checkins}))
    except UnavailableError:
        if any(checkin.latitude is None and checkin.event in (None, "visit") for checkin in checkins):
            raise
        public_places = {}  # Rows with positions can be stored without the model.

    rows: list[StoredCheckin | Feedback] = []
    last_visits: dict[tuple[str, str], StoredCheckin] = {}
    for index, checkin in enumerate(checkins):
        key = (checkin.user_id, checkin.poi_id)
        public_place = public_places.get(checkin.poi_id, PublicPlace())
        last_visit = last_visits.get(key)
        if last_visit is None and public_place.position is None:
            last_visit = store.read_last_visit(*key)
        try:
            if isinstance(checkin, Event) and checkin.event != "visit":
                rows.append(_build_feedback(checkin, public_place, last_visit))
            else:
                last_visits[key] = _complete_checkin(checkin, public_place, last_visit)
                rows.append(last_visits[key])
        except PoirecError as error:
            raise PoirecError(f"Row {index}: {error}") from None
    return rows


def validate_coordinate_order(position: Position, known_position: Position | None) -> None:
    """Raise PoirecError if the latitude and longitude appear to be swapped.

    That is so if only the swapped position is at `known_position`, or else if only the swapped position is on land.
    """
    latitude, longitude = position
    if known_position and _is_same_place(position, known_position):
        return
    matches_when_swapped = known_position and _is_same_place((longitude, latitude), known_position)
    if matches_when_swapped or is_swapped(np.array([latitude]), np.array([longitude])):
        raise PoirecError("`latitude` and `longitude` appear to be swapped")


def find_checkin_time(key: CheckinKey, store: Store) -> int:
    """Return the Unix time that `key.timestamp` denotes. A local time is resolved by the stored check-ins' offsets."""
    timestamp = _parse_checkin_timestamp(key.timestamp)
    if timestamp.offset is not None:
        return timestamp.written - 60 * timestamp.offset
    for checkin in store.read_history(key.user_id):
        if checkin.poi_id == key.poi_id and checkin.unix_time + 60 * checkin.utc_offset_minutes == timestamp.written:
            return checkin.unix_time
    return -1  # Matches no check-in.


def format_checkin(checkin: StoredCheckin) -> dict[str, Any]:
    """Return the fields of `reply_schemas.CheckinReply`."""
    return {
        "user_id": checkin.user_id,
        "poi_id": checkin.poi_id,
        "timestamp": format_iso_time(checkin.unix_time, checkin.utc_offset_minutes),
        "latitude": checkin.latitude,
        "longitude": checkin.longitude,
        "category": checkin.completed_category or checkin.category,
        "name": checkin.completed_name or checkin.name,
    }


def parse_plausible_timestamp(value: str | float) -> ParsedTimestamp:
    """Parse a posted `timestamp`, or raise PoirecError if it is malformed, too old or over a day ahead."""
    timestamp = _parse_checkin_timestamp(value)
    if not MIN_TIMESTAMP <= timestamp.written <= time.time() + DAY:
        raise PoirecError(f"`timestamp` must be between {format_iso_time(MIN_TIMESTAMP, 0)} and 24 hours from now")
    return timestamp


def _build_feedback(event: Event, public_place: PublicPlace, last_visit: StoredCheckin | None) -> Feedback:
    position = public_place.position or ((last_visit.latitude, last_visit.longitude) if last_visit else None)
    if event.latitude is not None and event.longitude is not None:
        position = (event.latitude, event.longitude)
    unix_time, _ = resolve_timestamp(parse_plausible_timestamp(event.timestamp), position, event.utc_offset)
    return Feedback(event.user_id, event.poi_id, unix_time, event.event, event.rating)


def _complete_checkin(checkin: Checkin, public_place: PublicPlace, last_visit: StoredCheckin | None) -> StoredCheckin:
    timestamp = parse_plausible_timestamp(checkin.timestamp)
    last_position = (last_visit.latitude, last_visit.longitude) if last_visit else None
    position = public_place.position or last_position
    if checkin.latitude is not None and checkin.longitude is not None:
        validate_coordinate_order((checkin.latitude, checkin.longitude), position)
        position = (checkin.latitude, checkin.longitude)
    if position is None:
        raise PoirecError(
            "`latitude` and `longitude` are required, unless the place is public or the user has visited it"
        )

    known_category = public_place.category
    known_name = public_place.name
    if last_visit:
        known_category = known_category or last_visit.completed_category or last_visit.category
        known_name = known_name or last_visit.completed_name or last_visit.name
    unix_time, utc_offset = resolve_timestamp(timestamp, position, checkin.utc_offset)
    return StoredCheckin(
        user_id=checkin.user_id,
        poi_id=checkin.poi_id,
        unix_time=unix_time,
        utc_offset_minutes=utc_offset,
        latitude=position[0],
        longitude=position[1],
        category=checkin.category or "",
        name=checkin.name or "",
        from_api=True,
        completed_category="" if checkin.category else known_category,
        completed_name="" if checkin.name else known_name,
    )


def _parse_checkin_timestamp(value: str | float) -> ParsedTimestamp:
    if isinstance(value, float) and 1e9 <= value < 1e10:  # Unix seconds, for which the general parser is slow.
        return ParsedTimestamp(int(value), offset=0, is_utc=True)
    text = format_cell(value)
    timestamp = parse_iso_timestamp(text) or parse_timestamp(text)
    if timestamp is None:
        raise PoirecError("`timestamp` must be Unix time, or a time such as 2024-05-17T19:30:00+02:00")
    return timestamp


def _is_same_place(first: Position, second: Position) -> bool:
    points = to_points(*np.transpose([first, second]))
    return bool(compute_distance_km(points[0], points[1]) <= SAME_PLACE_KM)
