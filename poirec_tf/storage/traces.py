"""Each user's stay detector, their stays, and the check-ins that the stays became."""

import secrets
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import sqlalchemy as sql

from poirec_tf.data.arrays import DAY
from poirec_tf.data.traces.incremental import StoredStay
from poirec_tf.storage.attribution import Interaction, credit_interactions
from poirec_tf.storage.counters import increment_counter, lock_deletions, lock_events
from poirec_tf.storage.database import Database
from poirec_tf.storage.records import StoredCheckin
from poirec_tf.storage.schema import CHECKINS, STAYS, TRACES
from poirec_tf.storage.tombstones import Tombstones

# Longer than `StaySettings.max_gap_seconds`, and than the interval of a phone that uploads once a day.
IDLE_TIMEOUT_SECONDS = 2 * DAY
# A stay's place can change, so its tombstone has this in place of a `poi_id`.
_ANY_PLACE = ""
_STAY_COLUMNS = [STAYS.c[name] for name in StoredStay._fields]


class StoredTrace(NamedTuple):
    """What the store holds of one user's trace.

    Attributes:
      revision: A random token that every write replaces, or None if the user has no trace.
      detector_state: From `StayDetector.dump_state`, or None if the trace is new or was closed for inactivity.
      last_point_time: The Unix time of the newest point so far, or 0.
      deleted_until: The Unix time up to which the user is deleted, or 0.
      stays: In time order.
    """

    user_id: str
    revision: str | None
    detector_state: str | None
    last_point_time: int
    deleted_until: int
    stays: list[StoredStay]


class TraceStore:
    """The traces in a `Store`. Thread-safe. Writers use optimistic locking, so no lock is held while they compute."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def has_trace(self, user_id: str) -> bool:
        """Return whether the user has posted points."""
        return bool(self._database.read_rows(sql.select(TRACES.c.revision).filter_by(user_id=user_id)))

    def read_trace(self, user_id: str) -> StoredTrace:
        """Return a user's trace. If a write comes between its queries, `write_trace` will reject the result."""
        with self._database.connect() as connection:
            row = connection.execute(TRACES.select().filter_by(user_id=user_id)).one_or_none()
            deleted_until = _read_deletion_time(Tombstones(connection), user_id)
            if row is None:
                return StoredTrace(user_id, None, None, 0, deleted_until, [])
            query = sql.select(*_STAY_COLUMNS).filter_by(user_id=user_id).order_by(STAYS.c.time)
            stays = list(map(StoredStay._make, connection.execute(query)))
        return StoredTrace(user_id, row.revision, row.detector_state, row.last_point_time, deleted_until, stays)

    def find_deleted_stay_times(self, user_id: str, start_times: Iterable[int]) -> set[int]:
        """Return those of the Unix times `start_times` at which a stay's check-in was deleted."""
        with self._database.connect() as connection:
            tombstones = Tombstones(connection)
            return {start for start in start_times if tombstones.has_checkin(user_id, _ANY_PLACE, start)}

    def write_trace(self, previous: StoredTrace, updated: StoredTrace, checkins: Sequence[StoredCheckin]) -> bool:
        """Replace a trace and the check-ins of its changed stays, in one transaction.

        Args:
          previous: From `read_trace`.
          checkins: One for each stay of `updated` whose visit is new or has changed.

        Returns:
          False, with nothing written, if the trace was changed or the user deleted since `previous` was read.
        """
        user_id = previous.user_id
        with self._database.begin() as connection:
            lock_deletions(connection)
            tombstones = Tombstones(connection)
            revision = connection.scalar(sql.select(TRACES.c.revision).filter_by(user_id=user_id))
            if revision != previous.revision or _read_deletion_time(tombstones, user_id) != previous.deleted_until:
                return False
            values = {
                "revision": _create_revision(),
                "detector_state": updated.detector_state,
                "last_point_time": updated.last_point_time,
                "received_at": int(time.time()),
            }
            insert = self._database.build_insert(TRACES).values(user_id=user_id, **values)
            connection.execute(insert.on_conflict_do_update(index_elements=["user_id"], set_=values))
            _replace_stays(connection, previous, updated)
            lock_events(connection)
            _delete_outdated_checkins(connection, previous, updated)
            for checkin in checkins:
                if not tombstones.has_checkin(user_id, checkin.poi_id, checkin.unix_time):
                    self._write_checkin(connection, checkin)
        return True

    def close_idle_traces(self) -> None:
        """Delete the raw points of each trace with no request for `IDLE_TIMEOUT_SECONDS`. Its stays remain."""
        is_idle = TRACES.c.detector_state.is_not(None) & (TRACES.c.received_at < time.time() - IDLE_TIMEOUT_SECONDS)
        if not self._database.read_rows(sql.select(TRACES.c.user_id).where(is_idle).limit(1)):
            return
        with self._database.begin() as connection:
            lock_deletions(connection)
            connection.execute(TRACES.update().where(is_idle).values(detector_state=None, revision=_create_revision()))

    def _write_checkin(self, connection: sql.Connection, checkin: StoredCheckin) -> None:
        """Insert a check-in, or update the position of the one that an open stay already has."""
        row = checkin._asdict()
        del row["poirec_row"]
        insert = self._database.build_insert(CHECKINS).on_conflict_do_nothing().returning(CHECKINS.c.poirec_row)
        if connection.execute(insert, row).all():
            increment_counter(connection, "posted_rows", 1)
            credit_interactions(connection, [Interaction(checkin.user_id, checkin.poi_id, checkin.unix_time)])
        else:
            is_same_checkin = _match_posted_checkin(checkin.user_id, checkin.poi_id, checkin.unix_time)
            position = {"latitude": checkin.latitude, "longitude": checkin.longitude}
            connection.execute(CHECKINS.update().where(is_same_checkin).values(position))


def delete_stay(connection: sql.Connection, user_id: str, poi_id: str, start_time: int) -> None:
    """Delete the stay of a deleted check-in, if it has one. The transaction must hold `lock_deletions`.

    The other stays at its personal place are pinned, so that the place keeps its id and remains a home or workplace.
    """
    statement = STAYS.delete().filter_by(user_id=user_id, poi_id=poi_id, time=start_time)
    personal_id = connection.scalar(statement.returning(STAYS.c.personal_id))
    if personal_id is not None:
        connection.execute(STAYS.update().filter_by(user_id=user_id, personal_id=personal_id).values(is_pinned=True))
        connection.execute(TRACES.update().filter_by(user_id=user_id).values(revision=_create_revision()))
        Tombstones(connection).add_checkin(user_id, _ANY_PLACE, start_time, int(time.time()))


def _replace_stays(connection: sql.Connection, previous: StoredTrace, updated: StoredTrace) -> None:
    previous_stays = set(previous.stays)
    for stay in previous_stays.difference(updated.stays):
        connection.execute(STAYS.delete().filter_by(user_id=previous.user_id, time=stay.time))
    rows = [stay._asdict() | {"user_id": updated.user_id} for stay in updated.stays if stay not in previous_stays]
    if rows:
        connection.execute(STAYS.insert(), rows)


def _delete_outdated_checkins(connection: sql.Connection, previous: StoredTrace, updated: StoredTrace) -> None:
    """Delete the check-ins of stays that are gone, or have another place or category.

    They count as `revised_rows`, since `deleted_rows` would remove the model's earlier versions.
    """
    current_visits = {(stay.time, stay.poi_id, stay.personal_category) for stay in updated.stays}
    for stay in previous.stays:
        if (stay.time, stay.poi_id, stay.personal_category) not in current_visits:
            statement = CHECKINS.delete().where(_match_posted_checkin(previous.user_id, stay.poi_id, stay.time))
            increment_counter(connection, "revised_rows", connection.execute(statement).rowcount)


def _match_posted_checkin(user_id: str, poi_id: str, unix_time: int) -> sql.ColumnElement[bool]:
    """Return the condition for one check-in, unless the operator ingested it."""
    columns = CHECKINS.c
    return sql.and_(
        columns.user_id == user_id, columns.poi_id == poi_id, columns.unix_time == unix_time, columns.from_api
    )


def _read_deletion_time(tombstones: Tombstones, user_id: str) -> int:
    return tombstones.find_deletion_times([user_id]).get(user_id, 0)


def _create_revision() -> str:
    """Return a random token. A counter would repeat its values after the user is deleted."""
    return secrets.token_hex(8)
