"""Validation during a fit: the score of each epoch, and whether fine-tuning gains enough to continue."""

import math

from poirec_tf.data.arrays import Array, sample_rows
from poirec_tf.data.checkins import mark_revisits
from poirec_tf.data.splits import VALID, Split
from poirec_tf.evaluation.outcomes import Outcomes, predict
from poirec_tf.graph.signatures import SignatureRunner

# A gain is large if it is this share of the score, and this many standard errors.
MIN_RELATIVE_GAIN = 0.03
MIN_GAIN_Z_SCORE = 1.5
# An annealed run only checks that it isn't getting worse, which takes fewer rows than finding a peak does.
ANNEALED_VALIDATION_SHARE = 0.2


class Validation:
    """Scores a model's current weights on fixed samples of the validation rows, and keeps the results.

    Args:
      epoch_queries: the size of each sample, before `ANNEALED_VALIDATION_SHARE`.
    """

    def __init__(self, runner: SignatureRunner, split: Split, epoch_queries: int, is_annealed: bool) -> None:
        self._runner = runner
        self._rows = split.rows
        self._targets = split.select_targets(VALID, scored_only=False)
        self._sample_size = math.ceil(epoch_queries * (ANNEALED_VALIDATION_SHARE if is_annealed else 1))
        self._outcomes: dict[str, list[Outcomes]] = {"next": [], "discover": []}

    def score_next_places(self) -> dict[str, float]:
        """Return the metrics of the next place."""
        return self._predict_sample("next", self._targets).compute_metrics()

    def score_first_visits(self) -> None:
        """Rank the first visits among the unvisited places, for `has_large_gain`."""
        first_visits = self._targets[~mark_revisits(self._rows)[self._targets]]
        if len(first_visits):
            self._predict_sample("discover", first_visits)

    def has_large_gain(self) -> bool:
        """Return whether NDCG@10 rose much from the first score to the last, for the next place or for first visits."""
        return any(
            _is_large_gain(outcomes[0].compute_gains(), outcomes[-1].compute_gains())
            for outcomes in self._outcomes.values()
            if outcomes
        )

    def _predict_sample(self, task: str, targets: Array) -> Outcomes:
        outcomes = predict(self._runner, self._rows, sample_rows(targets, self._sample_size), task)
        self._outcomes[task].append(outcomes)
        return outcomes


def _is_large_gain(before: Array, after: Array) -> bool:
    gain = after - before
    standard_error = gain.std() / len(gain) ** 0.5
    return bool(gain.mean() > max(MIN_RELATIVE_GAIN * before.mean(), MIN_GAIN_Z_SCORE * standard_error))
