"""Evaluate `suggest`, `similar` and `plan` on held-out rows, each against simple baselines."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipelines.arguments import build_evaluation_parser
from pipelines.measuring import Results
from poirec_tf.cli import options as cli
from poirec_tf.cli.main import execute_command
from poirec_tf.data.arrays import HOUR, Array, mark_run_starts, sample_rows
from poirec_tf.data.catalogue import describe_places
from poirec_tf.data.checkins import Checkins, mark_revisits
from poirec_tf.data.frames import get_codes
from poirec_tf.data.geo import compute_distance_km, to_points
from poirec_tf.data.splits import PARTS, TRAIN, Split, SplitSettings, split_checkins
from poirec_tf.data.taxonomy import UNKNOWN
from poirec_tf.graph.signatures import decode_strings
from poirec_tf.inference.batching import Queries, run_queries
from poirec_tf.inference.checkin_source import EMPTY_SOURCE
from poirec_tf.inference.filters import Filters
from poirec_tf.inference.kind_rules import build_kind_rules
from poirec_tf.inference.options import parse_options
from poirec_tf.inference.replay import build_user_contexts, replay_suggestions
from poirec_tf.recommender import Recommender
from poirec_tf.reranking.itinerary import plan_itinerary

# An outing is a run of check-ins with no longer gap than this, at this many distinct places.
MAX_GAP_SECONDS = 8 * HOUR
MIN_OUTING_STOPS = 3
MAX_OUTING_STOPS = 10
LIST_LENGTH = 10
RECOMMEND_DEPTH = 300
CONCENTRATION_USER_COUNT = 500
TIMED_USER_COUNT = 60


class ListEvaluator:
    """Evaluates one model on one held-out part of a split.

    Args:
      places: The open, public places of the training rows, indexed by id.
      part: The index of the held-out part in `PARTS`.
      limit: The maximum number of rows, places or outings in each evaluation.
    """

    def __init__(self, model: Recommender, split: Split, places: pd.DataFrame, part: int, limit: int) -> None:
        self._model = model
        self._split = split
        self._places = places
        self._part = part
        self._limit = limit
        self._rows = split.rows
        self._checkins = Checkins(split.rows)
        self._poi_ids = split.rows.poi_id.astype(str).to_numpy()
        self._points = pd.DataFrame(to_points(places.latitude, places.longitude), places.index)
        is_first_visit = (split.part == part) & ~mark_revisits(split.rows) & np.isin(self._poi_ids, places.index)
        self._first_visit_rows = np.flatnonzero(is_first_visit)

    def evaluate_suggestions(self) -> dict[str, Any]:
        """Return the NDCG@10 of `suggest`, and of `recommend` among the same places, and the lists' concentration."""
        options = parse_options("suggest", new_only=True)
        rules = build_kind_rules(options, self._model.service.policy.classifier)
        places = self._places
        is_destination = ~places.subkind.isin(rules.excluded)
        is_destination &= (places["name"] != "") | (places.category != "")
        destinations = places.index[is_destination & (places.listed | ~places.listed.any())]
        targets = np.intersect1d(self._first_visit_rows, self._split.select_targets(self._part, scored_only=False))
        targets = sample_rows(targets[np.isin(self._poi_ids[targets], destinations)], self._limit)
        queries = Queries.from_targets(self._rows, targets, with_now=True)

        result_lists = replay_suggestions(self._model.service.backend, queries, options)
        suggested = [[result.poi_id for result in results] for results in result_lists]
        outputs = run_queries(self._model, queries, Filters(k=RECOMMEND_DEPTH, new_only=True))
        predicted = [
            [poi_id for poi_id in poi_ids if poi_id in destinations] for poi_ids in decode_strings(outputs["poi_ids"])
        ]
        relevant = [{poi_id} for poi_id in self._poi_ids[targets]]
        list_counts = Counter(poi_id for poi_ids in suggested for poi_id in poi_ids)
        return {
            "rows": len(targets),
            "suggest": round(float(np.mean(list(map(compute_ndcg, suggested, relevant)))), 4),
            "recommend": round(float(np.mean(list(map(compute_ndcg, predicted, relevant)))), 4),
            "commonest_held_out": round(max(list_counts.values()) / len(suggested), 3),
            **self._measure_concentration(),
        }

    def evaluate_similar_places(self) -> dict[str, Any]:
        """Return the NDCG@10 at predicting the later first visits, of the same kind, by the visitors of a place."""
        places = self._places[self._places.kind != UNKNOWN]
        visits = pd.DataFrame({"user": get_codes(self._rows.user_id), "poi_id": self._poi_ids})
        visits = visits.join(places.kind, on="poi_id", how="inner")
        training_visits = visits[self._split.part[visits.index] == TRAIN].drop_duplicates()
        first_visits = visits[visits.index.isin(self._first_visit_rows)]
        pairs = training_visits.merge(first_visits, on=["user", "kind"], suffixes=("", "_later"))
        relevant_by_place = pairs.groupby("poi_id").poi_id_later.agg(set)

        labels = places.category.where(places.category != "", places.subkind)
        scores = []
        for poi_id in sample_rows(relevant_by_place.index.to_numpy(), self._limit):
            same_label_ids = places.index[labels == labels[poi_id]].drop(poi_id)
            rankings = {
                "similar": self._model.similar(poi_id).poi_id,
                "nearest": same_label_ids[np.argsort(self._compute_distances_km(poi_id, same_label_ids))],
                "most_visited": places.visits[same_label_ids].nlargest(LIST_LENGTH).index,
            }
            scores.append({name: compute_ndcg(ids, relevant_by_place[poi_id]) for name, ids in rankings.items()})
        return {"places": len(scores), **pd.DataFrame(scores).mean().round(4)}

    def evaluate_plans(self, travel_mode: str) -> dict[str, Any]:
        """Return the F1 and pairs-F1 at predicting a whole outing from its first stop and its length."""
        outings = list(self._find_outings().items())
        outings = outings[:: len(outings) // self._limit + 1]
        queries = Queries.from_targets(self._rows, np.array([row for row, _ in outings]), with_now=True)
        users = build_user_contexts(replace(queries, end=queries.end + 1))
        popular_ids = self._places.visits.nlargest(MAX_OUTING_STOPS).index
        scores = []
        for user, (_, actual_ids) in zip(users, outings, strict=True):
            first_id = actual_ids[0]
            stop_count = len(actual_ids) - 1
            options = parse_options("plan", stops=stop_count, by=travel_mode)
            stops = plan_itinerary(self._model.service.build_list_request(EMPTY_SOURCE, options), user)
            routes = {
                "plan": [first_id, *(stop.poi_id for stop in stops)],
                "popular": [first_id, *popular_ids.drop(first_id, errors="ignore")[:stop_count]],
                "nearest": self._build_nearest_neighbor_route(first_id, stop_count),
            }
            metrics = {}
            for name, route in routes.items():
                metrics[f"{name}_f1"] = compute_f1(set(route), set(actual_ids))
                metrics[f"{name}_pairs_f1"] = compute_f1(set(combinations(route, 2)), set(combinations(actual_ids, 2)))
            scores.append(metrics)
        return {"by": travel_mode, "outings": len(scores), **pd.DataFrame(scores).mean().round(4)}

    def measure_latency(self) -> dict[str, float]:
        """Return the median milliseconds of each call from Python, on check-ins that are already read."""
        at = f"{pd.Timestamp(self._rows.time.max(), unit='s'):%F} 13:00"
        calls: dict[str, Callable[[str], object]] = {
            "recommend": lambda user_id: self._model.recommend(self._checkins, users=user_id, at=at),
            "suggest": lambda user_id: self._model.suggest(self._checkins, users=user_id, at=at),
            "plan": lambda user_id: self._model.plan(self._checkins, user=user_id, at=at, hours=4),
        }
        training_user_ids = self._rows.user_id[self._split.part == TRAIN].unique().astype(str)
        seconds: dict[str, list[float]] = {name: [] for name in calls}
        for user_id in sample_rows(training_user_ids, TIMED_USER_COUNT):
            for name, call in calls.items():
                start_time = time.perf_counter()
                call(user_id)
                seconds[name].append(time.perf_counter() - start_time)
        return {name: round(1000 * float(np.median(values)), 1) for name, values in seconds.items()}

    def _measure_concentration(self) -> dict[str, Any]:
        """Return the share of lists with the most common place, on the Saturday after the data, at 13:00."""
        last_day = pd.Timestamp(self._rows.time.max(), unit="s").normalize()
        at = f"{last_day + pd.offsets.Week(weekday=5):%F} 13:00"
        user_ids = sample_rows(self._rows.user_id.cat.categories.to_numpy(), CONCENTRATION_USER_COUNT)
        all_places = self._model.suggest(self._checkins, users=user_ids, at=at)
        new_places = self._model.suggest(self._checkins, users=user_ids, at=at, new_only=True)
        return {
            "commonest_place": [
                round(results.poi_id.value_counts().iat[0] / len(user_ids), 3) for results in (all_places, new_places)
            ],
            "commonest_reason": round(all_places.reason_code.value_counts(normalize=True).iat[0], 2),
        }

    def _find_outings(self) -> dict[int, list[str]]:
        """Map the first row of each held-out outing to its distinct place ids, in order."""
        is_after_gap = np.diff(self._rows.time.to_numpy(), prepend=0) > MAX_GAP_SECONDS
        outing_indices = np.cumsum(mark_run_starts(get_codes(self._rows.user_id)) | is_after_gap)
        held_out_ids = pd.Series(self._poi_ids)[self._split.part == self._part]
        outings = {}
        for _, visits in held_out_ids.groupby(outing_indices[held_out_ids.index]):
            poi_ids = list(visits.unique())
            if MIN_OUTING_STOPS <= len(poi_ids) <= MAX_OUTING_STOPS and poi_ids[0] in self._places.index:
                outings[visits.index[0]] = poi_ids
        return outings

    def _build_nearest_neighbor_route(self, first_id: str, stop_count: int) -> list[str]:
        route = [first_id]
        for _ in range(stop_count):
            unvisited_ids = self._places.index.drop(route)
            route.append(unvisited_ids[self._compute_distances_km(route[-1], unvisited_ids).argmin()])
        return route

    def _compute_distances_km(self, poi_id: str, other_ids: pd.Index) -> Array:
        return compute_distance_km(self._points.loc[other_ids].to_numpy(), self._points.loc[poi_id].to_numpy())


def compute_ndcg(ranked_ids: Iterable[str], relevant_ids: set[str]) -> float:
    """Return the NDCG@10 of a ranking, with binary relevance."""
    discounts = 1 / np.log2(np.arange(LIST_LENGTH) + 2)
    gain = sum(discount for discount, poi_id in zip(discounts, ranked_ids, strict=False) if poi_id in relevant_ids)
    return float(gain / discounts[: len(relevant_ids)].sum())


def compute_f1(predicted: set[Any], actual: set[Any]) -> float:
    """Return the F1 score of two sets."""
    return 2 * len(predicted & actual) / (len(predicted) + len(actual))


def run_evaluations(arguments: cli.Arguments) -> None:
    """Run the selected evaluations, and append their metrics to the output file."""
    checkins = cli.read_data(arguments)
    model = Recommender.load(arguments.export_dir)
    split = split_checkins(checkins, SplitSettings(**model.metadata.config["split"]))
    places = describe_places(split.rows[split.part == TRAIN], checkins.listed, model.service.policy.settings)
    public_places = places[~places.private & ~places.closed]
    evaluator = ListEvaluator(model, split, public_places, PARTS.index(arguments.on), arguments.limit)
    evaluations: dict[str, Callable[[], dict[str, Any]]] = {
        "suggest": evaluator.evaluate_suggestions,
        "similar": evaluator.evaluate_similar_places,
        "plan-foot": partial(evaluator.evaluate_plans, "foot"),
        "plan-car": partial(evaluator.evaluate_plans, "car"),
        "ms": evaluator.measure_latency,
    }
    results = Results(arguments.out)
    for name in arguments.only or evaluations:
        results.add(name, data=checkins.source, **evaluations[name]())


def main() -> None:
    """Run `python -m pipelines.lists`."""
    parser = build_evaluation_parser("lists", __doc__)
    parser.add_argument("--only", nargs="+", choices=["suggest", "similar", "plan-foot", "plan-car", "ms"])
    parser.add_argument("--limit", type=int, default=2000, metavar="N", help="The most rows, places or outings.")
    parser.add_argument("--out", type=Path, default=Path("runs/lists.jsonl"), metavar="FILE")
    execute_command(parser, run_evaluations, parser.parse_args())


if __name__ == "__main__":
    main()
