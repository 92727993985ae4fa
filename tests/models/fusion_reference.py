"""Every feature of fusion for one query, in plain Python."""

import math
from collections import Counter, namedtuple

import numpy as np

Visit = namedtuple("Visit", "place time local point category subkind")
DAY, WINDOWS, WIDTHS = 86400, ("1h", "3h", "12h", "48h"), (0.2, 1.0, 5.0)
PROFILE = (
    "visitors",
    "relative_visitors",
    "visits",
    "visits_per_visitor",
    "then_first_visit",
    "then_same_place",
    "then_soon",
)


def to_log_count(value):
    return math.log(1 + 4 * value)


def to_log_hours(seconds):
    return math.log(max(seconds, 0) / 3600 + 0.05)


def compute_log_km(a, b):
    return math.log(math.hypot(math.dist(a, b), 0.03))


def compute_bell(apart, width):
    return (1 + apart**2 / (2 * width**2)) ** -2


def compute_hours_apart(a, b):
    return min((a - b) % DAY, (b - a) % DAY) / 3600


def get_weekday(local):
    return (local // DAY + 3) % 7


def is_weekend(local):
    return get_weekday(local) >= 5


def encode_clock(local):
    angles = {turns: 2 * math.pi * turns * (local % (7 * DAY)) / (7 * DAY) for turns in (1, 7, 14, 21)}
    values = {
        f"{wave.__name__}{turns}": wave(angle) for wave in (math.sin, math.cos) for turns, angle in angles.items()
    }
    return values | {"weekend": is_weekend(local)}


def flatten_features(features):
    pairs = ((name, value if isinstance(value, dict) else {None: value}) for name, value in features.items())
    return {
        name if label is None else f"{name}/{label}": float(v) for name, values in pairs for label, v in values.items()
    }


class Statistics:
    """From all users' visits, by user. `places` has a `Visit` for each place. Those from `public` on are private."""

    def __init__(self, sequences, public, places, links):
        self.public = public
        self.places = places
        self.links = links
        self.rows = [
            (visit, all(v.place != visit.place for v in sequence[:i]), sequence[i + 1 :], sequence[: i + 1])
            for sequence in sequences
            for i, visit in enumerate(sequence)
        ]
        self.visits = Counter(visit.place for visit, *_ in self.rows if visit.place < public)
        self.visitors = Counter(visit.place for visit, first, *_ in self.rows if first and visit.place < public)
        self.mean_visitors = self.visitors.total() / (public - 1)

    def compute_profile(self, place):
        visits, visitors = self.visits[place], self.visitors[place]
        values = [math.log1p(visitors), math.log((visitors + 0.5) / (self.mean_visitors + 0.5)), math.log1p(visits)]
        values.append(math.log((visits + 1) / (visitors + 1)))
        steps = [
            (
                v.place,
                all(e.place != later[0].place for e in past),
                later[0].place == v.place,
                later[0].time - v.time < 10800,
            )
            for v, _, later, past in self.rows
            if later
        ]
        selected = [step for step in steps if step[0] == place < self.public]
        for i in (1, 2, 3):
            overall = (sum(step[i] for step in steps) + 1) / (len(steps) + 2)
            values.append(math.log((sum(step[i] for step in selected) / overall + 5) / (len(selected) + 5)))
        return dict(zip(PROFILE, values, strict=True))

    def compute_trend(self, place):
        end = max(visit.time for visit, *_ in self.rows)
        selected = [
            (first, (end - visit.time) / DAY) for visit, first, *_ in self.rows if visit.place == place < self.public
        ]
        sums = {"visitors_so_far": sum(first for first, _ in selected)}
        for span, days in (("week", 7), ("season", 45)):
            sums[f"visitors_of_{span}"] = sum(first * math.exp(-age / days) for first, age in selected)
            sums[f"visits_of_{span}"] = sum(math.exp(-age / days) for _, age in selected)
        return {name: math.log1p(3 * value) for name, value in sums.items()}

    def compute_dataset_profile(self):
        firsts = sum(first for _, first, *_ in self.rows)
        return {
            "first_visit_share": (firsts + 20) / (len(self.rows) + 40),
            "private_share": (firsts - self.visitors.total()) / (firsts + 40),
            "visitors_per_place": math.log1p(self.mean_visitors),
        }

    def compute_time_ratios(self, place, category, local):
        def smooth_hours(a, b):
            return math.exp(-((compute_hours_apart(a // 3600 * 3600, b // 3600 * 3600) / 1.5) ** 2))

        kernels = {
            "hour": (
                lambda v: smooth_hours(v.local, local) / sum(smooth_hours(0, h * 3600) for h in range(24)),
                1 / 24,
            ),
            "kind_of_day": (lambda v: is_weekend(v.local) == is_weekend(local), 1 / 2),
        }
        values = {}
        for name, (kernel, share) in kernels.items():
            shares = []
            for counts in (lambda v: True, lambda v: v.category == category, lambda v: v.place == place < self.public):
                selected = [(1 if first else 0.3, kernel(v)) for v, first, *_ in self.rows if counts(v)]
                share = (sum(w * k for w, k in selected) + 6 * share) / (sum(w for w, _ in selected) + 6)
                shares.append(share)
            values[name] = math.log(shares[2] / shares[0] + 0.02)
        return values

    def compute_neighborhood(self, place):
        own = self.places[place]
        weights = {other: self.visitors[other.place] + 0.5 for other in self.places[1 : self.public]}

        def sum_in_cells(km, others):
            def get_cell(point, offset):
                return [math.floor(axis / km + offset) for axis in point]

            return math.log1p(
                sum(
                    weights[other] / 3
                    for offset in (0, 1 / 3, 2 / 3)
                    for other in others
                    if other != own and get_cell(other.point, offset) == get_cell(own.point, offset)
                )
            )

        same_subkind = [other for other in weights if other.subkind == own.subkind]
        category_weight = sum(weight for other, weight in weights.items() if other.category == own.category)
        links = {self.places[b]: strength for (a, b), strength in self.links["shared"].items() if a == place}
        log_km = {other: min(math.log(math.dist(other.point, own.point) + 0.03), 5) for other in links}
        return {
            **{f"visitors_within/{km}": sum_in_cells(km, weights) for km in (0.2, 0.8, 3.0, 12.0)},
            **{f"subkind_visitors_within/{km}": sum_in_cells(km, same_subkind) for km in (0.8, 5.0)},
            "category_visitor_share": math.log((category_weight + 1) / (sum(weights.values()) + 1)),
            "linked_km": sum(links[other] * log_km[other] for other in links) / (sum(links.values()) + 0.05),
            "link_strength": math.log1p(sum(links.values())),
        }

    def compute_visit_share(self, place):
        return (self.visits[place] + 0.5) / (self.visits.total() + 0.5 * self.public)


class Query:
    def __init__(self, statistics, visits, now, now_local, stated, live):
        self.statistics = statistics
        self.visits = visits
        self.now = now
        self.now_local = now_local
        self.stated = stated
        self.live = live
        self.last, self.before = visits[-1], visits[-2]
        self.here, self.gap = self.last.point if stated is None else stated, to_log_hours(now - self.last.time)
        self.weights = [self.compute_kernels(i) for i in range(len(visits))]
        self.rows = {v.place: [i for i, other in enumerate(visits) if other.place == v.place] for v in visits}
        self.steps = {place: len(visits) - 1 - rows[-1] for place, rows in self.rows.items()}
        self.total = self.sum_kernels(range(len(visits)))
        self.live_total = dict(zip(WINDOWS, np.sum([[0] * 4, *live.values()], axis=0), strict=True))
        importance = {p: len(self.rows[p]) ** 0.5 / (s + 20) + 2 / (1 + s) ** 2 for p, s in self.steps.items()}
        self.anchors = sorted(importance, key=lambda place: -importance[place])[:32]

    def compute_kernels(self, i):
        visits, last, now = self.visits, self.last, self.now_local
        v, p, steps = visits[i], visits[i - 1], len(visits) - 1 - i
        age, gap, apart = (last.time - v.time) / DAY, to_log_hours(v.time - p.time), compute_hours_apart(v.local, now)
        month, season, after = math.exp(-age / 30), math.exp(-age / 120), i > 0 and p.place == last.place
        nearby = (i > 0) / (1 + 4 * math.dist(p.point, last.point) ** 2)
        after_hour = (i > 0) * compute_bell(compute_hours_apart(p.local, last.local), 1.2) * season
        like_gap, same_weekday = (i > 0) * compute_bell(gap - self.gap, 0.6), get_weekday(v.local) == get_weekday(now)
        return {
            "visits": 1,
            "day": math.exp(-age),
            "week": math.exp(-age / 7),
            "month": month,
            "season": season,
            "few_steps": math.exp(-steps / 4),
            "many_steps": math.exp(-steps / 25),
            "last_day": v.local // DAY == last.local // DAY,
            "after_place": after,
            "after_place_lately": after * month,
            "after_pair": after and i > 1 and visits[i - 2].place == self.before.place,
            "two_after_place": i > 1 and visits[i - 2].place == last.place,
            "before_place": steps > 0 and visits[i + 1].place == last.place,
            "after_category": i > 0 and p.category == last.category,
            "after_nearby": nearby,
            "after_nearby_lately": nearby * month,
            "soon_after_place": after and gap < 1,
            "after_hour": after_hour,
            "after_hour_and_place": after_hour * after,
            "after_hour_and_weekday": after_hour * (get_weekday(p.local) == get_weekday(last.local)),
            "after_kind_of_day": (i > 0 and is_weekend(p.local) == is_weekend(last.local)) * season,
            "after_pause": (i > 0 and gap > 2) * season,
            "minute": compute_bell(apart, 0.25) * season,
            "hour": compute_bell(apart, 1),
            "part_of_day": compute_bell(apart, 3),
            "around_hour": apart <= 1.5,
            "hour_lately": compute_bell(apart, 1) * math.exp(-age / 14),
            "hour_and_kind_of_day": compute_bell(apart, 1) * (is_weekend(v.local) == is_weekend(now)) * season,
            "hour_and_weekday": compute_bell(apart, 3) * same_weekday * season,
            "weekday": same_weekday * season,
            "today": v.local // DAY == now // DAY,
            "gap": like_gap,
            "gap_and_place": like_gap * after,
            "gap_and_nearby": like_gap * nearby,
            "hour_and_place": compute_bell(apart, 3) * after,
        }

    def sum_kernels(self, rows):
        return {name: sum(self.weights[i][name] for i in rows) for name in self.weights[0]}

    def get_point(self, place):
        return self.visits[self.rows[place][0]].point

    def get_anchor_weight(self, place, by):
        steps, sums = self.steps[place], self.sum_kernels(self.rows[place])
        weights = {"equally": 1, "by_visits": sums["visits"] ** 0.5, "by_recency": 1 / (1 + steps)}
        return (weights | {"by_hour": sums["part_of_day"], "is_last": steps == 0, "is_before_last": steps == 1})[by]

    def sum_links(self, kind, place, anchors, by):
        return sum(
            self.statistics.links[kind].get((a, place), 0) * self.get_anchor_weight(a, by)
            for a in self.anchors[:anchors]
        )

    def compute_stated_proximity(self, point):
        return {km: (self.stated is not None) / (1 + (math.dist(point, self.here) / km) ** 2) for km in WIDTHS}

    def compute_query_features(self):
        total, is_stated, statistics = self.total, self.stated is not None, self.statistics
        firsts, selected = (
            self.sum_kernels([rows[0] for rows in self.rows.values()]),
            [self.sum_kernels(rows) for rows in self.rows.values()],
        )
        near = [
            (self.compute_stated_proximity(v.point), w["season"])
            for v, w in zip(self.visits, self.weights, strict=True)
        ]
        profiles = [statistics.compute_profile(place) for place in self.rows]
        return flatten_features(
            {
                "has_history": 1,
                "has_position": 1,
                "distinct_places": to_log_count(len(self.rows)),
                "total": {name: to_log_count(value) for name, value in total.items()},
                "first_visit_share": {name: (firsts[name] + 0.1) / (total[name] + 0.3) for name in total},
                "favourite_share": {name: max(sums[name] for sums in selected) / (total[name] + 0.3) for name in total},
                "at_last_place": {
                    name: to_log_count(self.sum_kernels(self.rows[self.last.place])[name])
                    for name in ("visits", "week")
                },
                "last_clock": encode_clock(self.last.local),
                "last_gap": to_log_hours(self.last.time - self.before.time),
                "last_step_km": compute_log_km(self.last.point, self.before.point),
                "mean_km_to_own_places": np.mean(
                    [compute_log_km(self.get_point(place), self.here) for place in self.rows]
                ),
                "is_stated": is_stated,
                "stated_km_from_last": is_stated * compute_log_km(self.here, self.last.point),
                "visits_near_stated": {km: to_log_count(sum(close[km] * w for close, w in near)) for km in WIDTHS},
                "mean_profile": {name: np.mean([profile[name] for profile in profiles]) for name in PROFILE},
                "last_profile": statistics.compute_profile(self.last.place),
                "crowd": statistics.compute_dataset_profile(),
                "live_total": {window: math.log1p(people) for window, people in self.live_total.items()},
                "now_clock": encode_clock(self.now_local),
                "gap": self.gap,
                "gap_beyond": {step: math.tanh(self.gap - step) for step in (-2.0, -0.5, 1.0, 2.5, 4.0)},
            }
        )

    def compute_place_features(self, v):
        statistics, km = self.statistics, compute_log_km(v.point, self.here)
        people = dict(zip(WINDOWS, self.live.get(v.place, [0] * 4), strict=True))
        expected = {
            window: total * statistics.compute_visit_share(v.place) for window, total in self.live_total.items()
        }
        return {
            "km": km,
            "beyond_a_walk": math.tanh(km + 1),
            "km_from_stated": km * (self.stated is not None),
            "km_from_last": min(compute_log_km(v.point, self.last.point), 5),
            "km_from_before_last": min(compute_log_km(v.point, self.before.point), 5),
            "near_stated": self.compute_stated_proximity(v.point),
            "is_last_category": v.category == self.last.category,
            "profile": statistics.compute_profile(v.place),
            "trend": statistics.compute_trend(v.place),
            "busy_after_last": statistics.compute_time_ratios(v.place, v.category, self.last.local + 3600),
            "busy_now": statistics.compute_time_ratios(v.place, v.category, self.now_local),
            "paired": {
                by: to_log_count(self.sum_links("paired", v.place, 8, by))
                for by in ("is_last", "is_before_last", "by_recency")
            },
            "live_people": {window: to_log_count(value) for window, value in people.items()},
            "live_surprise": {window: math.log((people[window] + 0.3) / (expected[window] + 0.3)) for window in people},
            "too_far_for_gap": math.tanh((km - self.gap - 2) / 2),
        }

    def compute_taste(self, label, v):
        rows = [i for i, other in enumerate(self.visits) if getattr(other, label) == getattr(v, label)]
        return self.sum_kernels(rows) | {"places": len({self.visits[i].place for i in rows})}

    def compute_revisit_features(self, place):
        rows, steps = self.rows[place], self.steps[place]
        first, latest, sums = self.visits[rows[0]], self.visits[rows[-1]], self.sum_kernels(rows)
        taste, away = self.compute_taste("category", latest), self.now - latest.time
        return flatten_features(
            self.compute_place_features(latest)
            | {
                "weight": {name: to_log_count(value) for name, value in sums.items()},
                "share": {name: (value / (self.total[name] + 0.3)) ** 0.5 for name, value in sums.items()},
                "steps_ago": math.log1p(steps),
                "is_steps_ago": {n: steps == n for n in range(3)},
                "has_position": 1,
                "since_last_visit": to_log_hours(self.last.time - latest.time),
                "since_first_visit": to_log_hours(self.last.time - first.time),
                "usual_interval": to_log_hours(latest.time - first.time) - math.log(len(rows)),
                "category_weight": {name: to_log_count(taste[name]) for name in ("season", "after_category")},
                "category_at_hour": to_log_count(taste["hour"]),
                "away": to_log_hours(away),
                "in_cycle": {days: math.cos(2 * math.pi * away / DAY / days) for days in (1, 7)},
            }
        )

    def compute_first_visit_features(self, v):
        def compute_density(km, by):
            weights = [self.get_anchor_weight(a, by) for a in self.anchors]
            close = [1 / (1 + (math.dist(self.get_point(a), v.point) / km) ** 2) for a in self.anchors]
            return math.log(np.dot(weights, close) / (sum(weights) + 0.1) + 1e-4)

        values = self.compute_place_features(v)
        for label in ("category", "subkind"):
            values[f"{label}_taste"] = {
                name: to_log_count(self.compute_taste(label, v)[name]) for name in ("places", "visits", "week")
            }
            values[f"{label}_at_hour"] = to_log_count(self.compute_taste(label, v)["part_of_day"])
        for area, km in (("block", 0.1), ("district", 1.0)):
            values[f"anchors_in_{area}"] = {
                by: compute_density(km, by) for by in ("equally", "by_visits", "by_recency")
            }
            values[f"anchors_in_{area}_at_hour"] = compute_density(km, "by_hour")
        return flatten_features(
            values
            | {
                "km_from_nearest_anchor": min(5, *(compute_log_km(self.get_point(a), v.point) for a in self.anchors)),
                "category_share": (self.compute_taste("category", v)["places"] / (len(self.rows) + 1)) ** 0.5,
                "is_last_subkind": v.subkind == self.last.subkind,
                "is_pop_up": 0,
                "neighborhood": self.statistics.compute_neighborhood(v.place),
                "shared_visitors": {
                    by: to_log_count(scale * self.sum_links("shared", v.place, 32, by))
                    for by, scale in (("equally", 5), ("by_recency", 20))
                },
                "km_after_long_gap": values["km"] * math.tanh(self.gap - 1),
            }
        )
