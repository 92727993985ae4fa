"""Top-K metrics through TFRS. Every query has one relevant place."""

import functools
import threading
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_recommenders as tfrs
import tf_keras

from poirec_tf.data.arrays import Array
from poirec_tf.inputs.tracing import call_unoptimized, trace_function

CUTOFFS = (1, 5, 10, 20)
MAX_CUTOFF = max(CUTOFFS)
MAIN_METRIC = "ndcg@10"


def compute_ranks(predictions: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """Return the 1-based rank of each of `[N]` targets among its `[N, K]` predictions, or infinity for a miss."""
    ranks = tf.range(1, predictions.shape[1] + 1, dtype=tf.float32)
    return tf.reduce_min(tf.where(tf.equal(predictions, targets[:, None]), ranks, np.inf), axis=1)


def compute_query_metrics(ranks: tf.Tensor) -> dict[str, tf.Tensor]:
    """Return each query's value of the metrics that TFRS lacks: NDCG, F1 and MRR."""
    is_hit = {k: tf.cast(ranks <= k, tf.float32) for k in CUTOFFS}
    discount = np.log(2) / tf.math.log(ranks + 1)
    return {
        **{f"ndcg@{k}": is_hit[k] * discount for k in CUTOFFS},
        **{f"f1@{k}": is_hit[k] * 2 / (k + 1) for k in CUTOFFS},
        f"mrr@{MAX_CUTOFF}": is_hit[MAX_CUTOFF] / ranks,
    }


class PrecomputedTopK(tfrs.layers.factorized_top_k.TopK):
    """A TFRS index over finished rankings, so that any scorer can be evaluated. A query is its row's index."""

    def index(self, candidates: tf.Tensor, identifiers: tf.Tensor | None = None) -> "PrecomputedTopK":
        """Store `[N, K]` predictions."""
        self._predictions = candidates
        return self

    def call(self, queries: tf.Tensor, k: int | None = None) -> tuple[tf.Tensor, tf.Tensor]:
        """Return descending pseudo-scores and the predictions of `[B, 1]` row indices."""
        predictions = tf.gather(self._predictions, tf.cast(queries[:, 0], tf.int32))[:, :k]
        return -tf.cumsum(tf.ones_like(predictions, tf.float32), axis=1), predictions

    def is_exact(self) -> bool:
        """The rankings are not approximate."""
        return True


class RankMetrics(tfrs.metrics.Factorized):
    """The means of `compute_query_metrics`. One Keras metric holds them all, since each is slow to create."""

    def __init__(self, index: PrecomputedTopK) -> None:
        super().__init__()
        self._index = index
        self._mean = tf_keras.metrics.MeanTensor(shape=[2 * len(CUTOFFS) + 1])

    def update_state(self, queries: tf.Tensor, _: tf.Tensor, true_candidate_ids: tf.Tensor, **options: Any) -> None:
        """Add a batch of queries."""
        _, predictions = self._index(queries, k=MAX_CUTOFF)
        values = compute_query_metrics(compute_ranks(predictions, true_candidate_ids))
        self.names = list(values)
        means = tf.reduce_mean(tf.stack(list(values.values())), axis=1)
        self._mean.update_state(means, sample_weight=tf.shape(queries)[0])


class _TopKEvaluator:
    """Traces the metrics once, since creating them and running them eagerly takes 40 ms. It is thread-safe."""

    def __init__(self) -> None:
        self._index = PrecomputedTopK(MAX_CUTOFF)
        self._hit_rates = tfrs.metrics.FactorizedTopK(self._index, ks=CUTOFFS)
        self._rank_metrics = RankMetrics(self._index)
        signature = [tf.TensorSpec([None, MAX_CUTOFF], tf.int64), tf.TensorSpec([None], tf.int64)]
        self._compute = trace_function(self._compute_means, signature).get_concrete_function()
        self._lock = threading.Lock()

    def compute_metrics(self, predictions: Array, targets: Array) -> dict[str, float]:
        with self._lock:
            means = call_unoptimized(self._compute, [tf.constant(ids, tf.int64) for ids in (predictions, targets)])
        names = [*(f"hr@{k}" for k in CUTOFFS), *self._rank_metrics.names]
        return {name: round(value, 6) for name, value in zip(names, means.numpy().tolist(), strict=True)}

    def _compute_means(self, predictions: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        self._index.index(predictions)
        queries = tf.cast(tf.range(tf.size(targets)), tf.float32)[:, None]
        for metric in (self._hit_rates, self._rank_metrics):
            metric.reset_states()
            metric.update_state(queries, queries, true_candidate_ids=targets)
        return tf.concat([self._hit_rates.result(), self._rank_metrics.result()[0]], axis=0)


@functools.cache
def _get_evaluator() -> _TopKEvaluator:
    return _TopKEvaluator()


def compute_top_k_metrics(predictions: Array, targets: Array) -> dict[str, float]:
    """Return the mean metrics of `[N, MAX_CUTOFF]` predictions and `[N]` targets, as integer ids. Recall equals HR."""
    return _get_evaluator().compute_metrics(predictions, targets)
