"""The `similar` pipeline. It uses the graph's similarity for a known kind, and the class probabilities otherwise."""

import numpy as np

from poirec_tf.data.arrays import Array
from poirec_tf.data.geo import compute_distance_km
from poirec_tf.data.profiles.classifier import IS_SAME_KIND
from poirec_tf.data.profiles.doubtful_places import DOUBTFUL_PROBABILITY
from poirec_tf.data.taxonomy import UNKNOWN, normalize_text
from poirec_tf.graph.signatures import MAX_K
from poirec_tf.inference.candidates import Candidate, Query
from poirec_tf.inference.filters import Filters
from poirec_tf.inference.history import History, Visit
from poirec_tf.inference.list_request import ListRequest
from poirec_tf.inference.place_directory import PlaceDirectory
from poirec_tf.inference.results import Reason, Result, build_results, compute_distances_km
from poirec_tf.inference.user_context import UserContext
from poirec_tf.reranking.explanations import format_category, format_reason

# Some places are dropped or demoted after retrieval, so this multiple of `k` is retrieved.
RETRIEVAL_FACTOR = 3
# For a guessed kind: the number of places that are ranked, and their minimum cosine of class probabilities.
MIN_RANKED_PLACES = 200
MIN_PATTERN_SIMILARITY = 0.8
# A place that shares no visitors needs this probability of the same kind, and the given place needs a likely kind.
MIN_SAME_KIND_PROBABILITY = 0.5
SHARED_VISITORS_FACTOR = 3.0
OTHER_SUBKIND_FACTOR = 0.2


def find_similar_places(request: ListRequest, place: Candidate) -> list[Result]:
    """Return the places most similar to `place`, which must be open and public."""
    options = request.options
    if options.allows_nothing:
        return []
    filters = request.filters._replace(
        k=min(RETRIEVAL_FACTOR * options.k, MAX_K), similar_to=place.poi_id, exclude_new_kinds=()
    )
    if not options.kinds:
        # A request about a place is a request for its kind, so no kind is excluded by default.
        filters = filters._replace(kinds=(), exclude_kinds=())
    # With the place as the history, the graph measures the radius from it and reports shared visitors.
    visit = Visit(place.poi_id, place.category, place.name, 0, 0, place.latitude, place.longitude)
    user = UserContext(history=History.from_visits([visit]), near=options.near)
    profile = request.directory.get_place(place.poi_id) if request.directory else None
    if request.directory and profile and profile.is_kind_guessed:
        candidates = _rank_by_pattern(request, request.directory, Query(user, filters))
    else:
        candidates = list(request.fetch_candidates([Query(user, filters)])[0])
    if place.name or place.category:
        candidates = [candidate for candidate in candidates if candidate.name or candidate.category]
    if request.directory and profile and profile.non_destination_probability < DOUBTFUL_PROBABILITY:
        candidates = _demote_doubtful_places(request.directory, candidates)
    candidates = _demote_repeated_names(place, candidates)[: options.k]
    distances_km = compute_distances_km(user.position, candidates)
    reasons = [_explain_similarity(place, *pair) for pair in zip(candidates, distances_km, strict=True)]
    return build_results(candidates, distances_km, reasons)


def _demote_doubtful_places(directory: PlaceDirectory, candidates: list[Candidate]) -> list[Candidate]:
    """Move the places that are likely no destinations to the end."""
    indices = directory.find_indices(candidate.poi_id for candidate in candidates)
    is_doubtful = (indices >= 0) & (directory.columns["non_destination_probability"][indices] >= DOUBTFUL_PROBABILITY)
    return [candidates[index] for index in np.argsort(is_doubtful, kind="stable")]


def _demote_repeated_names(place: Candidate, candidates: list[Candidate]) -> list[Candidate]:
    """Move branches and duplicate entries to the end: a name that repeats an earlier one, or starts with `place`'s."""
    place_name = normalize_text(place.name)
    seen_names = {place_name}
    distinct = []
    repeated = []
    for candidate in candidates:
        name = normalize_text(candidate.name)
        if name and (name in seen_names or name.startswith(f"{place_name} ")):
            repeated.append(candidate)
        else:
            distinct.append(candidate)
        seen_names.add(name)
    return distinct + repeated


def _rank_by_pattern(request: ListRequest, directory: PlaceDirectory, query: Query) -> list[Candidate]:
    """Return the places that are alike in visit pattern and name, best first. The graph applies the filters."""
    columns = directory.columns
    (source,) = directory.find_indices([query.filters.similar_to])
    alike, scores = _score_alike_places(directory, source, query.filters)
    if not len(alike):
        return []
    poi_ids = columns["poi_id"][alike].tolist()
    filters = query.filters._replace(k=len(alike), similar_to="", include=tuple(poi_ids))
    (candidates,) = request.fetch_candidates([Query(query.user, filters)])

    probabilities = directory.class_probabilities
    is_same_kind = probabilities[alike] @ (IS_SAME_KIND @ probabilities[source]) >= MIN_SAME_KIND_PROBABILITY
    is_same_kind &= columns["subkind"][source] != UNKNOWN
    rows_by_id = {poi_id: row for row, poi_id in enumerate(poi_ids)}
    subkinds = columns["subkind"][alike]
    ranked = []
    for candidate in candidates:
        row = rows_by_id[candidate.poi_id]
        if request.options.kinds and subkinds[row] in request.kind_rules.excluded:
            continue
        if candidate.shares_visitors_with or is_same_kind[row]:
            factor = SHARED_VISITORS_FACTOR if candidate.shares_visitors_with else 1.0
            ranked.append(candidate._replace(score=float(factor * scores[row]), subkind=subkinds[row]))
    return sorted(ranked, key=lambda candidate: (-candidate.score, candidate.poi_id))


def _score_alike_places(directory: PlaceDirectory, source: int, filters: Filters) -> tuple[Array, Array]:
    """Return the rows of the best places with class probabilities like those of the row `source`, and their scores."""
    columns = directory.columns
    similarities = directory.class_directions @ directory.class_directions[source]
    is_alike = (similarities >= MIN_PATTERN_SIMILARITY) & ~directory.is_sensitive
    is_alike &= columns["is_in_airport"] == columns["is_in_airport"][source]
    is_alike[source] = False
    if filters.include:
        is_alike &= np.isin(np.arange(len(is_alike)), directory.find_indices(filters.include))
    alike = np.flatnonzero(is_alike)
    distances_km = compute_distance_km(directory.points[alike], directory.points[source])
    scores = similarities[alike] ** 4 * np.sqrt((columns["visitors"][alike] + 0.5) / (1 + distances_km))
    scores[columns["subkind"][alike] != columns["subkind"][source]] *= OTHER_SUBKIND_FACTOR
    best = np.argsort(-scores, kind="stable")[: max(filters.k, MIN_RANKED_PLACES)]
    return alike[best], scores[best]


def _explain_similarity(place: Candidate, candidate: Candidate, distance_km: float | None) -> Reason:
    if candidate.shares_visitors_with:
        name = place.name or f"this {format_category(place.category) or 'place'}"
        return format_reason("same_visitors", own_poi_id=place.poi_id, own_name=name)
    if candidate.category and candidate.category == place.category:
        return format_reason("same_category", category=candidate.category)
    if candidate.kind != UNKNOWN:
        return format_reason("same_kind", kind=candidate.kind)
    return format_reason("nearby", km=distance_km)
