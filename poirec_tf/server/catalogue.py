"""The operator's searches of users and places."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from poirec_tf.data.arrays import DAY, HOUR
from poirec_tf.data.privacy import PrivacyPolicy
from poirec_tf.data.summary import format_iso_time
from poirec_tf.data.taxonomy import HOME, UNKNOWN, get_kind
from poirec_tf.errors import NotFoundError
from poirec_tf.inference.bounding_box import Bounds
from poirec_tf.inference.candidates import Candidate
from poirec_tf.inference.service import RecommendationService
from poirec_tf.server.model_provider import ModelProvider, NoModelError
from poirec_tf.server.place_index import IndexedPlace, build_place_index, filter_places
from poirec_tf.server.place_lookup import PlaceLookup
from poirec_tf.server.schemas import PlaceSearchQuery, UserSearchQuery
from poirec_tf.server.store_cache import StoreCache
from poirec_tf.storage.records import StoredPlace
from poirec_tf.storage.store import Store
from poirec_tf.storage.summaries import PlaceSummary

# 1 January 1970 was a Thursday.
_EPOCH_WEEKDAY = 3
JsonObject = dict[str, Any]


class Catalogue:
    """Combines the store's check-ins, the operator's table and the serving model. Thread-safe.

    A private place shows only what the operator's table says of it, unless a method gets `with_private_labels`.
    """

    def __init__(self, store: Store, models: ModelProvider, lookup: PlaceLookup) -> None:
        self._store = store
        self._models = models
        self._lookup = lookup
        self._checkin_counts = StoreCache(store, store.summaries.read_checkin_counts)
        self._lock = threading.Lock()
        self._index_key: object = None
        self._indexes: dict[bool, list[IndexedPlace]] = {}

    def search_users(self, query: UserSearchQuery, most_active_first: bool = False) -> JsonObject:
        """Return a page of the users whose id contains `query.text`, by default in the order of their ids."""
        users = self._store.summaries.search_users(query.text, query.k + 1, query.offset, most_active_first)
        results = [
            {
                "user_id": user.user_id,
                "checkin_count": user.checkin_count,
                "place_count": user.place_count,
                "last_timestamp": format_iso_time(user.last_time, 0),
            }
            for user in users[: query.k]
        ]
        return {"results": results, "has_more": len(users) > query.k}

    def search_places(
        self,
        query: PlaceSearchQuery,
        with_private_labels: bool = False,
        predicate: Callable[[IndexedPlace], object] | None = None,
    ) -> JsonObject:
        """Return a page of the places that match `query` and `predicate`, by descending check-in count."""
        bounds = Bounds(*query.bbox) if query.bbox else None
        places = filter_places(self._get_index(with_private_labels), query.text, bounds)
        if predicate:
            places = list(filter(predicate, places))
        poi_ids = [place.poi_id for place in places[query.offset : query.offset + query.k]]
        return {"results": self.describe_places(poi_ids, with_private_labels), "total": len(places)}

    def get_place(self, poi_id: str, with_private_labels: bool = False) -> JsonObject:
        """Return a place with its visit pattern, or raise NotFoundError."""
        (fields,) = self.describe_places([poi_id], with_private_labels)
        if not (fields["checkin_count"] or fields["public"] or self._store.read_places([poi_id])):
            raise NotFoundError("No place has this `poi_id`.")
        has_pattern = fields["public"] or with_private_labels
        local_times = np.array(self._store.summaries.read_local_visit_times(poi_id) if has_pattern else [], np.int64)
        return fields | {
            "visits_by_hour": np.bincount(local_times % DAY // HOUR, minlength=24).tolist(),
            "visits_by_weekday": np.bincount((local_times // DAY + _EPOCH_WEEKDAY) % 7, minlength=7).tolist(),
        }

    def list_map_places(self, bounds: Bounds | None, limit: int) -> list[JsonObject]:
        """Return the id, labels and position of the model's public places in `bounds` that have most visitors."""
        service = self._find_service()
        if service is None or not service.has_directory:
            return []
        columns = service.directory.columns
        indices = np.flatnonzero(service.directory.match_places(None, bounds))
        indices = indices[np.argsort(-columns["visitors"][indices], kind="stable")[:limit]]
        withdrawn = self._store.read_withdrawn_places()
        return [
            {name: columns[name].item(index) for name in ("poi_id", "name", "category", "latitude", "longitude")}
            for index in indices
            if columns["poi_id"][index] not in withdrawn
        ]

    def describe_places(self, poi_ids: Sequence[str], with_private_labels: bool) -> list[JsonObject]:
        """Return the fields of `reply_schemas.CataloguePlace` for each of `poi_ids`."""
        listed = self._store.read_places(poi_ids)
        public_places = self._lookup.find_public_places(poi_ids)
        service = self._find_service()
        policy = service.policy if service else PrivacyPolicy()
        catalogued = service.find_places(poi_ids) if service else {}
        descriptions = []
        for summary in self._store.summaries.read_place_summaries(poi_ids):
            row = listed.get(summary.poi_id) or StoredPlace(summary.poi_id)
            is_public = public_places[summary.poi_id].position is not None
            fields = {
                "poi_id": summary.poi_id,
                "checkin_count": summary.checkin_count,
                "visitor_count": summary.visitor_count,
                "public": is_public,
                "private_reason": None if is_public else _explain_privacy(summary, row, policy),
                "closed": bool(row.closed),
                "boost": row.boost,
            }
            labels = summary if with_private_labels else PlaceSummary(summary.poi_id)
            place = catalogued.get(summary.poi_id) if is_public or with_private_labels else None
            descriptions.append(fields | _merge_attributes(row, place, labels, policy))
        return descriptions

    def _get_index(self, with_private_labels: bool) -> list[IndexedPlace]:
        with self._lock:
            service = self._find_service()
            counts = self._checkin_counts.get_value()
            key = (counts, self._store.read_state().place_changes, service and service.backend.version)
            if key != self._index_key:
                self._indexes = {}
                self._index_key = key
            if with_private_labels not in self._indexes:
                index = build_place_index(self._store, service, counts, with_private_labels)
                self._indexes[with_private_labels] = index
            return self._indexes[with_private_labels]

    def _find_service(self) -> RecommendationService | None:
        try:
            return self._models.get_service()
        except NoModelError:
            return None


def _merge_attributes(
    row: StoredPlace, catalogued: Candidate | None, summary: PlaceSummary, policy: PrivacyPolicy
) -> JsonObject:
    """Take each attribute from the operator's table, or else from the model, or else from the check-ins."""
    fallback = catalogued or summary
    category = row.category or fallback.category
    subkind = row.kind or (catalogued.subkind if catalogued else policy.classifier.classify_category(category))
    attributes = {
        "name": row.name or fallback.name,
        "category": category,
        "kind": get_kind(subkind),
        "latitude": fallback.latitude if row.latitude is None else row.latitude,
        "longitude": fallback.longitude if row.longitude is None else row.longitude,
        "opening_hours": row.opening_hours or (catalogued.opening_hours if catalogued else ""),
    }
    for name in ("price", "rating"):
        value = getattr(row, name)
        if value is None and catalogued and getattr(catalogued, name) >= 0:
            value = round(getattr(catalogued, name), 4)
        attributes[name] = value
    return attributes


def _explain_privacy(summary: PlaceSummary, row: StoredPlace, policy: PrivacyPolicy) -> str:
    if row.public is False:
        return "marked as not public"
    if row.public:
        return "marked as public, but not yet in the serving model"
    if get_kind(row.kind or UNKNOWN) == HOME or policy.is_home_category(row.category or summary.category):
        return "a home"
    if policy.is_home_name(row.name or summary.name):
        return "named like a home"
    return "too few visitors to rule out a home, or not yet in the serving model"
