"""Applies a user's `Preferences` to the candidates of `suggest` and `plan`."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from poirec_tf.data.taxonomy import UNKNOWN
from poirec_tf.inference.candidates import Candidate, Query
from poirec_tf.inference.distances import compute_haversine_km
from poirec_tf.inference.filters import Filters
from poirec_tf.inference.list_request import ListRequest
from poirec_tf.inference.user_context import UserContext
from poirec_tf.reranking.interests import compute_interest_weights, parse_interest

# The log weight that a place with a sentiment of 1 adds to places of its category, subkind and kind. They add up.
CATEGORY_LOG_WEIGHT = 0.5
SUBKIND_LOG_WEIGHT = 0.5
KIND_LOG_WEIGHT = 0.15
# The bound on the sum over all of a user's feedback.
MAX_LOG_WEIGHT = 2.0
MAX_FEEDBACK_PLACES = 200
# This many saved places within this distance get the score of the best candidate.
MAX_RETURNING_SAVES = 3
SAVE_RADIUS_KM = 3.0
# Each further hour in which a place was shown and ignored multiplies its weight by `FATIGUE_FACTOR`.
FREE_EXPOSURES = 2
FATIGUE_FACTOR = 0.7
# The depth of each additional retrieval.
EXTRA_CANDIDATE_COUNT = 50

PlaceFinder = Callable[[Iterable[str]], Mapping[str, Candidate]]


def personalize_request(request: ListRequest, find_places: PlaceFinder) -> ListRequest:
    """Return a request whose candidates follow each user's preferences, and whose reasons name no disliked place."""

    def fetch_candidates(queries: Sequence[Query]) -> Any:
        if not any(query.user.preferences for query in queries):
            return request.fetch_candidates(queries)
        personalizers = [_Personalizer(query.user, find_places) for query in queries]
        groups = [
            personalizer.expand_query(query.filters) for personalizer, query in zip(personalizers, queries, strict=True)
        ]
        results = iter(request.fetch_candidates([query for group in groups for query in group]))
        return [
            personalizer.merge_candidates([next(results) for _ in group])
            for personalizer, group in zip(personalizers, groups, strict=True)
        ]

    def is_public_place(user: UserContext, poi_id: str) -> bool:
        return poi_id not in user.preferences.disliked_ids and request.is_public_place(user, poi_id)

    return replace(request, fetch_candidates=fetch_candidates, is_public_place=is_public_place)


class _Personalizer:
    """Retrieves and weights one user's candidates."""

    def __init__(self, user: UserContext, find_places: PlaceFinder) -> None:
        self._user = user
        preferences = user.preferences
        self._preferences = preferences
        self._interests = list(map(parse_interest, preferences.interests))
        self._retrieved_subkinds = {subkind for interest in self._interests for subkind in interest.subkinds}

        self._log_weights: dict[tuple[str, str], float] = {}
        for poi_id, place in find_places(list(preferences.sentiments)[-MAX_FEEDBACK_PLACES:]).items():
            sentiment = preferences.sentiments[poi_id]
            for key, log_weight in _list_similarity_keys(place):
                self._log_weights[key] = self._log_weights.get(key, 0.0) + sentiment * log_weight
            if sentiment > 0:
                self._retrieved_subkinds.add(place.subkind)
        self._retrieved_subkinds.discard(UNKNOWN)

        self._last_visit_times = dict(zip(user.history.poi_ids.tolist(), user.history.times.tolist(), strict=True))
        self._unvisited_saves = {
            poi_id for poi_id, time in preferences.save_times.items() if time > self._last_visit_times.get(poi_id, 0)
        }
        self._label_weights: dict[tuple[str, str], float] = {}

    def expand_query(self, filters: Filters) -> list[Query]:
        """Return the query without disliked places, then narrower ones for places that it may rank too low."""
        filters = filters._replace(exclude=(*filters.exclude, *self._preferences.disliked_ids))
        expanded = [filters]
        poi_ids = self._unvisited_saves | self._preferences.boosts.keys()
        if filters.include:
            poi_ids &= set(filters.include)
        if poi_ids:
            expanded.append(filters._replace(k=min(len(poi_ids), EXTRA_CANDIDATE_COUNT), include=sorted(poi_ids)))
        subkinds = self._retrieved_subkinds
        if filters.kinds:
            # In the graph a bare kind denotes all of its subkinds, so only the exact names are certain to be allowed.
            subkinds = subkinds & set(filters.kinds)
        if subkinds:
            expanded.append(filters._replace(k=EXTRA_CANDIDATE_COUNT, kinds=sorted(subkinds)))
        categories = [interest.text for interest in self._interests if not interest.subkinds]
        if categories and not filters.category_words:
            expanded.append(filters._replace(k=EXTRA_CANDIDATE_COUNT, category_words=categories))
        return [Query(self._user, expanded_filters) for expanded_filters in expanded]

    def merge_candidates(self, candidate_lists: Sequence[Sequence[Candidate]]) -> Sequence[Candidate]:
        """Merge the results of `expand_query`, by descending score, and set each candidate's `weight`."""
        organic = candidate_lists[0]
        if not self._preferences or not organic:
            return organic
        merged = {candidate.poi_id: candidate for candidates in candidate_lists for candidate in candidates}
        ranked = sorted(merged.values(), key=lambda candidate: -candidate.score)

        interest_weights = compute_interest_weights(ranked, self._interests, len(self._user.history))
        weights = [
            self._get_label_weight(candidate) * weight
            for candidate, weight in zip(ranked, interest_weights, strict=True)
        ]
        top_score = max(candidate.score * weight for candidate, weight in zip(ranked, weights, strict=True))
        returning_indices = [index for index, candidate in enumerate(ranked) if self._is_nearby_save(candidate)]
        for index in returning_indices[:MAX_RETURNING_SAVES]:
            weights[index] = top_score / ranked[index].score
        return [
            candidate._replace(weight=weight * self._compute_fatigue_weight(candidate.poi_id))
            for candidate, weight in zip(ranked, weights, strict=True)
        ]

    def _get_label_weight(self, candidate: Candidate) -> float:
        """Return the weight from feedback on similar places, which depends only on the labels."""
        labels = (candidate.category, candidate.subkind)
        if labels not in self._label_weights:
            log_weight = sum(self._log_weights.get(key, 0.0) for key, _ in _list_similarity_keys(candidate))
            self._label_weights[labels] = math.exp(max(-MAX_LOG_WEIGHT, min(log_weight, MAX_LOG_WEIGHT)))
        return self._label_weights[labels]

    def _is_nearby_save(self, candidate: Candidate) -> bool:
        if candidate.poi_id not in self._unvisited_saves or candidate.score <= 0:
            return False
        position = self._user.position
        return position is None or compute_haversine_km(position, candidate.position) <= SAVE_RADIUS_KM

    def _compute_fatigue_weight(self, poi_id: str) -> float:
        exposure_times = self._preferences.exposure_times.get(poi_id)
        if not exposure_times:
            return 1.0
        response_time = max(self._last_visit_times.get(poi_id, 0), self._preferences.last_feedback_times.get(poi_id, 0))
        ignored_count = sum(time > response_time for time in exposure_times)
        return FATIGUE_FACTOR ** max(ignored_count - FREE_EXPOSURES, 0)


def _list_similarity_keys(place: Candidate) -> list[tuple[tuple[str, str], float]]:
    """Return the attributes that make another place similar to this one, each with its log weight."""
    keys = []
    if place.category:
        keys.append((("category", place.category), CATEGORY_LOG_WEIGHT))
    if place.subkind != UNKNOWN:
        keys.append((("subkind", place.subkind), SUBKIND_LOG_WEIGHT))
        keys.append((("kind", place.kind), KIND_LOG_WEIGHT))
    return keys
