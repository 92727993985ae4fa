"""The in-memory index that the operator's place search filters. Building it makes no graph call."""

import unicodedata
from collections.abc import Iterable, Mapping
from itertools import compress
from typing import NamedTuple

import numpy as np

from poirec_tf.data.privacy import PrivacyPolicy
from poirec_tf.data.taxonomy import get_kind
from poirec_tf.inference.bounding_box import Bounds
from poirec_tf.inference.service import RecommendationService
from poirec_tf.storage.records import StoredPlace
from poirec_tf.storage.store import Store


class _Labels(NamedTuple):
    name: str = ""
    category: str = ""
    subkind: str = ""
    latitude: float | None = None
    longitude: float | None = None


class IndexedPlace(NamedTuple):
    """One place of the index.

    Attributes:
      row: Its row in the operator's table, if it has one.
      is_offered: Whether the model has it as a public place, and `row` doesn't hide it.
      search_text: Its id and labels, without case and accents.
    """

    poi_id: str
    checkin_count: int
    row: StoredPlace | None
    is_offered: bool
    search_text: str
    latitude: float | None
    longitude: float | None


def build_place_index(
    store: Store, service: RecommendationService | None, checkin_counts: Mapping[str, int], with_private_labels: bool
) -> list[IndexedPlace]:
    """Return the visited and the listed places, by descending check-in count.

    Args:
      service: None before the first model.
      with_private_labels: If False, a private place has only what the operator's table says of it, or is left out.
    """
    rows = {row.poi_id: row for row in store.summaries.read_listed_places()}
    counts = dict.fromkeys(rows, 0) | dict(checkin_counts)
    policy = service.policy if service else PrivacyPolicy()
    model_labels = _find_model_labels(service, counts) if service else {}
    private_labels = {}
    if with_private_labels:
        private_labels = _read_checkin_labels(store, checkin_counts.keys() - model_labels.keys(), policy)

    places = []
    for poi_id in sorted(counts, key=lambda poi_id: (-counts[poi_id], poi_id)):
        row = rows.get(poi_id)
        is_offered = poi_id in model_labels and not (row and _is_hidden(row, policy))
        if is_offered or with_private_labels:
            labels = model_labels.get(poi_id) or private_labels.get(poi_id) or _Labels()
        elif row:
            labels = _Labels()
        else:
            continue
        if row:
            labels = _apply_row(row, labels, policy)
        search_text = _normalize_text(f"{poi_id} {labels.name} {labels.category} {get_kind(labels.subkind)}")
        places.append(
            IndexedPlace(poi_id, counts[poi_id], row, is_offered, search_text, labels.latitude, labels.longitude)
        )
    return places


def filter_places(places: list[IndexedPlace], text: str, bounds: Bounds | None) -> list[IndexedPlace]:
    """Return the places in `bounds` that contain every word of `text`. One whose id equals `text` comes first."""
    for word in _normalize_text(text).split():
        places = [place for place in places if word in place.search_text]
    if bounds:
        latitudes = np.array([place.latitude for place in places], float)
        longitudes = np.array([place.longitude for place in places], float)
        places = list(compress(places, bounds.contains(latitudes, longitudes)))
    return sorted(places, key=lambda place: place.poi_id != text) if text else places


def _find_model_labels(service: RecommendationService, poi_ids: Iterable[str]) -> dict[str, _Labels]:
    if not service.has_directory:  # An export of an earlier release can only be queried.
        return {
            poi_id: _Labels(place.name, place.category, place.subkind, place.latitude, place.longitude)
            for poi_id, place in service.find_places(poi_ids).items()
        }
    columns = service.directory.columns
    labels = map(_Labels, *(columns[name].tolist() for name in _Labels._fields))
    return dict(zip(columns["poi_id"].tolist(), labels, strict=True))


def _read_checkin_labels(store: Store, poi_ids: Iterable[str], policy: PrivacyPolicy) -> dict[str, _Labels]:
    labels = {}
    for summary in store.summaries.read_place_summaries(sorted(poi_ids)):
        subkind = policy.classifier.classify_category(summary.category)
        labels[summary.poi_id] = _Labels(summary.name, summary.category, subkind, summary.latitude, summary.longitude)
    return labels


def _is_hidden(row: StoredPlace, policy: PrivacyPolicy) -> bool:
    return policy.is_listed_place_hidden(category=row.category or "", kind=row.kind or "", public=row.public)


def _apply_row(row: StoredPlace, labels: _Labels, policy: PrivacyPolicy) -> _Labels:
    return _Labels(
        name=row.name or labels.name,
        category=row.category or labels.category,
        subkind=row.kind or labels.subkind or policy.classifier.classify_category(row.category or ""),
        latitude=labels.latitude if row.latitude is None else row.latitude,
        longitude=labels.longitude if row.longitude is None else row.longitude,
    )


def _normalize_text(text: str) -> str:
    """Remove the case and the accents."""
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFKD", text.casefold())
    return "".join(character for character in decomposed if not unicodedata.combining(character))
