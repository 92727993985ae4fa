"""The training loop."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras

from poirec_tf.data.interactions import Interactions
from poirec_tf.errors import PoirecError
from poirec_tf.evaluation.metrics import MAIN_METRIC
from poirec_tf.inputs.datasets import ShardConfig
from poirec_tf.inputs.tracing import disable_autograph, trace_function
from poirec_tf.layers.rng import StatelessRng
from poirec_tf.models.base import LearnedModel, LearningSettings
from poirec_tf.registry.release_validation import QUERY_STANDARD_DEVIATION
from poirec_tf.training.checkpoint import Checkpoint, TrainingState
from poirec_tf.training.distribution import Cluster
from poirec_tf.utils.logging import create_progress_bar, log

# A loss this many times its initial value has diverged, even if it is finite.
DIVERGENCE_FACTOR = 20

# Receives an epoch's number, from 1, and its losses, validation metrics and speed.
EpochCallback = Callable[[int, dict[str, float]], None]
# Returns the current weights' metrics on the validation rows.
Validator = Callable[[], dict[str, float]]


class Trainer:
    """Fits a model. Batches and random draws depend only on the seed and the epoch, so a resumed run is exact.

    Args:
      work_directory: holds the cached examples and the checkpoints.
      on_weights_ready: see `ShardConfig`.
    """

    def __init__(
        self,
        model: LearnedModel[Any],
        interactions: Interactions,
        cluster: Cluster,
        seed: int,
        work_directory: Path,
        on_weights_ready: Callable[[], object] = lambda: None,
    ) -> None:
        self._model = model
        self._cluster = cluster
        self._seed = seed
        self._work_directory = work_directory
        self._shard_config = ShardConfig(
            work_directory / "shards", seed, cluster.worker, cluster.workers, cluster.replicas, on_weights_ready
        )
        self._examples = model.build_examples(interactions, self._shard_config)
        # The schedule is in variables, so that `extend_training` needs no new trace.
        self._schedule_variables = [tf.Variable(value, trainable=False) for value in self._get_schedule_values()]
        learning_rate = model.settings.learning_rate
        if model.settings.anneal:
            learning_rate = tf_keras.optimizers.schedules.CosineDecay(*self._schedule_variables)
        sample = self._create_dataset(0, 1)
        self._batch_spec = sample.element_spec
        first_batch = next(iter(sample))
        with cluster.strategy.scope():
            # One eager pass makes Keras create its weights.
            initial_loss = model.losses(first_batch, StatelessRng(seed, 0))["total"]
            self._initial_loss = float(cluster.broadcast_from_chief(initial_loss))
            self._weights = list(model.trainable_variables)
            self._optimizer = model.create_optimizer(learning_rate)
            self._optimizer.build(self._weights)
        self._run_step = trace_function(self._run_distributed_step)

    def extend_training(self, settings: LearningSettings, work_directory: Path) -> None:
        """Prepare another `fit` of an annealed model from its current weights, with a new schedule and examples."""
        self._model.settings = settings
        self._work_directory = work_directory
        if self._examples.rebuild:
            self._examples = self._examples.rebuild(replace(self._shard_config, directory=work_directory / "shards"))
        for variable, value in zip(self._schedule_variables, self._get_schedule_values(), strict=True):
            variable.assign(value)
        for variable in self._optimizer.variables:
            variable.assign(np.zeros_like(variable.numpy()))

    def fit(
        self, epochs: int, validate: Validator | None, on_epoch: EpochCallback, is_pretrained: bool = False
    ) -> TrainingState:
        """Train, and leave the model with the weights of its best epoch, or of its last without `validate`.

        Args:
          is_pretrained: validate the initial weights too, as epoch 0.

        Raises:
          PoirecError: if the loss diverges.
        """
        state = TrainingState()
        if is_pretrained and validate:
            state.best_score = self._broadcast_score(validate())
        checkpoint = Checkpoint(self._work_directory, self._weights, self._optimizer, self._cluster)
        state = checkpoint.restore() or state
        if state.epoch:
            log.info(f"Resuming after epoch {state.epoch}.")
        if state.epoch == epochs and is_pretrained and validate:
            validate()  # The caller must see the last epoch's validation, as in an uninterrupted run.
        for epoch, curve in enumerate(state.curves, 1):
            on_epoch(epoch, curve)

        steps = self._examples.steps
        first_epoch = state.epoch
        dataset = self._cluster.strategy.distribute_datasets_from_function(
            lambda _: self._create_dataset(first_epoch, epochs)
        )
        batches = iter(dataset)
        with create_progress_bar(epochs * steps, "Training", "step", first_epoch * steps) as progress_bar:
            while state.epoch < epochs and not self._should_stop_early(state):
                state.epoch += 1
                with _disable_graph_optimizer():
                    curve = self._run_epoch(batches, state.epoch, progress_bar)
                if validate:
                    self._prepare_for_scoring()
                    metrics = validate()
                    curve |= {f"valid/{name}": value for name, value in metrics.items() if name != "n"}
                    score = self._broadcast_score(metrics)
                    progress_bar.set_postfix_str(f"epoch {state.epoch}, {MAIN_METRIC} {score:.4f}")
                    is_best = score > state.best_score - self._get_score_tolerance(metrics["n"])
                else:
                    score = math.inf
                    is_best = True
                if is_best:
                    state.best_epoch = state.epoch
                    state.best_score = max(score, state.best_score)
                    checkpoint.save_best()
                state.curves.append(curve)
                checkpoint.save(state)
                on_epoch(state.epoch, curve)
        checkpoint.restore_best()
        self._prepare_for_scoring()
        return state

    def _get_schedule_values(self) -> tuple[float, float]:
        settings = self._model.settings
        return settings.learning_rate, float(settings.epochs * self._examples.steps)

    def _should_stop_early(self, state: TrainingState) -> bool:
        settings = self._model.settings
        return not settings.anneal and state.epoch - state.best_epoch >= settings.patience

    def _get_score_tolerance(self, query_count: float) -> float:
        """An annealed run keeps its later epoch, unless that is worse by more than the sampling error."""
        return QUERY_STANDARD_DEVIATION / math.sqrt(query_count) if self._model.settings.anneal else 0.0

    def _broadcast_score(self, metrics: dict[str, float]) -> float:
        return float(self._cluster.broadcast_from_chief(np.float64(metrics[MAIN_METRIC])))

    def _prepare_for_scoring(self) -> None:
        self._model.refresh()
        # Once a step has gathered rows from a variable, TensorFlow copies it on every read of the whole.
        for weight in self._weights:
            for local_weight in self._cluster.strategy.experimental_local_results(weight):
                tf.raw_ops.DisableCopyOnRead(resource=local_weight.handle)

    def _create_dataset(self, first_epoch: int, end_epoch: int) -> tf.data.Dataset:
        batches_per_epoch = self._examples.steps * self._cluster.replicas // self._cluster.workers
        stream = self._examples.stream(self._seed)
        return stream.take(end_epoch * batches_per_epoch).skip(first_epoch * batches_per_epoch).prefetch(2)

    def _run_epoch(self, batches: Any, epoch: int, progress_bar: Any) -> dict[str, float]:
        start_time = time.perf_counter()
        step_losses = []
        for _ in range(self._examples.steps):
            losses = self._run_step(batches).numpy()
            if not np.isfinite(losses).all():
                raise _create_divergence_error(epoch, losses[0])
            step_losses.append(losses)
            progress_bar.update()
        seconds = time.perf_counter() - start_time
        mean_losses = np.mean(step_losses, axis=0)
        curve = {f"loss/{name}": float(value) for name, value in zip(self._loss_names, mean_losses, strict=True)}
        if curve["loss/total"] > DIVERGENCE_FACTOR * max(self._initial_loss, 1.0):
            raise _create_divergence_error(epoch, curve["loss/total"])
        speed = self._examples.example_count / seconds
        return curve | {"speed/epoch_seconds": seconds, "speed/checkins_per_second": speed}

    def _run_distributed_step(self, batches: Any) -> tf.Tensor:
        strategy = self._cluster.strategy
        losses = strategy.run(disable_autograph(self._run_replica_step), (next(batches),))
        return strategy.reduce("MEAN", losses, axis=None)

    def _run_replica_step(self, batch: Any) -> tf.Tensor:
        replica_count = self._cluster.replicas
        if replica_count > 1:  # A distributed iterator drops the static batch size.
            batch = tf.nest.map_structure(lambda part, spec: tf.ensure_shape(part, spec.shape), batch, self._batch_spec)
        replica_id = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int64)
        rng = StatelessRng(self._seed, self._optimizer.iterations * replica_count + replica_id)
        losses = self._model.losses(batch, rng)
        # AddN starts from whichever input's memory is free, so its rounding varies between runs. Pairwise sums don't.
        gradients = tf.gradients(
            losses["total"] / replica_count, self._weights, aggregation_method=tf.AggregationMethod.EXPERIMENTAL_TREE
        )
        pairs = zip(gradients, self._weights, strict=True)
        self._optimizer.apply_gradients([(gradient, weight) for gradient, weight in pairs if gradient is not None])
        self._loss_names = list(losses)
        return tf.stack(list(losses.values()))


@contextmanager
def _disable_graph_optimizer() -> Iterator[None]:
    """Grappler would regroup the pairwise sums of gradients, and takes longer than it saves."""
    previous_value = tf.config.optimizer.get_experimental_options().get("disable_meta_optimizer")
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": previous_value})


def _create_divergence_error(epoch: int, loss: float) -> PoirecError:
    return PoirecError(
        f"Training diverged in epoch {epoch}: the loss is {loss:.4g}. Nothing was exported. Lower model.learning_rate."
    )
