"""A route of timed stops: its constraints, its score and the optimization of its order."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

from poirec_tf.data.arrays import DAY, HOUR
from poirec_tf.data.taxonomy import UNKNOWN, load_subkinds
from poirec_tf.inference.candidates import Candidate
from poirec_tf.inference.distances import Position, compute_haversine_km
from poirec_tf.reranking.local_clock import LocalClock
from poirec_tf.reranking.opening_hours import TYPICAL_HOURS_MARGIN, compute_open_seconds, find_closed_subkinds


class TravelMode(NamedTuple):
    """The speed of a travel mode, its time to park, and its default limit on a leg's straight-line length."""

    km_per_hour: float
    parking_minutes: float
    max_leg_km: float


TRAVEL_MODES = {"foot": TravelMode(4.8, 0, 2.5), "car": TravelMode(30.0, 5, 25.0)}
# The ratio of street distance to straight-line distance.
DETOUR_FACTOR = 1.3
MIN_PARKING_LEG_KM = 0.3
RELAXED_LEG_FACTOR = 4
MEAL_SUBKINDS = ("food/restaurant", "food/quick", "food/diner")
MEAL_HOURS = {"breakfast": (7, 10), "lunch": (11.5, 14.5), "dinner": (17.5, 21.5)}
# A meal may be repeated only after this long, as on the second day of a long plan.
MEAL_MEMORY_SECONDS = 12 * HOUR
# The minimum time from leaving a meal, or any other food stop, to the next meal.
MIN_SECONDS_AFTER_MEAL = 5 * HOUR // 2
MIN_SECONDS_AFTER_SNACK = HOUR // 2
# A route has at most one stop of each of these.
SINGLE_STOP_SUBKINDS = ("entertainment/cinema", "entertainment/stage", "entertainment/event", "food/sweets")
# Closing time or the plan's end may shorten a stay, but only to this share of the typical stay.
MIN_STAY_SHARE = 0.5
# In units of log probability.
TRAVEL_MINUTE_PENALTY = 0.03
REPEATED_SUBKIND_PENALTY = 1.5
MEAL_BONUS = 3.0
# The stops are reordered only if that shortens the route by this share.
MIN_REORDERING_GAIN = 0.05


class RouteConstraints(NamedTuple):
    """What all routes of one plan share. Times are Unix seconds.

    Attributes:
      end_time: Infinite for a plan with a fixed number of stops.
      radius_km: The request's limit on a leg, or 0 for the travel mode's default.
    """

    start: Position
    start_time: int
    end_time: float
    travel_mode: TravelMode
    radius_km: float
    clock: LocalClock


class Stop(NamedTuple):
    """A stay at a place. `distance_km` is that of the leg to it, and `meal` is a key of `MEAL_HOURS` or None."""

    candidate: Candidate
    distance_km: float
    travel_minutes: int
    arrival_time: int
    departure_time: int
    meal: str | None


class Route(NamedTuple):
    """An immutable sequence of stops. A relaxed route allows longer legs, and stops outside the typical hours."""

    constraints: RouteConstraints
    stops: tuple[Stop, ...] = ()
    score: float = 0.0
    is_relaxed: bool = False

    @property
    def end_time(self) -> int:
        """The Unix time at which the last stop is left."""
        return self.stops[-1].departure_time if self.stops else self.constraints.start_time

    @property
    def max_leg_km(self) -> float:
        """The limit on each leg's straight-line length."""
        default_km = self.constraints.travel_mode.max_leg_km * (RELAXED_LEG_FACTOR if self.is_relaxed else 1)
        return self.constraints.radius_km or default_km

    @property
    def recent_meals(self) -> list[str | None]:
        """The meals of the latest stops."""
        return [stop.meal for stop in self.stops if self.end_time - stop.arrival_time < MEAL_MEMORY_SECONDS]

    @property
    def earliest_meal_time(self) -> int:
        """The Unix time from which the route's food stops allow another meal."""
        times = [
            stop.departure_time + (MIN_SECONDS_AFTER_MEAL if stop.meal else MIN_SECONDS_AFTER_SNACK)
            for stop in self.stops
            if stop.candidate.kind == "food"
        ]
        return max(times, default=self.constraints.start_time)

    def append_stop(self, candidate: Candidate) -> "Route | None":
        """Return the route with one more stop, or None if that stop would violate a constraint."""
        same_subkind_count = 0
        for earlier_stop in self.stops:
            other = earlier_stop.candidate
            if candidate.poi_id == other.poi_id or (candidate.name and candidate.name == other.name):
                return None
            if candidate.subkind == other.subkind != UNKNOWN:
                same_subkind_count += 1
        if same_subkind_count and candidate.subkind in SINGLE_STOP_SUBKINDS:
            return None
        stop = self._schedule_stop(candidate)
        if stop is None:
            return None
        gain = _compute_log_score(candidate)
        gain -= TRAVEL_MINUTE_PENALTY * stop.travel_minutes
        gain -= REPEATED_SUBKIND_PENALTY * same_subkind_count
        if stop.meal:
            gain += MEAL_BONUS
        return Route(self.constraints, (*self.stops, stop), self.score + gain, self.is_relaxed)

    def compute_score_bound(self, candidate: Candidate, as_meal: bool) -> float:
        """Return an upper bound on the score of the route with `candidate` appended, with or without a meal's bonus."""
        return self.score + _compute_log_score(candidate) + (MEAL_BONUS if as_meal else 0.0)

    def _schedule_stop(self, candidate: Candidate) -> Stop | None:
        constraints = self.constraints
        origin = self.stops[-1].candidate.position if self.stops else constraints.start
        distance_km = compute_haversine_km(origin, candidate.position)
        if distance_km > self.max_leg_km:
            return None
        travel_minutes = _compute_travel_minutes(distance_km, constraints.travel_mode)
        arrival_time = self.end_time + 60 * travel_minutes
        local_arrival_time = constraints.clock.to_local_time(arrival_time)

        meal = None
        if candidate.subkind in MEAL_SUBKINDS:
            meal = _find_meal(local_arrival_time)
            if meal is None or meal in self.recent_meals or arrival_time < self.earliest_meal_time:
                return None

        typical_stay = 60 * load_subkinds()[candidate.subkind].stay
        departure_time = min(arrival_time + typical_stay, constraints.end_time)
        if candidate.opening_hours:
            departure_time = min(departure_time, _compute_closing_time(candidate, arrival_time, constraints.clock))
        else:
            margin = TYPICAL_HOURS_MARGIN if self.is_relaxed else 0
            if candidate.subkind in find_closed_subkinds(local_arrival_time, margin):
                return None
        if departure_time - arrival_time < MIN_STAY_SHARE * typical_stay:
            return None
        return Stop(candidate, distance_km, travel_minutes, arrival_time, int(departure_time), meal)


def optimize_stop_order(route: Route) -> Route:
    """Reverse a segment or move a stop, for as long as that shortens the route and violates no constraint."""
    while shorter_route := _find_shorter_order(route):
        route = shorter_route
    return route


def _find_shorter_order(route: Route) -> Route | None:
    candidates = [stop.candidate for stop in route.stops]
    # The start is the last position, so that it has the index -1.
    positions = [*(candidate.position for candidate in candidates), route.constraints.start]
    distances_km = [[compute_haversine_km(origin, target) for target in positions] for origin in positions]
    lengths_km = {
        order: sum([distances_km[origin][target] for origin, target in pairwise((-1, *order))])
        for order in _iter_neighboring_orders(len(candidates))
    }
    max_length_km = (1 - MIN_REORDERING_GAIN) * sum(stop.distance_km for stop in route.stops)
    for order in sorted(lengths_km, key=lengths_km.__getitem__):
        if lengths_km[order] >= max_length_km:
            break
        if reordered_route := _rebuild_route(route, [candidates[index] for index in order]):
            return reordered_route
    return None


def _iter_neighboring_orders(stop_count: int) -> Iterator[tuple[int, ...]]:
    """Yield the permutations that reverse one segment, or rotate it by one stop in either direction."""
    order = tuple(range(stop_count))
    for start, end in combinations(range(stop_count + 1), 2):
        segment = order[start:end]
        for changed_segment in (segment[::-1], segment[1:] + segment[:1], segment[-1:] + segment[:-1]):
            yield order[:start] + changed_segment + order[end:]


def _rebuild_route(route: Route, candidates: Sequence[Candidate]) -> Route | None:
    rebuilt = Route(route.constraints, is_relaxed=route.is_relaxed)
    for candidate in candidates:
        extended = rebuilt.append_stop(candidate)
        if extended is None:
            return None
        rebuilt = extended
    return rebuilt


def _compute_log_score(candidate: Candidate) -> float:
    return math.log(candidate.score + 1e-12)


def _compute_travel_minutes(distance_km: float, mode: TravelMode) -> int:
    minutes = 60 * distance_km * DETOUR_FACTOR / mode.km_per_hour
    if distance_km > MIN_PARKING_LEG_KM:
        minutes += mode.parking_minutes
    return math.ceil(minutes)


def _compute_closing_time(candidate: Candidate, arrival_time: int, clock: LocalClock) -> float:
    """Return the Unix time at which a place closes by its own hours: `arrival_time` if it is closed."""
    open_seconds = compute_open_seconds(candidate, clock.to_local_time(arrival_time))
    if math.isinf(open_seconds):
        return math.inf
    closing_time = arrival_time + int(open_seconds)
    clock_change = clock.get_offset_seconds(closing_time) - clock.get_offset_seconds(arrival_time)
    return closing_time - clock_change


def _find_meal(local_time: int) -> str | None:
    hour = local_time % DAY / HOUR
    for meal, (first_hour, last_hour) in MEAL_HOURS.items():
        if first_hour <= hour <= last_hour:
            return meal
    return None
