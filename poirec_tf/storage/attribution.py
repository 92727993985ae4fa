"""Credits visits and clicks to the lists that preceded them. Crediting an event again changes nothing."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson
import sqlalchemy as sql

from poirec_tf.data.arrays import DAY
from poirec_tf.storage.counters import increment_counter
from poirec_tf.storage.schema import IMPRESSIONS

ATTRIBUTION_WINDOW_SECONDS = DAY
# The lists whose next check-in is counted in `StoreState`.
MONITORED_LIST_NAMES = ("next", "suggestions")
TOP_COUNT = 10
# The `user_id` of an impression of `similar`, which is requested without one.
NO_USER = ""
_EVENTS_PER_QUERY = 1_000

_COLUMNS = IMPRESSIONS.c
_CANDIDATE_IMPRESSIONS = (
    IMPRESSIONS.select()
    .where(
        _COLUMNS.user_id.in_(sql.bindparam("user_ids", expanding=True)),
        _COLUMNS.shown_at.between(sql.bindparam("since"), sql.bindparam("until")),
    )
    .order_by(_COLUMNS.shown_at.desc(), _COLUMNS.list_id.desc())
)
_SET_FLAG_STATEMENTS = {
    column: IMPRESSIONS.update()
    .where(_COLUMNS.list_id == sql.bindparam("flagged_id"), ~_COLUMNS[column])
    .values({column: True})
    for column in ("is_visited", "is_clicked", "is_followed")
}


class Interaction(NamedTuple):
    """A visit or a click. With a `list_id`, only that list can be credited."""

    user_id: str
    poi_id: str
    unix_time: int
    is_visit: bool = True
    list_id: str | None = None


def credit_interactions(connection: sql.Connection, interactions: Sequence[Interaction]) -> None:
    """Credit each interaction to the latest list that held its place, within `ATTRIBUTION_WINDOW_SECONDS`.

    The transaction must hold `lock_events`.
    """
    interactions = sorted(interactions, key=lambda interaction: interaction.unix_time)
    for start in range(0, len(interactions), _EVENTS_PER_QUERY):
        batch = interactions[start : start + _EVENTS_PER_QUERY]
        parameters = {
            "user_ids": list({interaction.user_id for interaction in batch}),
            "since": batch[0].unix_time - ATTRIBUTION_WINDOW_SECONDS,
            "until": batch[-1].unix_time,
        }
        impressions_by_user: dict[str, list[Any]] = {}
        for impression in connection.execute(_CANDIDATE_IMPRESSIONS, parameters):
            impressions_by_user.setdefault(impression.user_id, []).append(impression)
        for interaction in batch:
            _credit_interaction(connection, interaction, impressions_by_user.get(interaction.user_id, []))


def _credit_interaction(connection: sql.Connection, interaction: Interaction, newest_first: Sequence[Any]) -> None:
    impressions = [impression for impression in newest_first if _is_in_window(interaction, impression)]
    if interaction.is_visit:
        _count_next_checkin(connection, interaction.poi_id, impressions)
    if interaction.list_id:
        named = IMPRESSIONS.select().where(
            _COLUMNS.list_id == interaction.list_id, _COLUMNS.user_id.in_([interaction.user_id, NO_USER])
        )
        impressions = [impression for impression in connection.execute(named) if _is_in_window(interaction, impression)]
    for impression in impressions:
        if interaction.poi_id in orjson.loads(impression.poi_ids):
            _set_flag(connection, impression, "is_visited" if interaction.is_visit else "is_clicked")
            return


def _is_in_window(interaction: Interaction, impression: Any) -> bool:
    start = impression.credit_from if interaction.is_visit else impression.shown_at
    return bool(start <= interaction.unix_time <= impression.shown_at + ATTRIBUTION_WINDOW_SECONDS)


def _count_next_checkin(connection: sql.Connection, poi_id: str, newest_first: Sequence[Any]) -> None:
    for list_name in MONITORED_LIST_NAMES:
        latest = next((impression for impression in newest_first if impression.list_name == list_name), None)
        if latest is not None and _set_flag(connection, latest, "is_followed"):
            increment_counter(connection, f"followed_{list_name}", 1)
            if poi_id in orjson.loads(latest.poi_ids)[:TOP_COUNT]:
                increment_counter(connection, f"top_ten_{list_name}", 1)


def _set_flag(connection: sql.Connection, impression: Any, column: str) -> bool:
    """Set a boolean column of an impression's row, and return whether it was false before."""
    if getattr(impression, column):
        return False
    return bool(connection.execute(_SET_FLAG_STATEMENTS[column], {"flagged_id": impression.list_id}).rowcount)
