"""The reranking objective of `suggest` and `plan`. docs/suggestions.md gives its formula and how it was tuned."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from poirec_tf.data.arrays import Array
from poirec_tf.data.geo import compute_distance_km, to_points
from poirec_tf.data.privacy import PrivacyPolicy
from poirec_tf.data.recent_activity import BUSY_MIN_USERS
from poirec_tf.data.taxonomy import UNKNOWN
from poirec_tf.inference.bounding_box import Bounds
from poirec_tf.inference.candidates import Candidate, CandidateTable, add_history_name
from poirec_tf.inference.list_request import ListRequest
from poirec_tf.inference.place_directory import PlaceDirectory
from poirec_tf.inference.user_context import UserContext
from poirec_tf.reranking.opening_hours import find_closed_subkinds

# If a model's scores are not probabilities, the probability at index i is taken as 1 / (i + RANK_OFFSET).
RANK_OFFSET = 3
# Often visited, but seldom worth suggesting.
ROUTINE_SUBKIND_WEIGHTS = {"lodging/hotel": 0.2, "shop/grocery": 0.7}
# The exponent of the popularity discount at a novelty of 0.5, right after a check-in and after a long gap.
ACTIVE_POPULARITY_EXPONENT = 0.1
INACTIVE_POPULARITY_EXPONENT = 0.8
INACTIVITY_SCALE_HOURS = 24.0
# Keeps the popularity of a place above 0 at its quietest hour.
ACTIVITY_OFFSET = 0.1
# A place at this distance from `near`, or else from the last visit, has a quarter of the score.
NEAR_SCALE_KM = 1.0
LAST_VISIT_SCALE_KM = 10.0
# The exponent of the probability of being a destination.
DESTINATION_EXPONENT = 3.0
# Places above this probability of being no destination are excluded. The model scores revisits far higher than
# first visits, and most of them are to workplaces and stations, so their limit is lower.
MAX_NON_DESTINATION_PROBABILITY = 0.6
MAX_REVISIT_NON_DESTINATION_PROBABILITY = 0.15
# A place counts as closed below this share of its mean hour's visits, or the whole log's share if that is lower.
MIN_OPEN_ACTIVITY = 0.5
# The weight of a requested place outside its learned hours.
OFF_HOUR_WEIGHT = 0.3
# Without learned hours, the weight of an unrequested place outside its typical hours. It mostly follows open places.
TYPICAL_OFF_HOUR_WEIGHT = 0.03
# A place in an airport is shown only to a user who was within this distance in these last hours.
MAX_AIRPORT_DISTANCE_KM = 1.0
MAX_AIRPORT_INACTIVE_HOURS = 4.0
# Candidates are built from their columns this many at a time, which is enough for most lists.
_ROWS_PER_CHUNK = 32


class RankedCandidates:
    """One query's eligible candidates. Iteration builds them lazily, with their reranking scores, best first."""

    def __init__(
        self, candidates: Sequence[Candidate], user: UserContext, request: ListRequest, novelty: float
    ) -> None:
        self._table = CandidateTable.from_candidates(candidates)
        self._user = user
        self._request = request
        self._indices = np.full(len(candidates), -1)
        self._subkinds = np.array(self._table.get_column("subkind"), object)
        if request.directory:
            self._indices = request.directory.find_indices(self._table.get_column("poi_id"))
            has_profile = self._indices >= 0
            self._subkinds[has_profile] = request.directory.columns["subkind"][self._indices[has_profile]]
        self._is_new = self._table.get_array("is_new")
        self._order = np.zeros(0, int)
        if candidates:
            weights = self._compute_weights(novelty)
            scores = self._get_probabilities() * weights
            self._table = self._table.replace_columns(score=scores, subkind=self._subkinds)
            order = np.argsort(-scores, kind="stable")
            self._order = order[weights[order] > 0]

    def __iter__(self) -> Iterator[Candidate]:
        has_labels = self._table.has_labels
        keeps_all = self._request.options.has_allow_list
        policy = self._request.policy
        for start in range(0, len(self._order), _ROWS_PER_CHUNK):
            rows = self._order[start : start + _ROWS_PER_CHUNK]
            for candidate, index in zip(self._table[rows], self._indices[rows].tolist(), strict=True):
                candidate = add_history_name(candidate, self._user)
                if keeps_all or not _is_unlabelled_or_private(candidate, has_labels, index >= 0, policy):
                    yield candidate

    def _get_probabilities(self) -> Array:
        scores = self._table.get_array("score").astype(float)
        if scores.min() >= 0 and scores.sum() < 1.001:
            return scores
        return 1 / (np.arange(len(scores)) + RANK_OFFSET)

    def _compute_weights(self, novelty: float) -> Array:
        """Return the product of the objective's factors other than the probability. 0 excludes a candidate."""
        request = self._request
        weights = self._compute_kind_weights() * self._table.get_array("weight")
        if novelty:
            weights *= self._compute_popularity_weights(novelty)
        if self._user.near or (self._user.position and novelty):
            scale_km = NEAR_SCALE_KM if self._user.near else LAST_VISIT_SCALE_KM
            weights *= (1 + self._distances_km / scale_km) ** -2.0
        if request.options.bbox:
            weights *= Bounds(*request.options.bbox).contains(*self._get_coordinates())
        profiled = np.flatnonzero(self._indices >= 0)
        if request.directory and len(profiled):
            weights[profiled] *= self._compute_profile_weights(request.directory, profiled)
        return weights

    def _compute_kind_weights(self) -> Array:
        """Apply the kind rules to the directory's subkinds, which may differ from those that the graph filtered by."""
        rules = self._request.kind_rules
        subkinds = self._subkinds.tolist()
        closed_subkinds = (
            frozenset[str]() if self._user.local_now is None else find_closed_subkinds(self._user.local_now)
        )
        weights = dict.fromkeys(subkinds, 1.0)
        off_hour_subkinds = set()
        for subkind in weights.keys() - rules.requested:
            weights[subkind] = 0.0 if subkind in rules.excluded else ROUTINE_SUBKIND_WEIGHTS.get(subkind, 1.0)
            if subkind in closed_subkinds:
                off_hour_subkinds.add(subkind)
        kind_weights = np.array([weights[subkind] for subkind in subkinds])
        if off_hour_subkinds and not (self._request.directory and self._request.directory.has_hours):
            listed_hours = self._table.get_array("opening_hours")
            is_off_hour = [
                subkind in off_hour_subkinds and not hours
                for subkind, hours in zip(subkinds, listed_hours, strict=True)
            ]
            kind_weights[is_off_hour] *= TYPICAL_OFF_HOUR_WEIGHT
        return kind_weights

    def _compute_popularity_weights(self, novelty: float) -> Array:
        """Discount new places that are more popular at this hour than the median candidate."""
        visitors = self._table.get_array("visitors").astype(float) + 1
        directory = self._request.directory
        if directory and directory.has_hours and self._user.local_now is not None:
            activity, _ = directory.compute_relative_activity(self._indices, self._user.local_now)
            visitors = visitors * np.where(self._indices >= 0, activity + ACTIVITY_OFFSET, 1.0)
        median = np.sort(visitors)[len(visitors) // 2]
        inactivity = 1 - np.exp(-self._user.inactive_hours / INACTIVITY_SCALE_HOURS)
        exponent = (1 - inactivity) * ACTIVE_POPULARITY_EXPONENT + inactivity * INACTIVE_POPULARITY_EXPONENT
        return np.where(self._is_new, np.maximum(visitors / median, 1) ** (-2 * novelty * exponent), 1.0)

    def _compute_profile_weights(self, directory: PlaceDirectory, rows: Array) -> Array:
        """Return the weights that the directory gives the candidates `rows`, all of which it holds."""
        request = self._request
        indices = self._indices[rows]
        non_destination = directory.columns["non_destination_probability"][indices]
        is_closed = self._find_closed_places(directory, rows)
        weights = np.ones(len(rows)) if request.match_qualities is None else request.match_qualities[indices]
        if request.options.text or request.options.include:
            return np.asarray(weights * np.where(is_closed, OFF_HOUR_WEIGHT, 1.0))

        limits = np.where(self._is_new[rows], MAX_NON_DESTINATION_PROBABILITY, MAX_REVISIT_NON_DESTINATION_PROBABILITY)
        is_unsuitable = is_closed | (non_destination > limits) | self._find_idle_venues(directory, rows)
        is_in_airport = directory.columns["is_in_airport"][indices]
        if is_in_airport.any():
            is_close = self._distances_km[rows] <= MAX_AIRPORT_DISTANCE_KM
            is_unsuitable |= is_in_airport & ~(is_close & (self._user.inactive_hours <= MAX_AIRPORT_INACTIVE_HOURS))
        default_weights = np.where(is_unsuitable, 0.0, (1 - non_destination) ** DESTINATION_EXPONENT)
        if not request.kind_rules.requested:
            return np.asarray(weights * default_weights)
        is_requested = np.isin(self._subkinds[rows], list(request.kind_rules.requested)) | bool(
            request.options.categories
        )
        return np.asarray(weights * np.where(is_requested, np.where(is_closed, OFF_HOUR_WEIGHT, 1.0), default_weights))

    def _find_closed_places(self, directory: PlaceDirectory, rows: Array) -> Array:
        """Return a mask of those of `rows` that have no hours of their own, and are seldom visited at this time."""
        if self._user.local_now is None or not directory.has_hours:
            return np.zeros(len(rows), bool)
        activity, mean_activity = directory.compute_relative_activity(self._indices[rows], self._user.local_now)
        has_listed_hours = self._table.get_array("opening_hours")[rows].astype(bool)
        return np.asarray((activity < min(MIN_OPEN_ACTIVITY, mean_activity)) & ~has_listed_hours)

    def _find_idle_venues(self, directory: PlaceDirectory, rows: Array) -> Array:
        """Return a mask of the event venues among `rows` at which live activity shows no event."""
        is_idle = directory.columns["is_event_venue"][self._indices[rows]]
        if self._user.live:
            for position in np.flatnonzero(is_idle):
                poi_id = directory.columns["poi_id"][self._indices[rows[position]]]
                is_idle[position] = self._user.live_visitor_counts.get(poi_id, 0) < BUSY_MIN_USERS
        return np.asarray(is_idle)

    def _get_coordinates(self) -> tuple[Array, Array]:
        return self._table.get_array("latitude"), self._table.get_array("longitude")

    @cached_property
    def _distances_km(self) -> Array:
        """Each candidate's distance from the user, or NaN if the user has no position."""
        origin = to_points(*np.array(self._user.position or (np.nan, np.nan)))
        return compute_distance_km(to_points(*self._get_coordinates()), origin)


def _is_unlabelled_or_private(candidate: Candidate, has_labels: bool, has_profile: bool, policy: PrivacyPolicy) -> bool:
    """Return whether a place has no label to show, or is a visited one that may be the user's home or workplace."""
    if candidate.is_new or has_profile:
        return has_labels and not (candidate.name or candidate.category)
    is_private = not candidate.visitors
    if candidate.kind == UNKNOWN:
        return has_labels or is_private
    return is_private and (policy.is_home_name(candidate.name) or policy.is_home_category(candidate.category))
