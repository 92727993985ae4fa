"""Evaluation protocols: how check-ins are split into training, validation and test rows."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field

from poirec_tf.data.arrays import DAY, LATEST_TIME, Array, find_run_bounds, mark_run_starts
from poirec_tf.data.checkins import Checkins, get_local_seconds
from poirec_tf.data.frames import get_codes
from poirec_tf.data.partitions import Partitions, Rows, as_partitions, compute_time_quantiles
from poirec_tf.data.row_filters import (
    compute_row_cap,
    count_user_rows,
    filter_k_core,
    mark_rows_within_cap,
    sample_capped_times,
)
from poirec_tf.errors import PoirecError, TooLittleDataError
from poirec_tf.utils.logging import log
from poirec_tf.utils.settings import Settings

TRAIN, VALID, TEST = range(3)
PARTS = ("train", "valid", "test")
MIN_TRANSITIONS = 20

SplitName = Literal["auto", "time", "user-days", "leave-last-out", "column"]


class SplitSettings(Settings):
    """The `split` section of a config."""

    by: SplitName = Field("auto", description="`auto` is `column` if the file has one, else `time`.")
    valid: float = Field(0.1, ge=0, lt=0.5, description="The share held out to choose the epoch.")
    test: float = Field(0.1, ge=0, lt=0.5, description="The share held out to measure.")
    min_user_checkins: int = Field(0, ge=0, description="Filter: drop users with fewer check-ins.")
    min_user_places: int = Field(0, ge=0, description="Filter: drop users with fewer distinct places.")
    min_place_visitors: int = Field(0, ge=0, description="Filter: drop places with fewer distinct visitors.")


@dataclass(frozen=True)
class Split:
    """Check-ins, each assigned to a part.

    Attributes:
      rows: In the order of `Checkins.rows`. On a cluster they are only a sample of whole users.
      part: [rows] `TRAIN`, `VALID` or `TEST`.
      scored: [rows] whether the row counts in the metrics.
      by: The protocol, as in `SplitSettings.by` but never `auto`.
      spread: The split of every partition.
    """

    rows: pd.DataFrame
    part: Array
    scored: Array
    by: str
    spread: "Partitions[Split] | None" = field(default=None, repr=False)

    @classmethod
    def from_partitions(cls, partitions: "Partitions[Split]") -> "Split":
        """Return the sample's split, linked to those of all partitions."""
        return replace(partitions.sample, spread=partitions)

    @property
    def partitions(self) -> "Partitions[Split]":
        """The split of every partition."""
        return self.spread or Partitions(self)

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The number of rows in each of `PARTS`, over all partitions."""
        sizes = self.partitions.map_sum(lambda split: np.bincount(split.part, minlength=len(PARTS)))
        return dict(zip(PARTS, sizes.tolist(), strict=True))

    @cached_property
    def per_user(self) -> bool:
        """Whether each user was split separately, so that training has no single end time."""
        if self.by != "column":
            return self.by != "time"

        def find_boundary_times(split: Split) -> tuple[int, int]:
            time = split.rows.time.to_numpy()
            is_training = split.part == TRAIN
            return time[is_training].max(initial=0), time[~is_training].min(initial=LATEST_TIME)

        last_training_times, first_held_out_times = zip(*self.partitions.map_collect(find_boundary_times), strict=True)
        # A split by time may keep a session that straddles its cutoff in one part, so a day's overlap is allowed.
        return bool(min(first_held_out_times) < max(last_training_times) - DAY)

    def get_learned_rows(self, every_row: bool = False) -> Partitions[pd.DataFrame]:
        """Return the training rows, or with `every_row` the rows of all parts."""
        return self.partitions.map(lambda split: split.rows if every_row else split.rows[split.part == TRAIN])

    def count_targets(self, part: int) -> int:
        """Return the number of scored targets in `part`, over all partitions."""
        return self.partitions.map_sum(lambda split: len(split.select_targets(part)))

    def select_targets(self, part: int, scored_only: bool = True) -> Array:
        """Return the indices of the rows of `part` that can be predicted: those whose user has an earlier row."""
        is_target = (self.part == part) & ~mark_run_starts(get_codes(self.rows.user_id))
        if scored_only:
            is_target &= self.scored
        return np.flatnonzero(is_target)


def split_checkins(checkins: Checkins, settings: SplitSettings) -> Split:
    """Return `split_rows` of all partitions. Raises `PoirecError` for a split by time of days that are only labels."""
    if checkins.day_labels and settings.by in ("auto", "time"):
        raise PoirecError(
            f"The days in {checkins.source} are labels, so the check-ins cannot be ordered by time. "
            "To use the labels' order anyway, as papers do, give --set split.by=user-days or leave-last-out."
        )
    return split_rows(checkins.partitions, settings)


def split_rows(rows: Rows, settings: SplitSettings) -> Split:
    """Filter `rows`, cap the heaviest users, and assign each remaining row to a part.

    Raises:
      PoirecError: If `settings.by` is `column` and there is no `split` column.
      TooLittleDataError: If the training rows hold fewer than `MIN_TRANSITIONS` transitions.
    """
    partitions = _apply_filter(rows, settings)
    protocol = _resolve_protocol(settings.by, has_split_column="split" in partitions.sample)
    user_row_counts = count_user_rows(partitions)
    row_cap = compute_row_cap(user_row_counts)
    cutoffs = np.zeros(0)
    if protocol == "time":  # Cutoffs are times and not ranks, so check-ins at the same second stay in one part.
        quantiles = [1 - settings.valid - settings.test, 1 - settings.test]
        cutoffs = compute_time_quantiles(partitions, lambda frame: sample_capped_times(frame, row_cap), quantiles)
    splits = partitions.map(lambda frame: _split_partition(frame, protocol, settings, cutoffs, row_cap))
    split = Split.from_partitions(splits.persist())

    capped_row_count = user_row_counts.sum() - sum(split.sizes.values())
    if capped_row_count:
        log.warning(
            f"So that no user dominates, {capped_row_count:,} check-ins of the "
            f"{(user_row_counts > row_cap).sum():,} heaviest users are left out."
        )
    transition_count = split.partitions.map_sum(_count_training_transitions)
    if transition_count < MIN_TRANSITIONS:
        raise TooLittleDataError(
            f"Too little data to train on: the training rows hold {transition_count} transitions from one check-in to "
            f"the same user's next, and at least {MIN_TRANSITIONS} are needed. Add check-ins, and check that "
            "the user column repeats for each user (`poirec inspect` shows how the file was read)."
        )
    return split


def create_train_only_split(rows: Rows) -> Split:
    """Return a split in which every row is a training row, with no filter or cap."""

    def create_split(frame: pd.DataFrame) -> Split:
        return Split(frame, np.full(len(frame), TRAIN), np.ones(len(frame), bool), "time")

    return Split.from_partitions(as_partitions(rows).map(create_split))


def select_learnable_rows(rows: Rows, settings: SplitSettings) -> Partitions[pd.DataFrame]:
    """Return the rows that a model would learn from if none were held out: those that pass the filter and the cap."""
    partitions = _apply_filter(rows, settings)
    row_cap = compute_row_cap(count_user_rows(partitions))

    def apply_cap(frame: pd.DataFrame) -> pd.DataFrame:
        return frame[mark_rows_within_cap(get_codes(frame.user_id), np.full(len(frame), TRAIN), row_cap)]

    return partitions.map(apply_cap)


def _apply_filter(rows: Rows, settings: SplitSettings) -> Partitions[pd.DataFrame]:
    return filter_k_core(
        as_partitions(rows), settings.min_user_checkins, settings.min_user_places, settings.min_place_visitors
    )


def _resolve_protocol(by: SplitName, has_split_column: bool) -> str:
    if by == "auto":
        return "column" if has_split_column else "time"
    if by == "column" and not has_split_column:
        raise PoirecError("split.by is 'column', but the data has no `split` column.")
    return by


def _split_partition(
    rows: pd.DataFrame, protocol: str, settings: SplitSettings, cutoffs: Array, row_cap: float
) -> Split:
    user = get_codes(rows.user_id)
    scored = np.ones(len(rows), bool)
    if protocol == "column":
        part = pd.Index(PARTS).get_indexer(rows.split.cat.categories)[get_codes(rows.split)]
    elif protocol == "time":
        part = np.searchsorted(cutoffs, rows.time.to_numpy(), side="left")
    elif protocol == "user-days":
        is_day_start = mark_run_starts(user, get_local_seconds(rows) // DAY)
        part = _split_by_user_days(user, is_day_start, settings)
        scored = ~is_day_start
    else:
        part = _split_leave_last_out(user)
    # A `scored` column that comes with a `split` column belongs to that split.
    if "scored" in rows and (protocol == "column" or "split" not in rows):
        scored = rows.scored.to_numpy()

    is_kept = mark_rows_within_cap(user, part, row_cap)
    if not is_kept.all():
        rows = rows[is_kept].reset_index(drop=True)
    return Split(rows, part[is_kept].astype(np.int8), scored[is_kept], protocol)


def _split_by_user_days(user: Array, is_day_start: Array, settings: SplitSettings) -> Array:
    """Hold out each user's last days. A user with too few days to leave one for training is not split."""
    start, end = find_run_bounds(user)
    day = np.cumsum(is_day_start)
    day_count = day[end - 1] - day[start] + 1
    remaining_days = day[end - 1] - day
    # The epsilon keeps a product such as 0.1 * 30 from being rounded up to 4.
    test_days = np.ceil(settings.test * day_count - 1e-9)
    held_out_days = test_days + np.ceil(settings.valid * day_count - 1e-9)
    part = np.select([remaining_days < test_days, remaining_days < held_out_days], [TEST, VALID], TRAIN)
    return np.where(day_count > held_out_days, part, TRAIN)


def _split_leave_last_out(user: Array) -> Array:
    """Test on each user's last row, and validate on the one before. A user with under three rows is not split."""
    start, end = find_run_bounds(user)
    remaining_rows = end - 1 - np.arange(len(user))
    part = np.select([remaining_rows == 0, remaining_rows == 1], [TEST, VALID], TRAIN)
    return np.where(end - start >= 3, part, TRAIN)


def _count_training_transitions(split: Split) -> int:
    training_users = get_codes(split.rows.user_id)[split.part == TRAIN]
    return int((~mark_run_starts(training_users)).sum())
