"""The store as the recommendation service's `AudienceSource`."""

import time
from collections.abc import Mapping

from poirec_tf.data.feedback import Feedback
from poirec_tf.data.privacy import PrivacyPolicy
from poirec_tf.inference.audience import LOOKBACK_SECONDS, AudiencePlace, AudienceScorer, describe_listed_place
from poirec_tf.server.place_lookup import PlaceLookup
from poirec_tf.server.store_cache import StoreCache
from poirec_tf.storage.store import Store


def create_scorer_cache(store: Store) -> StoreCache[AudienceScorer]:
    """Return a cache of the scorer at the time of the latest check-in."""
    return StoreCache(
        store, lambda: _read_scorer(store, min(store.summaries.read_last_checkin_time(), int(time.time())))
    )


def _read_scorer(store: Store, now: int) -> AudienceScorer:
    return AudienceScorer(*store.summaries.read_all_visits(now - LOOKBACK_SECONDS, now), now)


class StoreAudienceSource:
    """Reads the store for one request about the place `poi_id`. `AudienceSource` documents the methods.

    Args:
      scorer_cache: From `create_scorer_cache`. It suits only a request without `at`.
    """

    def __init__(
        self, store: Store, lookup: PlaceLookup, poi_id: str, scorer_cache: StoreCache[AudienceScorer] | None = None
    ) -> None:
        self._scorer_cache = scorer_cache
        self._store = store
        self._poi_id = poi_id
        self._listed = store.read_places([poi_id]).get(poi_id)
        self._public_place = lookup.find_public_places([poi_id])[poi_id]

    def load_audience_scorer(self, now: int) -> AudienceScorer:
        """Read every check-in of the period, unless there is a `scorer_cache`."""
        return self._scorer_cache.get_value() if self._scorer_cache else _read_scorer(self._store, now)

    def get_last_checkin_time(self) -> int:
        """Read the Unix time of the latest check-in."""
        return self._store.summaries.read_last_checkin_time()

    def get_place_feedback(self, poi_id: str) -> list[Feedback]:
        """Read the saves, dislikes and ratings of a place."""
        return self._store.preferences.read_place_feedback(poi_id)

    def find_listed_place(self, poi_id: str, policy: PrivacyPolicy) -> AudiencePlace | None:
        """Return the place with the operator's attributes, if it has any and is public."""
        place = self._public_place
        if self._listed is None or place.position is None:
            return None
        kind = self._listed.kind or ""
        return describe_listed_place(poi_id, place.position, policy.classifier, place.category, place.name, kind)

    def get_withdrawn_places(self) -> Mapping[str, bool]:
        """Return the request's place if it is closed or not public."""
        is_closed = bool(self._listed and self._listed.closed)
        return {self._poi_id: is_closed} if is_closed or self._public_place.position is None else {}
