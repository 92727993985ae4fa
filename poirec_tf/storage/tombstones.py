"""Records of deletions, which keep a later ingest or GPS point from restoring the rows. They hold no plain id."""

import hmac
import json
from collections.abc import Iterable

import numpy as np
import pandas as pd
import sqlalchemy as sql

from poirec_tf.data.arrays import Array
from poirec_tf.storage.schema import KEYS, TOMBSTONES

_WHOLE_USER = ""


class Tombstones:
    """The tombstones of a store, within the transaction of `connection`."""

    def __init__(self, connection: sql.Connection) -> None:
        self._connection = connection
        key_query = sql.select(KEYS.c.value).where(KEYS.c.name == "tombstones")
        self._key = bytes.fromhex(connection.execute(key_query).scalar_one())

    def add_user(self, user_id: str, deleted_at: int) -> None:
        """Record that the user's check-ins up to the Unix time `deleted_at` are deleted."""
        self._add_tombstone(self._compute_digest(user_id), _WHOLE_USER, deleted_at)

    def add_checkin(self, user_id: str, poi_id: str, unix_time: int, deleted_at: int) -> None:
        """Record that one check-in is deleted."""
        self._add_tombstone(self._compute_digest(user_id), self._compute_digest(user_id, poi_id, unix_time), deleted_at)

    def has_checkin(self, user_id: str, poi_id: str, unix_time: int) -> bool:
        """Return whether `add_checkin` has recorded this check-in."""
        query = TOMBSTONES.select().filter_by(
            user_digest=self._compute_digest(user_id), checkin_digest=self._compute_digest(user_id, poi_id, unix_time)
        )
        return bool(self._connection.execute(query).all())

    def find_deletion_times(self, user_ids: Iterable[str]) -> dict[str, int]:
        """Return the Unix time up to which each user is deleted, for those of `user_ids` who are."""
        user_ids_by_digest = {self._compute_digest(user_id): user_id for user_id in user_ids}
        query = TOMBSTONES.select().where(
            TOMBSTONES.c.user_digest.in_(user_ids_by_digest), TOMBSTONES.c.checkin_digest == _WHOLE_USER
        )
        return {user_ids_by_digest[row.user_digest]: row.deleted_at for row in self._connection.execute(query)}

    def mark_deleted_rows(self, rows: pd.DataFrame) -> Array:
        """Return a boolean mask of the deleted rows, from the columns `user_id`, `poi_id` and `unix_time`."""
        is_deleted = np.zeros(len(rows), bool)
        tombstones_by_user: dict[str, dict[str, int]] = {}
        for tombstone in self._connection.execute(TOMBSTONES.select()):
            tombstones_by_user.setdefault(tombstone.user_digest, {})[tombstone.checkin_digest] = tombstone.deleted_at
        if not tombstones_by_user:
            return is_deleted

        poi_ids = rows.poi_id.to_numpy()
        times = rows.unix_time.to_numpy()
        for user_id, indices in rows.groupby("user_id", observed=True).indices.items():
            tombstones = tombstones_by_user.get(self._compute_digest(user_id))
            if tombstones is None:
                continue
            for index in indices:
                unix_time = int(times[index])
                precedes_user_deletion = unix_time <= tombstones.get(_WHOLE_USER, -np.inf)
                checkin_digest = self._compute_digest(user_id, poi_ids[index], unix_time)
                is_deleted[index] = precedes_user_deletion or checkin_digest in tombstones
        return is_deleted

    def _add_tombstone(self, user_digest: str, checkin_digest: str, deleted_at: int) -> None:
        has_key = (TOMBSTONES.c.user_digest == user_digest) & (TOMBSTONES.c.checkin_digest == checkin_digest)
        previous = self._connection.scalar(TOMBSTONES.delete().where(has_key).returning(TOMBSTONES.c.deleted_at))
        self._connection.execute(
            TOMBSTONES.insert().values(
                user_digest=user_digest, checkin_digest=checkin_digest, deleted_at=max(deleted_at, previous or 0)
            )
        )

    def _compute_digest(self, *values: str | int) -> str:
        return hmac.digest(self._key, json.dumps(values).encode(), "sha256").hex()
