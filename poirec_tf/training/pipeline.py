"""A whole training: split, fit, evaluate, and refit on every row."""

import gc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from poirec_tf.config import Config
from poirec_tf.data.catalogue import Catalogue
from poirec_tf.data.checkins import Checkins, count_checkins
from poirec_tf.data.frames import get_codes
from poirec_tf.data.profiles.table import build_place_profiles
from poirec_tf.data.splits import PARTS, TEST, VALID, Split, create_train_only_split, split_checkins
from poirec_tf.errors import PoirecError, TooLittleDataError
from poirec_tf.evaluation.evaluator import Evaluation, compute_confidence_interval, evaluate
from poirec_tf.evaluation.suggestion_replay import SuggestionReplay, replay_held_out_rows
from poirec_tf.graph.ranking_graph import RankingGraph
from poirec_tf.inference.backends import InProcessBackend
from poirec_tf.inference.place_directory import PlaceDirectory
from poirec_tf.models import get_model_class
from poirec_tf.reporting.terminal import format_sample_note
from poirec_tf.training.distribution import find_cluster
from poirec_tf.training.fitting import build_training_interactions, fit_model
from poirec_tf.training.results import FitResult, TrainingResult
from poirec_tf.training.trainer import EpochCallback
from poirec_tf.utils.logging import log
from poirec_tf.utils.stopwatch import Stopwatch

METRICS_FORMAT = 1
BASELINES = ("counting", "popular")

# By held-out part, and then by model.
Evaluations = dict[str, dict[str, Evaluation]]


def train_and_evaluate(
    checkins: Checkins,
    config: Config,
    workspace: Path,
    stopwatch: Stopwatch,
    on_epoch: EpochCallback,
    with_replay: bool = False,
) -> TrainingResult:
    """Fit a model, evaluate it beside the baselines, and refit it if the split was by time.

    Args:
      workspace: from `open_workspace`.
      with_replay: also replay `suggest` on some held-out rows.

    Raises:
      PoirecError: if there is too little data, or training diverges.
    """
    with stopwatch.measure_stage("prepare"):
        split, epochs = _split_checkins(checkins, config)
        interactions = build_training_interactions(split, checkins.listed, config)
    _check_catalogue(interactions.catalogue)
    if epochs is None:
        part_sizes = ", ".join(f"{size:,} {part}" for part, size in split.sizes.items())
        log.info(f"Training {config.name}. Split by {split.by}: {part_sizes}")
    if _is_sample(split):
        log.info(format_sample_note(config.name, count_checkins(split.rows)))
    with stopwatch.measure_stage("fit"):
        fitted = fit_model(config, interactions, workspace / "measured", split, epochs, on_epoch)
    has_held_out_rows = split.sizes["train"] < sum(split.sizes.values())
    with stopwatch.measure_stage("measure"):
        evaluations = _evaluate_parts(fitted, split, config) if has_held_out_rows and find_cluster().is_chief else {}
        result = TrainingResult(config, checkins, split, fitted, fitted, evaluations, {})
        metrics = _build_metrics(result)
        replay = _replay_suggestions(result) if with_replay and evaluations else None
    final = fitted
    if config.refit and split.by == "time" and has_held_out_rows:
        with stopwatch.measure_stage("refit"):
            final = _refit_on_every_row(result, workspace / "final")
    return replace(result, final=final, metrics=metrics | {"refitted": final is not fitted}, suggestion_replay=replay)


def _split_checkins(checkins: Checkins, config: Config) -> tuple[Split, int | None]:
    """Return the split, and 0 epochs if pretrained weights must start from a places table with too few check-ins."""
    if checkins.rows.empty and not config.is_pretrained:
        raise PoirecError(
            f"{config.name} needs check-ins: give --data. Only pretrained `fusion` starts from places alone."
        )
    try:
        if not checkins.rows.empty:
            return split_checkins(checkins, config.split), None
    except TooLittleDataError:
        if checkins.listed is None or not config.is_pretrained:
            raise
    log.info("There are too few check-ins to learn from, so the pretrained weights stay as they are.")
    return create_train_only_split(checkins.partitions), 0


def _check_catalogue(catalogue: Catalogue) -> None:
    if len(catalogue) == 1:
        raise PoirecError("No place has coordinates. A places file without check-ins needs a latitude and a longitude.")
    if catalogue.public_size == 1:
        log.warning(
            "Every place is private, so each user is offered only their own. `poirec inspect` says why. "
            "A places file with categories, or with a `public` column, makes places public."
        )


def _is_sample(split: Split) -> bool:
    """Return whether this process holds only some of the users, as it does on a cluster."""
    return len(split.rows) < sum(split.sizes.values())


def _evaluate_parts(fitted: FitResult, split: Split, config: Config) -> Evaluations:
    parts = [part for part in (VALID, TEST) if len(split.select_targets(part))]
    evaluations: Evaluations = {PARTS[part]: {} for part in parts}

    def evaluate_graph(name: str, graph: RankingGraph) -> None:
        for part in parts:
            max_queries = config.evaluation.get_max_queries(is_headline=part == parts[-1])
            targets = split.select_targets(part)
            evaluations[PARTS[part]][name] = evaluate(graph, split.rows, targets, max_queries, graph.model)

    baseline_names = [name for name in BASELINES if name != config.name]
    with ThreadPoolExecutor(1) as executor:  # Tracing needs only Python, which the model's evaluation leaves idle.
        baseline_graphs = executor.map(partial(_trace_baseline, fitted, config), baseline_names)
        evaluate_graph(config.name, fitted.graph)
        for name, graph in zip(baseline_names, baseline_graphs, strict=True):
            evaluate_graph(name, graph)
    return evaluations


def _trace_baseline(fitted: FitResult, config: Config, name: str) -> RankingGraph:
    baseline = get_model_class(name)(config.replace_model(name).model, fitted.interactions)
    baseline.places = fitted.graph.model.places  # The tables are the same, so they are held once.
    return RankingGraph(baseline, evaluation_only=True)


def _get_headline_evaluation(result: TrainingResult) -> Evaluation:
    return [*result.evaluations.values()][-1][result.config.name]


def _build_metrics(result: TrainingResult) -> dict[str, Any]:
    split = result.split
    model_name = result.config.name
    metrics: dict[str, Any] = {
        "format": METRICS_FORMAT,
        "model": model_name,
        "data": result.checkins.counts(),
        "split": {"by": split.by, **split.sizes},
        "epochs": len(result.measured.curves),
        "best_epoch": result.measured.best_epoch,
        "held_out": {part: split.count_targets(PARTS.index(part)) for part in result.evaluations},
        "baselines": {},
    }
    if _is_sample(split):
        metrics["sample"] = count_checkins(split.rows)
    for part, by_model in result.evaluations.items():
        metrics[part] = by_model[model_name].compute_metrics(result.measured.graph.model.probabilities)
        baselines = {name: evaluation for name, evaluation in by_model.items() if name != model_name}
        metrics["baselines"][part] = {name: evaluation.compute_metrics() for name, evaluation in baselines.items()}
    if result.evaluations:
        outcomes = _get_headline_evaluation(result).outcomes["next"]
        interval = compute_confidence_interval(outcomes.compute_gains(), get_codes(split.rows.user_id)[outcomes.rows])
        metrics["headline"] = {"interval": [round(bound, 6) for bound in interval]}
    return metrics


def _replay_suggestions(result: TrainingResult) -> SuggestionReplay:
    directory = PlaceDirectory(build_place_profiles(result.measured.interactions))
    backend = InProcessBackend(result.measured.graph, result.build_metadata(), directory=directory)
    return replay_held_out_rows(backend, result.split.rows, _get_headline_evaluation(result).outcomes["next"].rows)


def _refit_on_every_row(result: TrainingResult, work_directory: Path) -> FitResult:
    fitted = result.measured
    model = fitted.graph.model
    log.info(f"{'Counting' if model.recounts else 'Training'} again on every row, for the export.")
    if _is_sample(result.split):
        gc.collect()  # The examples' tables are large, and only reference cycles hold them.
    interactions = build_training_interactions(result.split, result.checkins.listed, result.config, every_row=True)
    if model.recounts:
        model.recount(interactions)
        return replace(fitted, interactions=interactions)
    return fit_model(result.config, interactions, work_directory, None, fitted.best_epoch or None)
