"""Selection of the training rows, and of the earlier rows whose statistics describe them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from poirec_tf.data.arrays import Array, find_run_bounds
from poirec_tf.data.interactions import InteractionArrays, Interactions
from poirec_tf.models.fusion.place_statistics import RowMask

# Where each period starts, as a quantile of the rows.
PERIOD_QUANTILES = (0.15, 0.3, 0.5, 0.7, 0.85)
# When each user is split separately, one of this many groups of users is held out at a time.
USER_GROUPS = 3
# No user gives more than this share of the examples or, with few users, this many times an equal share.
MAX_USER_SHARE = 0.05
MAX_EQUAL_SHARES = 3
# The chosen periods have this many times the rows that are needed, which leaves room for that limit.
ROW_SURPLUS_FACTOR = 1.5
# First visits are rarer and harder to predict, so they get this share of a sample if there are enough of them.
MIN_FIRST_VISIT_SHARE = 0.5


class Fold(NamedTuple):
    """Training rows, and the rows that may be counted for them."""

    row_mask: RowMask  # selects the counted rows, in any partition
    targets: Array  # indices of the rows that this process holds
    first_visit_weight: float  # relative to a revisit; it undoes the oversampling of first visits

    def split_targets(self, batch_size: int) -> list[Array]:
        """Split the targets into nearly equal batches of at most `batch_size`."""
        return np.array_split(self.targets, math.ceil(len(self.targets) / batch_size))


class _Periods(NamedTuple):
    per_user: bool
    user_count: int
    starts: Sequence[float]  # on the scale of `compute_progress`

    def compute_progress(self, rows: InteractionArrays) -> Array:
        """Return a value that orders the rows in time: within each user, or over all of them."""
        if self.per_user:
            start, end = find_run_bounds(rows.user)
            return np.asarray((np.arange(len(rows)) - start) / (end - start))
        # The user breaks ties, so that a file with few distinct times still has periods.
        return np.asarray(rows.time * self.user_count + rows.user)

    def assign_rows(self, rows: InteractionArrays) -> tuple[Array, Array]:
        """Return each row's group of users, and its period."""
        period = np.searchsorted(self.starts, self.compute_progress(rows), side="right") - 1
        return rows.user % (USER_GROUPS if self.per_user else 1), period


@dataclass(frozen=True)
class _RowsBeforePeriod:
    """Selects every row, except one group's from `period` on."""

    periods: _Periods
    group: int
    period: int

    def __call__(self, rows: InteractionArrays) -> Array:
        group, period = self.periods.assign_rows(rows)
        return np.asarray((group != self.group) | (period < self.period))


def create_folds(
    interactions: Interactions, max_rows: int, rng: np.random.Generator, quantiles: Sequence[float] = PERIOD_QUANTILES
) -> list[Fold]:
    """Choose up to `max_rows` training rows, and group them by period.

    A row's statistics come only from rows before its period. If each user was split separately, periods are each
    user's own, and the other groups of users are counted whole, as they are at evaluation. The latest periods are
    most like serving, so earlier ones are used only as far as rows are needed.
    """
    row_count = len(interactions)
    user = interactions.user
    periods = _Periods(interactions.per_user, len(interactions.user_ids), quantiles)
    if not interactions.per_user:
        progress = np.sort(periods.compute_progress(interactions))
        starts = [progress[min(math.ceil(quantile * row_count), row_count - 1)] for quantile in quantiles]
        periods = periods._replace(starts=starts)
    group, period = periods.assign_rows(interactions)

    def has_enough_rows(first_period: int) -> bool:
        is_first_visit = interactions.is_first_visit[period >= first_period]
        has_enough_first_visits = is_first_visit.sum() >= MIN_FIRST_VISIT_SHARE * max_rows
        return bool(has_enough_first_visits and len(is_first_visit) >= ROW_SURPLUS_FACTOR * max_rows)

    first_period = max(filter(has_enough_rows, range(len(quantiles))), default=0)
    rows = rng.permutation(np.flatnonzero(period >= first_period))
    max_rows_per_user = min(max_rows, len(rows)) * max(MAX_USER_SHARE, MAX_EQUAL_SHARES / (len(pd.unique(user)) + 1))
    rank_in_user = pd.Series(user[rows]).groupby(user[rows]).cumcount()
    rows = rows[rank_in_user < max_rows_per_user]
    is_sampled, first_visit_weight = _oversample_first_visits(interactions.is_first_visit[rows], max_rows)
    rows = rng.permutation(rows[is_sampled])
    rows_by_fold = pd.Series(rows).groupby([group[rows], period[rows]])
    return [
        Fold(_RowsBeforePeriod(periods, *key), targets.to_numpy(), first_visit_weight) for key, targets in rows_by_fold
    ]


def _oversample_first_visits(is_first_visit: Array, max_rows: int) -> tuple[Array, float]:
    """Return a mask of up to `max_rows` of some shuffled rows, and the weight that restores the first visits' share."""
    first_visits = np.flatnonzero(is_first_visit)
    revisits = np.flatnonzero(~is_first_visit)
    is_sampled = np.arange(len(is_first_visit)) < max_rows
    first_visit_count = min(int(MIN_FIRST_VISIT_SHARE * max_rows), len(first_visits))
    if is_first_visit[is_sampled].sum() >= first_visit_count:
        return is_sampled, 1.0
    revisit_count = max_rows - first_visit_count
    is_sampled[first_visits[:first_visit_count]] = True
    is_sampled[revisits[revisit_count:]] = False
    return is_sampled, (revisit_count / len(revisits)) / (first_visit_count / len(first_visits))
