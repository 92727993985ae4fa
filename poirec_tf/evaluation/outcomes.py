"""A model's predictions for held-out rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from poirec_tf.data.arrays import DAY, Array
from poirec_tf.data.checkins import get_local_seconds
from poirec_tf.data.frames import get_codes
from poirec_tf.evaluation.metrics import (
    MAIN_METRIC,
    MAX_CUTOFF,
    compute_query_metrics,
    compute_ranks,
    compute_top_k_metrics,
)
from poirec_tf.graph.signatures import SignatureRunner, decode_strings
from poirec_tf.inference.batching import OnBatch, Queries, run_queries
from poirec_tf.inference.filters import Filters

# Live activity ends this long before the target, since companions check in together and would reveal it.
LIVE_DELAY_SECONDS = 15 * 60
CALIBRATION_BINS = 10


@dataclass(frozen=True)
class Outcomes:
    """The results of N queries.

    Attributes:
      rows: `[N]` the indices of the target rows.
      target: `[N]` their places, as codes of `poi_id`.
      predictions: `[N, MAX_CUTOFF]` such codes; -1 for padding, or for a place that the rows lack.
      scores: `[N, MAX_CUTOFF]`.
    """

    rows: Array
    target: Array
    predictions: Array
    scores: Array

    def compute_metrics(self) -> dict[str, float]:
        """Return the number of queries, as "n", and the top-K metrics."""
        return {"n": len(self.rows), **compute_top_k_metrics(self.predictions, self.target)}

    def compute_weekly_metrics(self, rows: pd.DataFrame) -> dict[str, dict[str, float]]:
        """Return the metrics of each week in local time, by the date of its Monday."""
        day = get_local_seconds(rows)[self.rows] // DAY
        monday = (day - (day + 3) % 7).astype("datetime64[D]")
        return {str(week): self._select_queries(monday == week).compute_metrics() for week in np.unique(monday)}

    def compute_gains(self) -> Array:
        """Return each query's NDCG@10."""
        return np.asarray(compute_query_metrics(compute_ranks(self.predictions, self.target))[MAIN_METRIC], float)

    def compute_calibration(self) -> pd.DataFrame:
        """Bin the top ten predictions by `stated` probability, and return each bin's `observed` rate and size."""
        is_prediction = self.scores[:, :10] > 0
        stated = self.scores[:, :10][is_prediction]
        is_correct = (self.predictions[:, :10] == self.target[:, None])[is_prediction]
        table = pd.DataFrame({"stated": stated.astype(float), "observed": is_correct.astype(float)})
        bins = table.groupby(_assign_bins(stated))
        return bins.mean().assign(answers=bins.size())

    def compute_calibration_error(self) -> float:
        """Return the expected calibration error of the top prediction."""
        stated = self.scores[:, 0]
        is_correct = self.predictions[:, 0] == self.target
        errors = np.bincount(_assign_bins(stated), stated - is_correct)
        return round(float(np.abs(errors).sum() / len(stated)), 6)

    def _select_queries(self, mask: Array) -> "Outcomes":
        return Outcomes(self.rows[mask], self.target[mask], self.predictions[mask], self.scores[mask])


def predict(
    runner: SignatureRunner, rows: pd.DataFrame, targets: Array, task: str = "next", on_batch: OnBatch = None
) -> Outcomes:
    """Predict each target row from its user's earlier rows, over the whole catalogue.

    Args:
      task: `next`, or `discover` for `new_only`. The suffix `+now` gives the time, and `+live` adds live activity.
    """
    base_task, _, given = task.partition("+")
    queries = Queries.from_targets(rows, targets, with_now=bool(given))
    if given == "live":
        queries = queries.with_live(LIVE_DELAY_SECONDS)
    outputs = run_queries(runner, queries, Filters(k=MAX_CUTOFF, new_only=base_task == "discover"), on_batch)
    id_indices, distinct_ids = pd.factorize(outputs["poi_ids"].ravel())
    codes = rows.poi_id.cat.categories.get_indexer(decode_strings(distinct_ids))
    predictions = codes[id_indices].reshape(outputs["poi_ids"].shape).astype(np.int64)
    return Outcomes(targets, get_codes(rows.poi_id)[targets], predictions, outputs["scores"])


def _assign_bins(probabilities: Array) -> Array:
    return np.asarray(np.minimum(probabilities * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int))
