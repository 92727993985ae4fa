"""Queries against one model version, with the caches that are valid for as long as that version."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from poirec_tf.data.privacy import PrivacyPolicy
from poirec_tf.graph.signatures import MAX_K, MissingSignatureError
from poirec_tf.inference.backends import Backend
from poirec_tf.inference.candidates import Candidate, Query, run_signature
from poirec_tf.inference.category_validation import CategoryVocabulary
from poirec_tf.inference.filters import Filters
from poirec_tf.inference.format_1 import fetch_format_1_candidates
from poirec_tf.inference.user_context import UserContext

_MAX_IDS_PER_LOOKUP = 1_000
_MAX_CACHED_PLACES = 100_000
# A view that has needed this many lookups is long-lived, so the popular places are then cached in one call.
_LOOKUPS_BEFORE_PRELOAD = 3


class _Exclusions(NamedTuple):
    withdrawn: Mapping[str, bool]
    public_poi_ids: tuple[str, ...]


class ModelView:
    """Fetches candidates and looks up places. It is thread-safe: a race only repeats a lookup.

    Attributes:
      version: The backend's version when the view was created.
      policy: The export's privacy policy, or the default one if the backend has no metadata.
      vocabulary: The model's categories, or None if the backend has no metadata.
      directory: The version's place directory, or None if the backend has none.
      uses_live: Whether the model's scores depend on live activity.
    """

    def __init__(self, backend: Backend) -> None:
        self.version = backend.version
        metadata = backend.metadata
        self.policy = PrivacyPolicy.from_config(metadata.config if metadata else {})
        self.vocabulary = CategoryVocabulary(metadata.categories) if metadata else None
        self.directory = backend.directory
        self.uses_live = metadata.uses_live if metadata else True
        self._backend = backend
        self._places: dict[str, Candidate | None] = {}
        self._lookup_count = 0
        self._exclusions = _Exclusions({}, ())

    def fetch_candidates(
        self, queries: Sequence[Query], withdrawn: Mapping[str, bool]
    ) -> Sequence[Sequence[Candidate]]:
        """Return each query's candidates by descending score, from one graph call.

        Args:
          withdrawn: As from `HistorySource.get_withdrawn_places`. A hidden place that the model doesn't hold as
            public can still be returned to its own visitors.
        """
        if withdrawn:
            queries = [self._exclude_withdrawn(query, withdrawn) for query in queries]
        try:
            return run_signature(self._backend, "explore", queries)
        except MissingSignatureError:
            return fetch_format_1_candidates(self._backend, queries, self.policy.classifier)

    def find_places(self, poi_ids: Iterable[str]) -> dict[str, Candidate]:
        """Return those of the places that are open and public in the model, by id."""
        if len(self._places) > _MAX_CACHED_PLACES:
            self._places = {}
        cache = self._places
        distinct_ids = [poi_id for poi_id in dict.fromkeys(poi_ids) if poi_id]
        uncached_ids = [poi_id for poi_id in distinct_ids if poi_id not in cache]
        for start in range(0, len(uncached_ids), _MAX_IDS_PER_LOOKUP):
            batch_ids = uncached_ids[start : start + _MAX_IDS_PER_LOOKUP]
            cache.update(dict.fromkeys(batch_ids) | self._fetch_places(Filters(k=len(batch_ids), include=batch_ids)))
            self._lookup_count += 1
            if self._lookup_count == _LOOKUPS_BEFORE_PRELOAD:
                cache.update(self._fetch_places(Filters(k=min(self._backend.places, MAX_K))))
        return {poi_id: place for poi_id in distinct_ids if (place := cache[poi_id])}

    def is_public_place(self, poi_id: str, prefetch_ids: Iterable[str]) -> bool:
        """Return whether a place is open and public. If that needs a graph call, it looks up `prefetch_ids` too."""
        if self.directory:
            return poi_id in self.directory
        cache = self._places
        if poi_id in cache:
            return cache[poi_id] is not None
        return poi_id in self.find_places([poi_id, *prefetch_ids])

    def _fetch_places(self, filters: Filters) -> dict[str, Candidate]:
        """Query for a user without a history, for whom the graph returns only open, public places."""
        (candidates,) = self.fetch_candidates([Query(UserContext(), filters)], withdrawn={})
        return {candidate.poi_id: candidate for candidate in candidates}

    def _exclude_withdrawn(self, query: Query, withdrawn: Mapping[str, bool]) -> Query:
        """Add to `exclude` only the withdrawn places that the graph could return: a store may hold very many."""
        exclusions = self._exclusions
        if exclusions.withdrawn is not withdrawn:
            exclusions = _Exclusions(withdrawn, tuple(self.find_places(withdrawn)))
            self._exclusions = exclusions
        closed_visited_ids = [poi_id for poi_id in query.user.visit_counts if withdrawn.get(poi_id)]
        exclude = (*query.filters.exclude, *exclusions.public_poi_ids, *closed_visited_ids)
        return Query(query.user, query.filters._replace(exclude=exclude))
