"""Ranks users by how likely they are to visit one place in the coming days.

The next-place model answers "where, given that the user goes out now?". An audience also depends on whether a user goes
out at all, so it is a Poisson regression on their recent activity and their affinity to the place. It reads only the
place's position and labels, and so applies to a place without visitors.
"""

import time
from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from poirec_tf.data.arrays import DAY, Array, mark_first_visits
from poirec_tf.data.feedback import Feedback
from poirec_tf.data.geo import compute_distance_km, to_points
from poirec_tf.data.preprocessing.timezones import resolve_timestamp
from poirec_tf.data.privacy import PrivacyPolicy
from poirec_tf.data.taxonomy import HOME, SENSITIVE, UNKNOWN, KindClassifier, get_kind
from poirec_tf.errors import NotFoundError, PoirecError
from poirec_tf.inference.audience_options import AudienceOptions
from poirec_tf.inference.candidates import Candidate
from poirec_tf.inference.history import History
from poirec_tf.inference.preferences import Preferences, group_feedback_by_user
from poirec_tf.inference.user_context import parse_request_time

# Only the check-ins of this period are read.
LOOKBACK_SECONDS = 365 * DAY
SHORT_DECAY_DAYS = 14
LONG_DECAY_DAYS = 60
LOCAL_SCALE_KM = 0.3
DISTRICT_SCALE_KM = 1.5
# The log of the expected visits a day is linear in these features. Each has a coefficient for a user who has not
# visited the place, and one for a user who has. Fitted by `pipelines/audience.py`.
COEFFICIENTS = {
    "intercept": (-6.53, -4.79),
    "recent_visits": (0.0, 0.0),
    "inactive_days": (-0.21, -0.3),
    "recent_local_visits": (0.09, 0.11),
    "recent_district_visits": (0.09, 0.0),
    "recent_category_visits": (0.06, 0.0),
    "local_share": (0.38, 0.28),
    "category_share": (0.32, 0.12),
    "visits_here": (0.0, 1.7),
}


class AudiencePlace(NamedTuple):
    """A public place to find an audience for."""

    poi_id: str
    latitude: float
    longitude: float
    category: str
    subkind: str


class AudienceMember(NamedTuple):
    """One row of an audience. `score` estimates the probability of a visit, and is not calibrated to the data set."""

    user_id: str
    rank: int
    score: float


class AudienceSource(Protocol):
    """Provides the data that an audience needs: from check-ins in memory, or from the store."""

    def load_audience_scorer(self, now: int) -> "AudienceScorer":
        """Return a scorer of the visits in the `LOOKBACK_SECONDS` up to the Unix time `now`, inclusive."""

    def get_last_checkin_time(self) -> int:
        """Return the Unix time of the latest check-in, or 0 if there is none."""

    def get_place_feedback(self, poi_id: str) -> list[Feedback]:
        """Return every user's feedback on a place."""

    def find_listed_place(self, poi_id: str, policy: PrivacyPolicy) -> AudiencePlace | None:
        """Return a place of the operator's table, if the table shows it to be open and public."""

    def get_withdrawn_places(self) -> Mapping[str, bool]:
        """See `HistorySource.get_withdrawn_places`."""


def describe_listed_place(
    poi_id: str, position: tuple[float, float], classifier: KindClassifier, category: str, name: str, kind: str
) -> AudiencePlace:
    """Build a place from a row of the operator's table. Its subkind is `kind`, or else that of a label."""
    subkind = kind or classifier.classify_category(category)
    return AudiencePlace(poi_id, *position, category, classifier.classify_name(name) if subkind == UNKNOWN else subkind)


def find_audience(
    source: AudienceSource, poi_id: str, catalogued: Candidate | None, policy: PrivacyPolicy, options: AudienceOptions
) -> list[AudienceMember]:
    """Implement `RecommendationService.audience`. `catalogued` is the model's description of the place, if any."""
    places = [source.find_listed_place(poi_id, policy)]
    if catalogued:
        places.append(AudiencePlace(poi_id, *catalogued.position, catalogued.category, catalogued.subkind))
    descriptions = [place for place in places if place]
    if not descriptions or poi_id in source.get_withdrawn_places():
        raise NotFoundError(f"There is no open, public place {poi_id!r}. List a new place in the places table.")
    if any(get_kind(place.subkind) in (HOME, *SENSITIVE) for place in descriptions):
        raise PoirecError(f"The place {poi_id!r} is of a sensitive kind, so its likely visitors are not named.")
    place = descriptions[-1]

    if request_time := parse_request_time(options.at):
        now, _ = resolve_timestamp(request_time.timestamp, (place.latitude, place.longitude))
    else:
        now = min(source.get_last_checkin_time(), int(time.time()))
    scorer = source.load_audience_scorer(now)
    if not len(scorer.user_ids):
        return []
    feedback_by_user = group_feedback_by_user(source.get_place_feedback(poi_id))
    excluded_user_ids = {user_id for user_id, events in feedback_by_user.items() if Preferences(events).disliked_ids}
    return scorer.rank_users(place, options.k, options.days, options.new_only, excluded_user_ids)


class AudienceScorer:
    """Scores the users of `visits` at the Unix time `now`.

    Args:
      row_user_ids: [rows] each visit's user. A user's rows are in time order.
      visits: The same rows, none later than `now`.

    Attributes:
      user_ids: [users] in the order of every returned array.
    """

    def __init__(self, row_user_ids: Array, visits: History, now: int) -> None:
        self._user, self.user_ids = pd.factorize(row_user_ids, sort=True)
        self._place, self._poi_ids = pd.factorize(visits.poi_ids)
        self._category, self._categories = pd.factorize(visits.categories)
        self._points = to_points(visits.latitudes, visits.longitudes)
        age_days = (now - visits.times) / DAY
        self._is_first_visit = mark_first_visits(self._user, self._place)
        self._long_weights = np.exp(-age_days / LONG_DECAY_DAYS)
        self._short_weights = np.exp(-age_days / SHORT_DECAY_DAYS)
        self._place_counts = self._sum_by_user(self._is_first_visit)
        inactive_days = np.full(len(self.user_ids), np.inf)
        np.minimum.at(inactive_days, self._user, age_days)
        self._activity_features = {
            "intercept": np.ones(len(self.user_ids)),
            "recent_visits": np.log(self._sum_by_user(self._short_weights) + 0.1),
            "inactive_days": np.log1p(inactive_days),
        }

    def compute_features(self, place: AudiencePlace) -> dict[str, Array]:
        """Return the [users] values of each feature in `COEFFICIENTS`."""
        center = to_points(np.array([place.latitude]), np.array([place.longitude]))
        distances_km = compute_distance_km(self._points, center)
        is_at_place = (self._poi_ids == place.poi_id)[self._place]
        has_category = (self._categories == place.category)[self._category] & bool(place.category)
        closeness = 1 / (1 + (distances_km / LOCAL_SCALE_KM) ** 2)
        in_district = np.exp(-distances_km / DISTRICT_SCALE_KM) * self._is_first_visit
        return self._activity_features | {
            "recent_local_visits": np.log(self._sum_by_user(self._short_weights * closeness) + 0.01),
            "recent_district_visits": np.log(self._sum_by_user(self._long_weights * in_district) + 0.1),
            "recent_category_visits": np.log(self._sum_by_user(self._long_weights * has_category) + 0.2),
            "local_share": self._compute_log_share(closeness, 0.001),
            "category_share": self._compute_log_share(has_category, 0.02),
            "visits_here": np.log1p(self._sum_by_user(self._long_weights * is_at_place)),
        }

    def mark_previous_visitors(self, poi_id: str) -> Array:
        """Return a [users] mask of those who have visited the place."""
        return np.asarray(self._sum_by_user((self._poi_ids == poi_id)[self._place]) > 0)

    def rank_users(
        self, place: AudiencePlace, k: int, days: float, new_only: bool, excluded_user_ids: set[str]
    ) -> list[AudienceMember]:
        """Return the `k` most likely visitors. `new_only` leaves out those who have visited the place."""
        features = self.compute_features(place)
        has_visited = self.mark_previous_visitors(place.poi_id)
        both_log_rates = np.column_stack(list(features.values())) @ [COEFFICIENTS[name] for name in features]
        log_rates = np.where(has_visited, both_log_rates[:, 1], both_log_rates[:, 0])
        is_allowed = ~pd.Index(self.user_ids).isin(excluded_user_ids)
        if new_only:
            is_allowed &= ~has_visited
        order = np.argsort(-log_rates, kind="stable")
        top_indices = order[is_allowed[order]][:k]
        scores = -np.expm1(-days * np.exp(log_rates[top_indices]))
        rows = zip(self.user_ids[top_indices].tolist(), scores.tolist(), strict=True)
        return [AudienceMember(user_id, rank, score) for rank, (user_id, score) in enumerate(rows, 1)]

    def _sum_by_user(self, row_values: Array) -> Array:
        return np.bincount(self._user, row_values, len(self.user_ids))

    def _compute_log_share(self, row_values: Array, floor: float) -> Array:
        """Return the log of the mean over each user's distinct places, shrunk towards the mean over all users."""
        sums = self._sum_by_user(row_values * self._is_first_visit)
        overall_share = sums.sum() / self._place_counts.sum()
        return np.asarray(np.log((sums + overall_share) / (self._place_counts + 1) + floor))
