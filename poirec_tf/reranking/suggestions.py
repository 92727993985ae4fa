"""The `suggest` pipeline: retrieve, rescore, drop closed places, diversify and explain."""

from collections.abc import Iterable, Iterator, Sequence

from poirec_tf.graph.signatures import MAX_K
from poirec_tf.inference.candidates import Candidate, Query
from poirec_tf.inference.filters import Filters
from poirec_tf.inference.list_request import ListRequest
from poirec_tf.inference.results import Result, build_results, compute_distances_km
from poirec_tf.inference.user_context import UserContext, adjust_for_inactivity
from poirec_tf.reranking.diversity import DiverseSelection, Relaxation
from poirec_tf.reranking.explanations import explain_candidates
from poirec_tf.reranking.opening_hours import TYPICAL_HOURS_MARGIN, compute_open_seconds, find_closed_subkinds
from poirec_tf.reranking.place_matching import select_included_ids
from poirec_tf.reranking.promotions import promote_candidates
from poirec_tf.reranking.scoring import RankedCandidates

DEFAULT_RADIUS_KM = 30.0
# The numbers of candidates that are retrieved in turn while a list is short. They don't depend on `k`, and each
# round only appends, so a longer list starts with the shorter one.
RETRIEVAL_DEPTHS = (128, 512, 2_048, MAX_K)
# From this depth on, a short list exceeds the revisit and category quotas before more candidates are retrieved.
RELAXATION_DEPTH = 512


def suggest_places(request: ListRequest, users: Sequence[UserContext]) -> list[list[Result]]:
    """Return each user's suggestions. Each retrieval round is one graph call for all users whose list is short."""
    options = request.options
    if request.match_qualities is not None and not request.match_qualities.any():
        return [[] for _ in users]
    users = [adjust_for_inactivity(user) for user in users]
    filters = [_build_suggestion_filters(request, user) for user in users]
    selections = [DiverseSelection(options.offset + options.k) for _ in users]
    pages: list[list[Result]] = [[] for _ in users]
    pending_indices = list(range(len(users)))
    for depth in RETRIEVAL_DEPTHS:
        queries = [Query(users[index], filters[index]._replace(k=depth)) for index in pending_indices]
        short_indices = []
        for index, candidates in zip(pending_indices, request.fetch_candidates(queries), strict=True):
            user = users[index]
            selection = selections[index]
            is_exhausted = depth == MAX_K or len(candidates) < depth
            ranked = RankedCandidates(candidates, user, request, options.novelty)
            selection.extend(_iter_open_candidates(ranked, user), _get_max_relaxation(request, depth, is_exhausted))
            if selection.is_full or is_exhausted:
                pages[index] = _build_page(selection.candidates, _iter_open_candidates(ranked, user), user, request)
            else:
                short_indices.append(index)
        pending_indices = short_indices
        if not pending_indices:
            break
    return pages


def build_user_filters(
    request: ListRequest,
    user: UserContext,
    depth: int,
    hours_margin: int | None = TYPICAL_HOURS_MARGIN,
    default_radius_km: float = DEFAULT_RADIUS_KM,
) -> Filters:
    """Add the filters that depend on the user's time, position and last place to those of the request.

    Args:
      depth: The number of candidates to retrieve.
      hours_margin: Subkinds are excluded this many seconds outside their typical hours. None excludes none.
      default_radius_km: Applies if the request has no radius and the user has a position.
    """
    closed_subkinds: frozenset[str] = frozenset()
    if user.local_now is not None and hours_margin is not None:
        closed_subkinds = find_closed_subkinds(user.local_now, hours_margin) - request.kind_rules.requested
    return request.filters._replace(
        k=depth,
        closed_kinds=tuple(sorted(closed_subkinds)),
        exclude=(*request.filters.exclude, *user.last_poi_ids),
        radius_km=request.filters.radius_km or (default_radius_km if user.position else 0.0),
    )


def _build_suggestion_filters(request: ListRequest, user: UserContext) -> Filters:
    options = request.options
    if options.text:
        # A search finds a place at any distance and hour, and also the one that the user is at.
        filters = request.filters
    else:
        default_radius_km = 0.0 if options.bbox else DEFAULT_RADIUS_KM
        filters = build_user_filters(request, user, RETRIEVAL_DEPTHS[0], default_radius_km=default_radius_km)
    included_ids = select_included_ids(request, user)
    return filters if included_ids is None else filters._replace(include=included_ids)


def _iter_open_candidates(candidates: Iterable[Candidate], user: UserContext) -> Iterator[Candidate]:
    local_now = user.local_now
    return (candidate for candidate in candidates if local_now is None or compute_open_seconds(candidate, local_now))


def _get_max_relaxation(request: ListRequest, depth: int, is_exhausted: bool) -> Relaxation:
    if request.options.has_allow_list or is_exhausted:
        return Relaxation.ALL
    return Relaxation.CATEGORIES if depth >= RELAXATION_DEPTH else Relaxation.NONE


def _build_page(
    selection: list[Candidate], eligible: Iterable[Candidate], user: UserContext, request: ListRequest
) -> list[Result]:
    """Explain the selection from `offset` on. `eligible` lazily yields all of the last round's open candidates."""
    offset = request.options.offset
    candidates = promote_candidates(selection, eligible, user.preferences.boosts)[offset:]
    distances_km = compute_distances_km(user.position, candidates)
    reasons = explain_candidates(candidates, distances_km, user, request)
    results = build_results(candidates, distances_km, reasons, first_rank=offset + 1)
    return [
        result._replace(is_promoted=candidate.is_promoted)
        for result, candidate in zip(results, candidates, strict=True)
    ]
