"""Aggregates of the check-ins by user and by place, for the operator's searches and audiences."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import sqlalchemy as sql

from poirec_tf.data.arrays import Array
from poirec_tf.inference.history import History
from poirec_tf.storage.database import Database
from poirec_tf.storage.records import StoredPlace
from poirec_tf.storage.schema import CHECKINS, PLACES

_COLUMNS = CHECKINS.c
_MAX_IDS_PER_QUERY = 1_000
_ROWS_PER_BATCH = 500
_VISIT_DTYPE = np.dtype(
    [
        ("user_id", object),
        ("poi_id", object),
        ("category", object),
        ("time", np.int64),
        ("latitude", float),
        ("longitude", float),
    ]
)


class UserSummary(NamedTuple):
    """A user's counts, and the Unix time of their latest check-in."""

    user_id: str
    checkin_count: int
    place_count: int
    last_time: int


class PlaceSummary(NamedTuple):
    """A place's counts, with the mean position and one of the labels that its check-ins give."""

    poi_id: str
    checkin_count: int = 0
    visitor_count: int = 0
    latitude: float | None = None
    longitude: float | None = None
    category: str = ""
    name: str = ""


_USER_SUMMARIES = sql.select(
    _COLUMNS.user_id, sql.func.count(), sql.func.count(_COLUMNS.poi_id.distinct()), sql.func.max(_COLUMNS.unix_time)
).group_by(_COLUMNS.user_id)
_PLACE_SUMMARIES = sql.select(
    _COLUMNS.poi_id,
    sql.func.count(),
    sql.func.count(_COLUMNS.user_id.distinct()),
    sql.func.avg(_COLUMNS.latitude),
    sql.func.avg(_COLUMNS.longitude),
    sql.func.max(_COLUMNS.category),
    sql.func.max(_COLUMNS.name),
).group_by(_COLUMNS.poi_id)


class SummaryReader:
    """The aggregates of a `Store`. Thread-safe."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def search_users(self, text: str, limit: int, offset: int, most_active_first: bool = False) -> list[UserSummary]:
        """Return a page of the users with check-ins whose id contains `text` in any case.

        They are ordered by id. With `most_active_first`, an exact match leads, and the rest follow by check-in count.
        """
        page = sql.select(_COLUMNS.user_id).group_by(_COLUMNS.user_id).limit(limit).offset(offset)
        if text:
            # On an aggregate, the comparison runs once for each user and not for each row.
            page = page.having(sql.func.min(_COLUMNS.user_id).icontains(text, autoescape=True))
        if most_active_first:
            page = page.order_by(_COLUMNS.user_id != text, sql.func.count().desc())
        user_ids = [user_id for (user_id,) in self._database.read_rows(page.order_by(_COLUMNS.user_id))]
        rows = self._database.read_rows(_USER_SUMMARIES.where(_COLUMNS.user_id.in_(user_ids)))
        summaries = {row.user_id: UserSummary(*row) for row in rows}
        return [summaries[user_id] for user_id in user_ids if user_id in summaries]

    def read_checkin_counts(self) -> dict[str, int]:
        """Return the number of check-ins at each visited place. This scans an index of all check-ins."""
        return dict(self._database.read_rows(sql.select(_COLUMNS.poi_id, sql.func.count()).group_by(_COLUMNS.poi_id)))

    def read_place_summaries(self, poi_ids: Sequence[str]) -> list[PlaceSummary]:
        """Summarize each of `poi_ids`, in order. The counts of a place without check-ins are 0."""
        summaries = {}
        for start in range(0, len(poi_ids), _MAX_IDS_PER_QUERY):
            query = _PLACE_SUMMARIES.where(_COLUMNS.poi_id.in_(poi_ids[start : start + _MAX_IDS_PER_QUERY]))
            summaries.update({row.poi_id: PlaceSummary(*row) for row in self._database.read_rows(query)})
        return [summaries.get(poi_id) or PlaceSummary(poi_id) for poi_id in poi_ids]

    def read_local_visit_times(self, poi_id: str) -> list[int]:
        """Return the wall-clock time of each check-in at a place, in seconds since 1970."""
        query = sql.select(_COLUMNS.unix_time + 60 * _COLUMNS.utc_offset_minutes).where(_COLUMNS.poi_id == poi_id)
        return [local_time for (local_time,) in self._database.read_rows(query)]

    def read_listed_places(self) -> list[StoredPlace]:
        """Return the operator's whole table."""
        query = sql.select(*(PLACES.c[name] for name in StoredPlace._fields))
        return list(map(StoredPlace._make, self._database.read_rows(query)))

    def read_last_checkin_time(self) -> int:
        """Return the Unix time of the latest check-in, or 0 if there is none."""
        return self._database.read_rows(sql.select(sql.func.max(_COLUMNS.unix_time)))[0][0] or 0

    def read_all_visits(self, since: int, until: int) -> tuple[Array, History]:
        """Return the [rows] user ids and the check-ins between two Unix times, oldest first.

        The check-ins have no names, and UTC offsets of 0.
        """
        query = sql.select(
            _COLUMNS.user_id,
            _COLUMNS.poi_id,
            sql.func.coalesce(sql.func.nullif(_COLUMNS.completed_category, ""), _COLUMNS.category),
            _COLUMNS.unix_time,
            _COLUMNS.latitude,
            _COLUMNS.longitude,
        )
        # Adding 0 rules out the time index. For a long period, a sequential scan is several times as fast.
        query = query.where((_COLUMNS.unix_time + 0).between(since, until))
        with self._database.connect() as connection:
            batches = connection.execute(query).partitions(_ROWS_PER_BATCH)
            arrays = [np.fromiter(map(tuple, rows), _VISIT_DTYPE, len(rows)) for rows in batches]
        table = np.concatenate([np.zeros(0, _VISIT_DTYPE), *arrays])
        order = table["time"].argsort(kind="stable")
        visits = History(
            poi_ids=table["poi_id"][order],
            categories=table["category"][order],
            names=np.full(len(table), "", object),
            times=table["time"][order],
            utc_offsets=np.zeros(len(table), np.int64),
            latitudes=table["latitude"][order],
            longitudes=table["longitude"][order],
        )
        return table["user_id"][order], visits
