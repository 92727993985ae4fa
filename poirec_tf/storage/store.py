"""Check-ins and places in SQLite or PostgreSQL. A write is on disk before its method returns."""

import hashlib
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import sqlalchemy as sql

from poirec_tf.data.arrays import LATEST_TIME
from poirec_tf.data.checkins import Checkins
from poirec_tf.data.feedback import Feedback
from poirec_tf.data.io.sql_reader import format_database_error
from poirec_tf.errors import PoirecError
from poirec_tf.storage import queries
from poirec_tf.storage.attribution import Interaction, credit_interactions
from poirec_tf.storage.counters import increment_counter, lock_deletions, lock_events
from poirec_tf.storage.database import Database
from poirec_tf.storage.impressions import ImpressionStore
from poirec_tf.storage.ingestion import build_checkin_rows, build_feedback_rows, build_place_rows
from poirec_tf.storage.migrations import upgrade_schema
from poirec_tf.storage.postgres import PostgresDatabase
from poirec_tf.storage.preferences import PreferenceStore
from poirec_tf.storage.records import IngestResult, StoredCheckin, StoredPlace, StoreState
from poirec_tf.storage.schema import CHECKINS, FEEDBACK, IMPRESSIONS, PLACES, STATE, STAYS, TRACES, USERS
from poirec_tf.storage.sqlite import SqliteDatabase
from poirec_tf.storage.summaries import SummaryReader
from poirec_tf.storage.tombstones import Tombstones
from poirec_tf.storage.traces import TraceStore, delete_stay
from poirec_tf.utils.urls import is_url, redact_password

TIMEOUT_SECONDS = 10.0
INGEST_BATCH_ROWS = 50_000
# SQLite and PostgreSQL limit the number of parameters in a statement.
MAX_IDS_PER_QUERY = 10_000
# A SQLite file up to this size is rebuilt within each deletion. A larger one waits for `erase_deleted_rows`.
MAX_INLINE_REBUILD_BYTES = 2**24
# A file without these values keeps the stored ones, so that it can't reopen a place that was closed or hidden since.
_PERSISTENT_PLACE_COLUMNS = ("public", "closed", "kind", "boost")


class Store:
    """A thread-safe store. Opening it creates or migrates its tables.

    As a context manager it closes itself, and converts database errors to PoirecError.

    Args:
      address: A SQLite or PostgreSQL URL, or the path of a SQLite file.
      timeout_seconds: The longest wait for a connection, a lock or a statement.

    Raises:
      PoirecError: The database cannot be opened, belongs to another application, or has a later schema.
    """

    def __init__(self, address: str, timeout_seconds: float = TIMEOUT_SECONDS) -> None:
        self.address = address if is_url(address) else f"sqlite:///{address}"
        self._database = _create_database(self.address, timeout_seconds)
        insert = self._database.build_insert(CHECKINS)
        self._insert_checkins = insert.on_conflict_do_nothing().returning(
            CHECKINS.c.user_id, CHECKINS.c.poi_id, CHECKINS.c.unix_time
        )
        self._insert_feedback = self._database.build_insert(FEEDBACK).on_conflict_do_nothing().returning(FEEDBACK)
        self.impressions = ImpressionStore(self._database)
        self.preferences = PreferenceStore(self._database)
        self.summaries = SummaryReader(self._database)
        self.traces = TraceStore(self._database)
        try:
            upgrade_schema(self._database)
        except BaseException as error:
            self.close()
            self._convert_error("open", error)
            raise

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self.close()
        self._convert_error("use", error)

    def get_directory(self) -> Path | None:
        """Return the directory of a SQLite store's file, or None for PostgreSQL."""
        return self._database.path.parent if isinstance(self._database, SqliteDatabase) else None

    def close(self) -> None:
        """Close every connection."""
        self._database.close()

    def add_checkins(self, checkins: Sequence[StoredCheckin]) -> int:
        """Store all of the check-ins or none, and return how many were new. One user, place and second count once."""
        return self.add_events(checkins)

    def add_events(self, events: Sequence[StoredCheckin | Feedback], list_ids: Sequence[str | None] = ()) -> int:
        """Store all of the events or none, credit the new ones to impressions, and return how many were new.

        Args:
          list_ids: For each event, the list that led to it, or None. May be empty.
        """
        checkin_rows = []
        feedback_rows = []
        visit_list_ids = {}
        for event, list_id in zip_longest(events, list_ids):
            row = event._asdict()
            if isinstance(event, Feedback):
                feedback_rows.append(row | {"list_id": list_id})
            else:
                del row["poirec_row"]
                checkin_rows.append(row)
                visit_list_ids[event.user_id, event.poi_id, event.unix_time] = list_id
        with self._database.begin() as connection:
            # Locking the counter first makes row numbers ascend in commit order, for `read_checkins_after`.
            increment_counter(connection, "posted_rows", len(checkin_rows))
            new_visits = connection.execute(self._insert_checkins, checkin_rows).all() if checkin_rows else []
            if len(new_visits) < len(checkin_rows):
                increment_counter(connection, "posted_rows", len(new_visits) - len(checkin_rows))
            new_feedback = self._add_feedback(connection, feedback_rows)
            interactions = [
                Interaction(row.user_id, row.poi_id, row.unix_time, list_id=visit_list_ids[tuple(row)])
                for row in new_visits
            ]
            interactions += [
                Interaction(row.user_id, row.poi_id, row.unix_time, is_visit=False, list_id=row.list_id)
                for row in new_feedback
                if row.event == "click"
            ]
            credit_interactions(connection, interactions)
        return len(new_visits) + len(new_feedback)

    def ingest(self, checkins: Checkins) -> IngestResult:
        """Store a file's check-ins, feedback and places in one transaction, except for rows that were deleted.

        Raises:
          PoirecError: An id or label cannot be stored.
        """
        rows = build_checkin_rows(checkins)
        places = build_place_rows(checkins)
        feedback_rows = build_feedback_rows(checkins)
        stored_count = 0
        with self._database.begin() as connection:
            lock_deletions(connection)
            tombstones = Tombstones(connection)
            is_deleted = tombstones.mark_deleted_rows(rows)
            rows = rows[~is_deleted]
            for start in range(0, len(rows), INGEST_BATCH_ROWS):
                batch = rows[start : start + INGEST_BATCH_ROWS].to_dict("records")
                stored_count += len(connection.execute(self._insert_checkins, batch).all())
            increment_counter(connection, "ingested_rows", stored_count)
            feedback_rows = feedback_rows[~tombstones.mark_deleted_rows(feedback_rows)]
            feedback_count = len(self._add_feedback(connection, feedback_rows.to_dict("records")))
            if places:
                self._replace_places(connection, places)
        self.impressions.credit_ingested_events()
        return IngestResult(stored_count, len(rows) - stored_count, int(is_deleted.sum()), feedback_count)

    def put_place(self, poi_id: str, attributes: Mapping[str, Any]) -> StoredPlace:
        """Add a place or set some of its columns, and return the whole row."""
        insert = self._database.build_insert(PLACES).values(poi_id=poi_id, amendment=True, **attributes)
        upsert = insert.on_conflict_do_update(index_elements=["poi_id"], set_={"poi_id": poi_id, **attributes})
        with self._database.begin() as connection:
            connection.execute(upsert)
            increment_counter(connection, "place_changes", 1)
            return StoredPlace(*connection.execute(queries.PLACES_BY_ID, {"poi_ids": [poi_id]}).one())

    def delete_user(self, user_id: str) -> int:
        """Delete all of a user's rows, leave a tombstone, and return how many check-ins there were.

        Raises:
          TimeoutError: The rows are deleted, but a long read keeps them in SQLite's log. Call it again.
        """
        statement = CHECKINS.delete().where(CHECKINS.c.user_id == user_id).returning(CHECKINS.c.unix_time)
        with self._database.begin() as connection:
            lock_deletions(connection)
            lock_events(connection)
            increment_counter(connection, "preference_changes", 1)
            deleted_times = connection.scalars(statement).all()
            point_times = connection.scalars(sql.select(TRACES.c.last_point_time).filter_by(user_id=user_id)).all()
            for table in (FEEDBACK, USERS, IMPRESSIONS, TRACES, STAYS):
                deleted_count = connection.execute(table.delete().filter_by(user_id=user_id)).rowcount
                increment_counter(connection, "deleted_activity_rows", deleted_count)
            # A fast clock may have dated a deleted row after the deletion.
            Tombstones(connection).add_user(user_id, max([int(time.time()), *deleted_times, *point_times]))
            increment_counter(connection, "deleted_rows", len(deleted_times))
        self._erase_after_deletion()
        return len(deleted_times)

    def delete_checkin(self, user_id: str, poi_id: str, unix_time: int) -> int:
        """Delete one check-in, and return 1, or 0 if there is none. Otherwise the same as `delete_user`."""
        statement = CHECKINS.delete().filter_by(user_id=user_id, poi_id=poi_id, unix_time=unix_time)
        with self._database.begin() as connection:
            lock_deletions(connection)
            deleted_count = connection.execute(statement).rowcount
            if deleted_count:
                Tombstones(connection).add_checkin(user_id, poi_id, unix_time, int(time.time()))
                delete_stay(connection, user_id, poi_id, unix_time)
                increment_counter(connection, "deleted_rows", deleted_count)
        self._erase_after_deletion()
        return deleted_count

    def erase_deleted_rows(self) -> None:
        """Rebuild a SQLite file if rows were deleted since the last rebuild. PostgreSQL vacuums by itself.

        Raises:
          TimeoutError: A long read keeps the rows in SQLite's log.
        """
        if not isinstance(self._database, SqliteDatabase):
            return
        state = self.read_state()
        deleted_count = state.deleted_rows + state.deleted_activity_rows
        if state.erased_rows != deleted_count:
            self._database.truncate_log()  # Fails before the costly step if a long read is under way.
            self._database.rebuild_file()
            self._database.truncate_log()
            self.write_state(erased_rows=deleted_count)

    def read_history(self, user_id: str, until: int = LATEST_TIME, limit: int = 2**31 - 1) -> list[StoredCheckin]:
        """Return the user's latest `limit` check-ins up to the Unix time `until`, oldest first."""
        return self._read_checkins(queries.HISTORY, user_id=user_id, until=until, limit=limit)[::-1]

    def read_last_visit(self, user_id: str, poi_id: str) -> StoredCheckin | None:
        """Return the user's latest check-in at the place, if any."""
        return next(iter(self._read_checkins(queries.LAST_VISIT, user_id=user_id, poi_id=poi_id)), None)

    def read_recent_checkins(self, since: int, until: int, limit: int, limit_per_user: int) -> list[StoredCheckin]:
        """Return the latest `limit` check-ins between two Unix times, newest first, with a limit for each user.

        A window function would sort the whole period. This reads pages of the time index, and each query excludes
        the users who have reached their limit.
        """
        selected: list[StoredCheckin] = []
        row_counts = Counter[str]()
        cursor = {"until": until, "before_row": 2**63 - 1}
        while len(selected) < limit:
            capped_users = [user_id for user_id, count in row_counts.items() if count >= limit_per_user]
            page = self._read_checkins(queries.RECENT_PAGE, since=since, excluded=capped_users, limit=limit, **cursor)
            for checkin in page:
                row_counts[checkin.user_id] += 1
                if row_counts[checkin.user_id] <= limit_per_user:
                    selected.append(checkin)
            if len(page) < limit:
                break
            cursor = {"until": page[-1].unix_time, "before_row": page[-1].poirec_row}
        return selected[:limit]

    def read_checkins_after(self, row_number: int, limit: int) -> list[StoredCheckin]:
        """Return the first `limit` check-ins whose `poirec_row` exceeds `row_number`, in that order."""
        return self._read_checkins(queries.CHECKINS_AFTER, row_number=row_number, limit=limit)

    def read_last_row_number(self) -> int:
        """Return the highest `poirec_row`, or 0 for an empty store."""
        return self._database.read_rows(queries.LAST_ROW_NUMBER)[0].row_number or 0

    def has_checkins_at(self, poi_id: str) -> bool:
        """Return whether anyone has checked in at the place."""
        return bool(self._database.read_rows(queries.ANY_VISIT, poi_id=poi_id))

    def read_checkin_labels(self, poi_id: str) -> list[tuple[str, str]]:
        """Return the distinct pairs of category and name that check-ins have given the place."""
        return [(row.category, row.name) for row in self._database.read_rows(queries.CHECKIN_LABELS, poi_id=poi_id)]

    def read_places(self, poi_ids: Sequence[str]) -> dict[str, StoredPlace]:
        """Return the operator's rows for those of `poi_ids` that have one, by id."""
        places = {}
        for start in range(0, len(poi_ids), MAX_IDS_PER_QUERY):
            for row in self._database.read_rows(
                queries.PLACES_BY_ID, poi_ids=poi_ids[start : start + MAX_IDS_PER_QUERY]
            ):
                places[row.poi_id] = StoredPlace(*row)
        return places

    def read_withdrawn_places(self) -> dict[str, bool]:
        """Return the ids of the places that are closed or marked not public, each with whether it is closed."""
        return {row.poi_id: bool(row.closed) for row in self._database.read_rows(queries.WITHDRAWN_PLACES)}

    def read_state(self) -> StoreState:
        """Return the counters, from one snapshot."""
        return StoreState(**dict(self._database.read_rows(queries.STATE_VALUES)))

    def write_state(self, **values: int) -> None:
        """Set fields of `StoreState` in one transaction."""
        with self._database.begin() as connection:
            for name, value in values.items():
                connection.execute(STATE.update().where(STATE.c.name == name).values(value=value))

    def compute_fingerprint(self) -> int:
        """Return a number that changes with every write of check-ins or places. It scans no table."""
        state = self.read_state()
        # The last row number reveals rows that were inserted with plain SQL.
        posted_changes = state.posted_rows + state.revised_rows
        counters = (posted_changes, state.ingested_rows, state.deleted_rows, state.place_changes)
        text = f"{counters} {self.read_last_row_number()}"
        return int(hashlib.sha256(text.encode()).hexdigest()[:15], 16)

    def acquire_lease(self, seconds: float, held_until: int | None = None) -> int | None:
        """Acquire the lease that lets one server at a time update the model.

        Args:
          seconds: The lease's duration from now. 0 releases it.
          held_until: To renew or release a lease, the value that this method last returned.

        Returns:
          The expiry in Unix milliseconds, or None if another server holds the lease.
        """
        now = time.time_ns() // 10**6
        is_available = STATE.c.value < now if held_until is None else STATE.c.value == held_until
        expiry = now + int(1000 * seconds)
        statement = STATE.update().where(STATE.c.name == "lease_until", is_available).values(value=expiry)
        with self._database.begin() as connection:
            return expiry if connection.execute(statement).rowcount else None

    def _read_checkins(self, query: sql.Executable, **parameters: Any) -> list[StoredCheckin]:
        return list(map(StoredCheckin._make, self._database.read_rows(query, **parameters)))

    def _add_feedback(self, connection: sql.Connection, rows: list[dict[str, Any]]) -> Sequence[Any]:
        """Insert rows of `poirec_feedback`, and return the new ones."""
        if not rows:
            return []
        increment_counter(connection, "preference_changes", 1)
        return connection.execute(self._insert_feedback, rows).all()

    def _replace_places(self, connection: sql.Connection, places: list[dict[str, Any]]) -> None:
        insert = self._database.build_insert(PLACES)
        new_values: dict[str, Any] = {}
        for name, value in insert.excluded.items():
            stated_value = sql.func.nullif(value, "") if isinstance(value.type, sql.Text) else value
            merged_value = sql.func.coalesce(stated_value, PLACES.c[name])
            is_merged = sql.true() if name in _PERSISTENT_PLACE_COLUMNS else insert.excluded.amendment
            new_values[name] = sql.case((is_merged, merged_value), else_=value)
        # An amended row of a complete file remains one.
        new_values["amendment"] = insert.excluded.amendment & PLACES.c.amendment
        connection.execute(insert.on_conflict_do_update(index_elements=["poi_id"], set_=new_values), places)
        increment_counter(connection, "place_changes", 1)

    def _erase_after_deletion(self) -> None:
        if isinstance(self._database, SqliteDatabase):
            self._database.truncate_log()
            if self._database.path.stat().st_size <= MAX_INLINE_REBUILD_BYTES:
                self.erase_deleted_rows()

    def _convert_error(self, action: str, error: BaseException | None) -> None:
        if isinstance(error, sql.exc.SQLAlchemyError):
            cause = format_database_error(self.address, error)
            raise PoirecError(f"Can't {action} {redact_password(self.address)}: {cause}") from None


def _create_database(url: str, timeout_seconds: float) -> Database:
    if url.startswith("sqlite"):
        return SqliteDatabase(url, timeout_seconds)
    if url.startswith("postgres"):
        return PostgresDatabase(url, timeout_seconds)
    raise PoirecError(f"A store must be in SQLite or PostgreSQL; got {redact_password(url)}.")
