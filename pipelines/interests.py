"""Measure how much interests raise a new user's NDCG@10 on held-out first visits."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from pipelines.arguments import build_evaluation_parser
from pipelines.lists import compute_ndcg
from poirec_tf.cli import options as cli
from poirec_tf.cli.main import execute_command
from poirec_tf.data.arrays import Array
from poirec_tf.data.checkins import mark_revisits
from poirec_tf.data.splits import PARTS, Split, SplitSettings, split_checkins
from poirec_tf.inference.batching import Queries
from poirec_tf.inference.checkin_source import EMPTY_SOURCE
from poirec_tf.inference.history import EMPTY_HISTORY, History
from poirec_tf.inference.options import parse_options
from poirec_tf.inference.preferences import Preferences
from poirec_tf.inference.replay import build_user_contexts
from poirec_tf.inference.results import Result
from poirec_tf.inference.service import RecommendationService
from poirec_tf.inference.user_context import UserContext
from poirec_tf.recommender import Recommender
from poirec_tf.reranking.feedback import personalize_request
from poirec_tf.reranking.suggestions import suggest_places

INTEREST_COUNT = 3


class Task(NamedTuple):
    """A first visit to `poi_id`. `user` has the visit's time and the previous position, and no history."""

    user: UserContext
    interests: list[str]
    visited_ids: set[str]
    poi_id: str


def build_tasks(service: RecommendationService, split: Split, part: int) -> list[Task]:
    """Return the first visits of `PARTS[part]` to public places of a kind that `suggest` shows."""
    excluded_subkinds = service.build_list_request(EMPTY_SOURCE, parse_options("suggest")).kind_rules.excluded
    places = service.directory.table
    destinations = places[~places.subkind.isin(excluded_subkinds)]
    category_by_place = dict(zip(destinations.poi_id, destinations.category, strict=True))
    poi_ids = split.rows.poi_id.astype(str)
    is_target = ~mark_revisits(split.rows) & poi_ids.isin(destinations.poi_id)
    targets = np.intersect1d(np.flatnonzero(is_target), split.select_targets(part, scored_only=False))
    users = build_user_contexts(Queries.from_targets(split.rows, targets, with_now=True))
    tasks = []
    for user, poi_id in zip(users, poi_ids.iloc[targets], strict=True):
        if interests := select_interests(user.history, category_by_place):
            new_user = replace(user, history=EMPTY_HISTORY, near=user.position)
            tasks.append(Task(new_user, interests, set(user.visit_counts), poi_id))
    return tasks


def select_interests(history: History, category_by_place: dict[str, str]) -> list[str]:
    """Return the categories in which the history has the most distinct places of `category_by_place`."""
    categories = pd.Series([category_by_place.get(poi_id) or None for poi_id in dict.fromkeys(history.poi_ids)])
    return list(categories.value_counts().index[:INTEREST_COUNT])


def suggest_first_visits(
    service: RecommendationService, task: Task, interests: Sequence[str], has_position: bool
) -> list[Result]:
    """Return the task's suggestions without the visited places, which can't be a first visit."""
    request = service.build_list_request(EMPTY_SOURCE, parse_options("suggest", exclude=sorted(task.visited_ids)))
    near = task.user.near if has_position else None
    user = replace(task.user, near=near, preferences=Preferences(interests=interests))
    return suggest_places(personalize_request(request, service.find_places), [user])[0]


def score_tasks(
    service: RecommendationService, tasks: Sequence[Task], has_interests: bool, has_position: bool
) -> Array:
    """Return the NDCG@10 of each task's suggestions."""
    scores = []
    for task in tasks:
        results = suggest_first_visits(service, task, task.interests if has_interests else (), has_position)
        scores.append(compute_ndcg([result.poi_id for result in results], {task.poi_id}))
    return np.array(scores)


def compute_standard_error(values: Array, tasks: Sequence[Task]) -> float:
    """Return the standard error of the mean of each task's value, with the user as the independent unit."""
    residual_sums = pd.Series(values - values.mean()).groupby([task.user.user_id for task in tasks]).sum()
    return float(np.linalg.norm(residual_sums) / len(values))


def run_evaluation(arguments: cli.Arguments) -> None:
    """Print the NDCG@10 without and with interests, for a user with a position and for one without."""
    model = Recommender.load(arguments.export_dir)
    split = split_checkins(cli.read_data(arguments), SplitSettings(**model.metadata.config["split"]))
    tasks = build_tasks(model.service, split, PARTS.index(arguments.on))
    for has_position in (True, False):
        baseline = score_tasks(model.service, tasks, has_interests=False, has_position=has_position)
        scores = score_tasks(model.service, tasks, has_interests=True, has_position=has_position)
        print(
            f"{len(tasks):,} first visits, {'with' if has_position else 'without'} a position: "
            f"{baseline.mean():.4f} without interests, {scores.mean():.4f} with them; "
            f"the difference has a standard error of {compute_standard_error(scores - baseline, tasks):.4f}"
        )


def main() -> None:
    """Run `python -m pipelines.interests`."""
    parser = build_evaluation_parser("interests", __doc__)
    execute_command(parser, run_evaluation, parser.parse_args())


if __name__ == "__main__":
    main()
