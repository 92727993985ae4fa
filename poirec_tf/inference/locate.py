"""Which place a user is at: the model's probability of each place, times the likelihood of the reported position."""

import math
from dataclasses import replace

import numpy as np

from poirec_tf.data.traces.matching import PLACE_EXTENT_M, compute_place_probabilities
from poirec_tf.errors import PoirecError
from poirec_tf.inference.options import RequestOptions
from poirec_tf.inference.results import ResultList

DEFAULT_ACCURACY_M = 30.0
MAX_ACCURACY_M = 5_000.0
CANDIDATE_COUNT = 256
# Candidates are retrieved within this many standard deviations of the position.
RADIUS_DEVIATIONS = 4
# The prior is the model's probability to this power. This and the next constant were fitted on validation rows.
PRIOR_EXPONENT = 0.85
# Divided by the position's standard deviation in metres, this is the prior weight, per square metre, of being at a
# place that the model can't name. The model's probability peaks at `near`, so a wider area has a lower density.
UNLISTED_WEIGHT = 2e-5


def build_retrieval_options(options: RequestOptions, accuracy_m: float) -> RequestOptions:
    """Return the options of the `recommend` request that yields the candidates.

    Raises:
      PoirecError: `options` has no `near`, or `accuracy_m` is out of range.
    """
    if options.near is None:
        raise PoirecError("`near` is required: the reported position, as LAT,LON.")
    if not isinstance(accuracy_m, int | float | np.number) or not 0 <= accuracy_m <= MAX_ACCURACY_M:
        raise PoirecError(f"`accuracy_m` must be a number from 0 to {MAX_ACCURACY_M:g}; got {accuracy_m!r}.")
    radius_km = RADIUS_DEVIATIONS * math.hypot(accuracy_m, PLACE_EXTENT_M) / 1000
    return options.model_copy(update={"k": max(CANDIDATE_COUNT, options.k), "radius_km": radius_km})


def rank_by_posterior(candidates: ResultList, accuracy_m: float, k: int) -> ResultList:
    """Return the `k` most probable candidates. Each `score` is a probability, and the remainder is that of none."""
    results = candidates.results
    if not results:
        return candidates
    scores = np.array([result.score for result in results])
    if scores.min() < 0 or scores.sum() > 1.001:  # Not probabilities, so only their order is used.
        scores = 1 / np.arange(1, len(scores) + 1)
        scores /= scores.sum()
    distances_m = 1000 * np.array([result.distance_km for result in results])
    unlisted_density = UNLISTED_WEIGHT / math.hypot(accuracy_m, PLACE_EXTENT_M)
    priors = scores**PRIOR_EXPONENT
    probabilities = compute_place_probabilities(priors, distances_m, accuracy_m, unlisted_density).places
    order = np.argsort(-probabilities, kind="stable")[:k].tolist()
    ranked = [
        results[index]._replace(rank=rank, score=float(probabilities[index])) for rank, index in enumerate(order, 1)
    ]
    return replace(candidates, results=ranked)
