"""From points to stays, and from stays to visits at catalogue places or personal places."""

import itertools
import operator
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from poirec_tf.data.checkins import create_empty_checkins
from poirec_tf.data.place_table import build_place_table
from poirec_tf.data.preprocessing.timezones import compute_utc_offsets, find_timezones
from poirec_tf.data.privacy import MIN_VISITORS_HOME_LIKE, PrivacyPolicy
from poirec_tf.data.traces.matching import PLACE_COLUMNS, Locate, locate_by_popularity
from poirec_tf.data.traces.personal_places import assign_personal_places
from poirec_tf.data.traces.sorting import PointChunk, sort_by_user_and_period
from poirec_tf.data.traces.stays import PointCounts, Stay, StayDetector, StaySettings

MIN_MATCH_PROBABILITY = 0.5


class DetectedStays(NamedTuple):
    """A table from `build_stay_table`, and the counts of all users' points."""

    stays: pd.DataFrame
    counts: PointCounts


def detect_stays(chunks: Iterable[PointChunk], settings: StaySettings) -> DetectedStays:
    """Run a `StayDetector` over each user's points, which may come in any order."""
    user_stays = {}
    totals: Counter[str] = Counter()
    for user_id, batches in itertools.groupby(sort_by_user_and_period(chunks), operator.attrgetter("user_id")):
        detector = StayDetector(settings)
        stays = [stay for batch in batches for stay in detector.add_points(batch.points)]
        user_stays[user_id] = stays + detector.finish_trace()
        totals.update(asdict(detector.counts))
    return DetectedStays(build_stay_table(user_stays), PointCounts(**totals))


def build_stay_table(user_stays: dict[str, list[Stay]]) -> pd.DataFrame:
    """Return `user_id`, the fields of `Stay` and the local `utc_offset` in minutes, in the order given."""
    rows = [(user_id, *stay) for user_id, stays in user_stays.items() for stay in stays]
    dtypes = {"user_id": str, **Stay.__annotations__}
    table = pd.DataFrame(rows, columns=list(dtypes)).astype(dtypes)
    zones = find_timezones(table.latitude.to_numpy(), table.longitude.to_numpy())
    offsets = compute_utc_offsets(zones, table.time.to_numpy(float), is_wall_clock=False)
    return table.assign(utc_offset=offsets.astype(np.int16))


def select_matchable_places(listed: pd.DataFrame) -> pd.DataFrame:
    """Return the `PLACE_COLUMNS` of a places table's open places that are not hidden and do not look like homes."""
    table = build_place_table(create_empty_checkins().rows, listed, PrivacyPolicy())
    table = table[~table.closed & (table.visitors_needed < MIN_VISITORS_HOME_LIKE)]
    return table.rename_axis("poi_id").reset_index()[PLACE_COLUMNS]


def create_popularity_locator(listed: pd.DataFrame | None) -> Locate | None:
    """Return a `Locate` over a places table's matchable places, or None if it has none."""
    if listed is None:
        return None
    places = select_matchable_places(listed)
    return None if places.empty else partial(locate_by_popularity, places)


def assign_places(stays: pd.DataFrame, locate: Locate | None) -> pd.DataFrame:
    """Give each stay a place: the catalogue's if it is probable enough, and else a personal one.

    Args:
      stays: From `build_stay_table`, with all of each user's stays in time order.

    Returns:
      `stays` with `poi_id`, `category`, `name` and `is_matched`. A matched row has its place's position.
    """
    return match_visits(add_personal_places(stays), locate)


def add_personal_places(stays: pd.DataFrame) -> pd.DataFrame:
    """Run the first step of `assign_places`, which leaves every stay unmatched at its personal place."""
    poi_ids = np.full(len(stays), "", object)
    categories = np.full(len(stays), "", object)
    for user_id, rows in stays.groupby("user_id").indices.items():
        poi_ids[rows], categories[rows] = assign_personal_places(user_id, stays.iloc[rows])
    return stays.assign(poi_id=poi_ids, category=categories, name="", is_matched=False)


def match_visits(visits: pd.DataFrame, locate: Locate | None) -> pd.DataFrame:
    """Run the second step of `assign_places`, on any rows of the first. A home or workplace is never located."""
    matchable_visits = visits[visits.category == ""]
    if locate is None or matchable_visits.empty:
        return visits
    matches = locate(matchable_visits)
    matches = matches[matches.probability > MIN_MATCH_PROBABILITY]
    if matches.empty:
        return visits
    matched_visits = visits.copy()
    for column in PLACE_COLUMNS:
        matched_visits.loc[matches.index, column] = matches[column].astype(visits[column].dtype)
    matched_visits.loc[matches.index, "is_matched"] = True
    return matched_visits
