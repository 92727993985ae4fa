"""The `plan` pipeline: a beam search over the model's probabilities, with each stop appended to the history."""

import math
from collections.abc import Sequence
from dataclasses import replace

from poirec_tf.data.arrays import DAY, HOUR
from poirec_tf.errors import PoirecError
from poirec_tf.inference.candidates import Candidate, Query
from poirec_tf.inference.history import History, Visit
from poirec_tf.inference.list_request import ListRequest
from poirec_tf.inference.options import MAX_PLAN_STOPS
from poirec_tf.inference.results import Result, build_results
from poirec_tf.inference.user_context import UserContext, adjust_for_inactivity
from poirec_tf.reranking.explanations import explain_candidates, format_reason
from poirec_tf.reranking.local_clock import LocalClock
from poirec_tf.reranking.plan_start import add_start_position
from poirec_tf.reranking.routes import (
    MEAL_HOURS,
    MEAL_SUBKINDS,
    TRAVEL_MODES,
    Route,
    RouteConstraints,
    optimize_stop_order,
)
from poirec_tf.reranking.scoring import RankedCandidates
from poirec_tf.reranking.suggestions import build_user_filters

BEAM_WIDTH = 3
CANDIDATES_PER_ROUTE = 64
# Suggested in lists, but no part of an outing.
ROUTINE_SUBKINDS = ("shop/grocery", "lodging", "lodging/hotel", "services", "services/beauty", "sport/gym")
MAX_STOP_NON_DESTINATION_PROBABILITY = 0.3
# A route with less time left than this is not extended.
MIN_REMAINING_SECONDS = 600
# Routes that use at least this share of the plan's hours are compared by score alone.
TARGET_UTILIZATION = 0.8
# The arrival time is unknown until a stop is chosen. Retrieval assumes this travel time, and allows these margins.
_ASSUMED_TRAVEL_SECONDS = 300
_HOURS_MARGIN_SECONDS = HOUR // 2
_MEAL_MARGIN_HOURS = 0.25
# In the graph, a bare kind would also exclude its other subkinds.
_ROUTINE_GRAPH_KINDS = tuple(subkind for subkind in ROUTINE_SUBKINDS if "/" in subkind)


def plan_itinerary(request: ListRequest, user: UserContext) -> list[Result]:
    """Return the stops of the best route that the search finds. It may be shorter than requested, or empty.

    Raises:
      PoirecError: If the user has no time or no position.
    """
    options = request.options
    user = add_start_position(adjust_for_inactivity(user), request)
    if user.position is None or user.now is None:
        raise PoirecError("A plan needs a time and a start: give `at`, and `near` or a user with an earlier check-in.")
    if options.allows_nothing:
        return []
    constraints = RouteConstraints(
        start=user.position,
        start_time=user.now,
        end_time=math.inf if options.hours is None else user.now + options.hours * HOUR,
        travel_mode=TRAVEL_MODES[options.by],
        radius_km=options.radius_km,
        clock=LocalClock(user.position, user.now, user.utc_offset),
    )
    route = _search_routes(request, user, constraints)
    return _build_stops(optimize_stop_order(route), user, request)


def _search_routes(request: ListRequest, user: UserContext, constraints: RouteConstraints) -> Route:
    stop_count = request.options.stops
    beam = [Route(constraints)]
    shorter_routes: list[Route] = []
    for _ in range(stop_count or MAX_PLAN_STOPS):
        next_beam = _extend_beam(request, user, beam)
        if not next_beam and (stop_count or not beam[0].stops):
            next_beam = _extend_beam(request, user, [route._replace(is_relaxed=True) for route in beam])
        if not next_beam:
            break
        shorter_routes += beam
        beam = next_beam
    return beam[0] if stop_count else max(shorter_routes + beam, key=_compute_route_rank)


def _extend_beam(request: ListRequest, user: UserContext, beam: Sequence[Route]) -> list[Route]:
    """Return the best one-stop extensions of the beam, which is scored in one graph call."""
    routes = [route for route in beam if route.constraints.end_time - route.end_time >= MIN_REMAINING_SECONDS]
    if not routes:
        return []
    queries = [_build_query(request, user, route) for route in routes]
    next_beam: list[Route] = []
    for route, query, candidates in zip(routes, queries, request.fetch_candidates(queries), strict=True):
        # A route's own score counts the travel time, so the objective's proximity factor is left out.
        for candidate in RankedCandidates(candidates, replace(query.user, near=None), request, novelty=0.0):
            min_score = next_beam[-1].score if len(next_beam) == BEAM_WIDTH else -math.inf
            if route.compute_score_bound(candidate, as_meal=True) <= min_score:
                break  # The remaining candidates have lower bounds.
            if route.compute_score_bound(candidate, as_meal=candidate.subkind in MEAL_SUBKINDS) <= min_score:
                continue
            extension = route.append_stop(candidate) if _is_worth_a_stop(candidate, request) else None
            if extension and extension.score > min_score:
                next_beam = _select_beam([*next_beam, extension])
    return next_beam


def _is_worth_a_stop(candidate: Candidate, request: ListRequest) -> bool:
    """Return whether a place is requested, or is likely enough to be a reason to go out."""
    if request.options.has_allow_list:
        return True
    if candidate.subkind in ROUTINE_SUBKINDS:
        return False
    directory = request.directory
    if directory is None or (index := directory.find_indices([candidate.poi_id])[0]) < 0:
        return True
    is_doubtful = directory.columns["non_destination_probability"][index] > MAX_STOP_NON_DESTINATION_PROBABILITY
    return not (is_doubtful or directory.columns["is_in_airport"][index])


def _select_beam(routes: list[Route]) -> list[Route]:
    """Return the best routes, with at most one for each set of places."""
    routes_by_places: dict[frozenset[str], Route] = {}
    for route in sorted(routes, key=lambda route: route.score, reverse=True):
        routes_by_places.setdefault(frozenset(stop.candidate.poi_id for stop in route.stops), route)
        if len(routes_by_places) == BEAM_WIDTH:
            break
    return list(routes_by_places.values())


def _compute_route_rank(route: Route) -> tuple[float, int, float]:
    """Return a sort key: the share of the hours used, up to the target; the meals; and the mean score of a stop."""
    constraints = route.constraints
    utilization = (route.end_time - constraints.start_time) / (constraints.end_time - constraints.start_time)
    meal_count = sum(stop.meal is not None for stop in route.stops)
    return min(utilization, TARGET_UTILIZATION), meal_count, route.score / max(len(route.stops), 1)


def _build_query(request: ListRequest, user: UserContext, route: Route) -> Query:
    """Build the query for a route's next stop, as if the user had visited its stops."""
    clock = route.constraints.clock
    now = route.end_time + _ASSUMED_TRAVEL_SECONDS
    future_user = replace(user, now=now, utc_offset=clock.get_offset_seconds(now) // 60)
    if route.stops:
        future_user = replace(future_user, history=user.history + _convert_to_history(route), near=None)
    hours_margin = None if route.is_relaxed else _HOURS_MARGIN_SECONDS
    filters = build_user_filters(request, future_user, CANDIDATES_PER_ROUTE, hours_margin, route.max_leg_km)
    stop_ids = [stop.candidate.poi_id for stop in route.stops]
    filters = filters._replace(exclude=(*request.filters.exclude, *user.last_poi_ids, *stop_ids))
    if not request.options.has_allow_list:
        filters = filters._replace(exclude_kinds=(*filters.exclude_kinds, *_ROUTINE_GRAPH_KINDS))
    if not _is_meal_due(route):
        filters = filters._replace(exclude_kinds=(*filters.exclude_kinds, *MEAL_SUBKINDS))
    return Query(future_user, filters)


def _convert_to_history(route: Route) -> History:
    visits = [
        Visit(
            poi_id=stop.candidate.poi_id,
            category=stop.candidate.category,
            name=stop.candidate.name,
            time=stop.arrival_time,
            utc_offset=route.constraints.clock.get_offset_seconds(stop.arrival_time) // 60,
            latitude=stop.candidate.latitude,
            longitude=stop.candidate.longitude,
        )
        for stop in route.stops
    ]
    return History.from_visits(visits)


def _is_meal_due(route: Route) -> bool:
    if route.end_time + _MEAL_MARGIN_HOURS * HOUR < route.earliest_meal_time:
        return False
    hour = route.constraints.clock.to_local_time(route.end_time) % DAY / HOUR
    return any(
        first_hour - _MEAL_MARGIN_HOURS <= hour < last_hour and meal not in route.recent_meals
        for meal, (first_hour, last_hour) in MEAL_HOURS.items()
    )


def _build_stops(route: Route, user: UserContext, request: ListRequest) -> list[Result]:
    candidates = [stop.candidate for stop in route.stops]
    distances_km = [round(stop.distance_km, 3) for stop in route.stops]
    meal_reasons = [
        format_reason("meal", meal=stop.meal, km=distance_km) if stop.meal and stop.candidate.is_new else None
        for stop, distance_km in zip(route.stops, distances_km, strict=True)
    ]
    # A reason that depends on the time or on live activity may no longer be true at a later stop.
    timeless_user = replace(user, now=None, live=None)
    reasons = explain_candidates(candidates, distances_km, timeless_user, request, meal_reasons)
    clock = route.constraints.clock
    return [
        result._replace(
            arrive=clock.to_datetime(stop.arrival_time),
            leave=clock.to_datetime(stop.departure_time),
            travel_minutes=stop.travel_minutes,
        )
        for result, stop in zip(build_results(candidates, distances_km, reasons), route.stops, strict=True)
    ]
