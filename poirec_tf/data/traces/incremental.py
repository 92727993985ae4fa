"""The changes to one user's stored stays and visits after a batch of points."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from poirec_tf.data.traces.matching import Locate
from poirec_tf.data.traces.stays import Stay
from poirec_tf.data.traces.visits import add_personal_places, build_stay_table, match_visits


class StoredStay(NamedTuple):
    """The fields of a `Stay`, and the place that it was given.

    Attributes:
      is_open: Whether later points may still change or remove the stay.
      personal_id, personal_category: From `assign_personal_places`, even if the stay is matched.
      is_pinned: Whether its personal place keeps that id and category, which may have come from a deleted stay.
      is_located: Whether `locate` has been run on its position.
      poi_id: The place of its visit: the match, or else `personal_id`.
    """

    time: int
    end_time: int
    latitude: float
    longitude: float
    accuracy_m: float
    is_open: bool
    personal_id: str
    personal_category: str
    is_pinned: bool
    is_located: bool
    poi_id: str

    def to_stay(self) -> Stay:
        """Return the stay without its place."""
        return Stay(self.time, self.end_time, self.latitude, self.longitude, self.accuracy_m)


class StayUpdate(NamedTuple):
    """All of a user's `stays`, and the `visits` of those that are new or changed, as rows of `assign_places`."""

    stays: list[StoredStay]
    visits: pd.DataFrame


def update_stays(
    user_id: str,
    stored_stays: Sequence[StoredStay],
    closed_stays: Sequence[Stay],
    open_stays: Sequence[Stay],
    locate: Locate | None,
) -> StayUpdate:
    """Replace the open ones of `stored_stays`, and assign places as `assign_places` would for the whole trace.

    A stay is located again only if its position or personal place has changed, so a new model rewrites no history.

    Args:
      closed_stays, open_stays: From `StayDetector.add_points` and `StayDetector.get_open_stays`.
      locate: None leaves stays unmatched, until a call that has one.
    """
    stays = [*(stay.to_stay() for stay in stored_stays if not stay.is_open), *closed_stays, *open_stays]
    previous_stays = {stay.time: stay for stay in stored_stays}
    visits = add_personal_places(build_stay_table({user_id: stays}))
    visits = _restore_pinned_places(visits, [stay for stay in stored_stays if stay.is_pinned])

    updated_stays = []
    is_changed = []
    for stay, personal_id, category in zip(stays, visits.poi_id.tolist(), visits.category.tolist(), strict=True):
        previous = previous_stays.get(stay.time)
        updated = StoredStay(
            *stay,
            is_open=stay in open_stays,
            personal_id=personal_id,
            personal_category=category,
            is_pinned=previous is not None and previous.is_pinned,
            is_located=locate is not None and not category,
            poi_id=personal_id,
        )
        if previous is not None and _is_visit_current(previous, updated):
            updated_stays.append(updated._replace(is_located=previous.is_located, poi_id=previous.poi_id))
            is_changed.append(False)
        else:
            updated_stays.append(updated)
            is_changed.append(True)

    changed_visits = match_visits(visits[np.array(is_changed, bool)], locate)
    for index, poi_id in changed_visits.poi_id.items():
        updated_stays[index] = updated_stays[index]._replace(poi_id=poi_id)
    return StayUpdate(updated_stays, changed_visits)


def _restore_pinned_places(visits: pd.DataFrame, pinned_stays: Sequence[StoredStay]) -> pd.DataFrame:
    """Give each cluster that has a pinned stay that stay's id, and its category unless the cluster has its own."""
    if not pinned_stays:
        return visits
    cluster_ids = dict(zip(visits.time.tolist(), visits.poi_id.tolist(), strict=True))
    stays_by_cluster = {cluster_ids[stay.time]: stay for stay in pinned_stays if stay.time in cluster_ids}
    restored = visits.copy()
    for cluster_id, stay in stays_by_cluster.items():
        is_in_cluster = visits.poi_id == cluster_id
        restored.loc[is_in_cluster, "poi_id"] = stay.personal_id
        restored.loc[is_in_cluster & (visits.category == ""), "category"] = stay.personal_category
    return restored


def _is_visit_current(previous: StoredStay, updated: StoredStay) -> bool:
    """Return whether the visit that was stored for `previous` holds for `updated` too."""
    return (
        (previous.latitude, previous.longitude) == (updated.latitude, updated.longitude)
        and previous.accuracy_m == updated.accuracy_m
        and previous.personal_id == updated.personal_id
        and previous.personal_category == updated.personal_category
        and (previous.is_located or not updated.is_located)
    )
