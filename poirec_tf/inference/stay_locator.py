"""Matching of a trace's stays to places through the service's `locate`, for the batch and the app API alike."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd

from poirec_tf.data.summary import format_iso_time
from poirec_tf.data.traces.matching import MATCH_COLUMNS, Locate, locate_by_popularity
from poirec_tf.data.traces.visits import MIN_MATCH_PROBABILITY, select_matchable_places
from poirec_tf.inference.history import History, HistorySource
from poirec_tf.inference.locate import MAX_ACCURACY_M
from poirec_tf.inference.options import parse_options
from poirec_tf.inference.preferences import NO_PREFERENCES, Preferences
from poirec_tf.inference.service import RecommendationService


@dataclass(frozen=True)
class PriorSource:
    """The `HistorySource` of a stay's prior. It has no live activity, so a match is independent of other users' traces.

    Attributes:
      withdrawn_places: As from `HistorySource.get_withdrawn_places`.
      detected_visits: The (Unix time, place id) of the check-ins that came from the trace itself. They are omitted,
        so that a wrong match doesn't raise the probability of the same error at the next stay.
    """

    source: HistorySource
    withdrawn_places: Mapping[str, bool] = field(default_factory=dict)
    detected_visits: Collection[tuple[int, str]] = ()

    def get_history(self, user_id: str, until: int) -> History:
        """Return the user's check-ins up to the Unix time `until`, without `detected_visits`."""
        history = self.source.get_history(user_id, until)
        keys = zip(history.times.tolist(), history.poi_ids.tolist(), strict=True)
        return history[np.array([key not in self.detected_visits for key in keys], bool)]

    def get_recent_activity(self, since: int, until: int) -> None:
        """Return no activity."""

    def get_preferences(self, user_id: str) -> Preferences:
        """Return no preferences, which `locate` doesn't use."""
        return NO_PREFERENCES

    def get_withdrawn_places(self) -> Mapping[str, bool]:
        """Return `withdrawn_places`."""
        return self.withdrawn_places


def locate_by_model(service: RecommendationService, source: PriorSource, stays: pd.DataFrame) -> pd.DataFrame:
    """Run `locate` at each stay's position and start time. With `service` and `source` bound, this is a `Locate`."""
    matches = {}
    for stay in stays.itertuples():
        start_time = format_iso_time(stay.time, stay.utc_offset)
        options = parse_options("recommend", near=(stay.latitude, stay.longitude), at=start_time, k=1)
        (candidates,) = service.locate_users(source, [stay.user_id], options, min(stay.accuracy_m, MAX_ACCURACY_M))
        for place in candidates.results:
            matches[stay.Index] = place._asdict() | {"probability": place.score}
    return pd.DataFrame(list(matches.values()), index=list(matches), columns=MATCH_COLUMNS)


def create_model_locator(service: RecommendationService, source: HistorySource, listed: pd.DataFrame | None) -> Locate:
    """Return a `Locate` with the model's prior.

    Args:
      source: The users' other check-ins.
      listed: A places table. Its closed and hidden places are never matched. Those that the model lacks have no
        prior, so they are matched by popularity.
    """
    if listed is None:
        return partial(locate_by_model, service, PriorSource(source))
    places = select_matchable_places(listed)
    withdrawn_places = dict.fromkeys(listed.poi_id[~listed.poi_id.isin(places.poi_id)], True)
    locate_known_places = partial(locate_by_model, service, PriorSource(source, withdrawn_places))
    if places.empty:
        return locate_known_places

    def locate_stays(stays: pd.DataFrame) -> pd.DataFrame:
        matches = locate_by_popularity(places, stays)
        is_known = matches.poi_id.isin(list(service.find_places(matches.poi_id)))
        new_matches = matches[~is_known & (matches.probability > MIN_MATCH_PROBABILITY)]
        return pd.concat([new_matches, locate_known_places(stays.drop(new_matches.index))])

    return locate_stays
