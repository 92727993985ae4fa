"""Fitting of one model to split rows."""

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
import tf_keras

from poirec_tf.config import Config
from poirec_tf.data.catalogue import build_catalogue
from poirec_tf.data.interactions import Interactions
from poirec_tf.data.splits import VALID, Split
from poirec_tf.graph.ranking_graph import RankingGraph
from poirec_tf.models import get_model_class
from poirec_tf.models.base import LearnedModel
from poirec_tf.registry.saved_model import build_warmup_inputs
from poirec_tf.training.distribution import find_cluster
from poirec_tf.training.results import FitResult
from poirec_tf.training.trainer import EpochCallback, Trainer
from poirec_tf.training.validation import Validation
from poirec_tf.utils.logging import log

# With this many training rows, fine-tuning continues whatever a small validation sample shows.
MIN_ROWS_TO_EXTEND = 150_000


def build_training_interactions(
    split: Split, places: pd.DataFrame | None, config: Config, every_row: bool = False
) -> Interactions:
    """Index the training rows, or `every_row`, with the catalogue that they and the `places` table give."""
    rows = split.get_learned_rows(every_row)
    return Interactions.from_rows(rows, build_catalogue(rows, places, config.places), split.per_user and not every_row)


def fit_model(
    config: Config,
    interactions: Interactions,
    work_directory: Path,
    split: Split | None,
    epochs: int | None = None,
    on_epoch: EpochCallback = lambda epoch, curve: None,
) -> FitResult:
    """Create and train the model that `config` names.

    Args:
      work_directory: holds the cached examples and the checkpoints.
      split: its validation rows choose the epoch.
      epochs: stop after this many, without changing the learning rate's schedule. 0 doesn't train.
    """
    cluster = find_cluster()
    tf_keras.utils.set_random_seed(config.seed)
    with cluster.strategy.scope():
        model = get_model_class(config.name)(config.model, interactions)
    if not isinstance(model, LearnedModel) or epochs == 0:
        return FitResult(RankingGraph(model), interactions, 0, [])

    graph_futures: list[Future[RankingGraph]] = []
    with ThreadPoolExecutor(1) as executor:

        def start_tracing() -> None:
            graph_futures.append(executor.submit(_trace_and_warm_up, model))

        trainer = Trainer(model, interactions, cluster, config.seed, work_directory, start_tracing)
    graph = graph_futures[0].result() if graph_futures else RankingGraph(model)
    epochs = epochs or model.settings.epochs
    if not split or not len(split.select_targets(VALID, scored_only=False)):
        state = trainer.fit(epochs, None, on_epoch)
        return FitResult(graph, interactions, state.best_epoch, state.curves)

    validation = Validation(graph, split, config.evaluation.epoch_queries, model.settings.anneal)
    extended_settings = model.get_extended_settings(interactions.total_rows)
    needs_gain_to_extend = extended_settings is not None and interactions.total_rows < MIN_ROWS_TO_EXTEND
    if needs_gain_to_extend:
        validation.score_first_visits()
    state = trainer.fit(epochs, validation.score_next_places, on_epoch, config.is_pretrained)
    result = FitResult(graph, interactions, state.best_epoch, state.curves)
    if not extended_settings or not state.best_epoch:
        return result
    if needs_gain_to_extend:
        validation.score_first_visits()
        if not cluster.broadcast_from_chief(int(validation.has_large_gain())):
            return result

    log.info(f"Fine-tuning continues for {extended_settings.epochs} more epochs.")
    trainer.extend_training(extended_settings, work_directory.with_name(f"{work_directory.name}-extended"))
    epoch_offset = len(result.curves)
    state = trainer.fit(
        extended_settings.epochs,
        validation.score_next_places,
        lambda epoch, curve: on_epoch(epoch_offset + epoch, curve),
        is_pretrained=True,
    )
    best_epoch = epoch_offset + state.best_epoch if state.best_epoch else result.best_epoch
    return FitResult(graph, interactions, best_epoch, result.curves + state.curves)


def _trace_and_warm_up(model: LearnedModel[Any]) -> RankingGraph:
    graph = RankingGraph(model)
    graph.run("explore", build_warmup_inputs("explore"))
    return graph
