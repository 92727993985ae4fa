"""Selects the rows of a file on which an existing export can be evaluated without leakage."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from poirec_tf.data.arrays import Array, mark_run_starts
from poirec_tf.data.fingerprints import compute_row_digest, hash_transitions
from poirec_tf.data.frames import get_codes
from poirec_tf.data.row_filters import mark_rows_within_cap
from poirec_tf.data.splits import PARTS, TEST, VALID, SplitSettings, split_rows
from poirec_tf.errors import PoirecError, TooLittleDataError
from poirec_tf.registry.metadata import ExportMetadata


class RowSelection(NamedTuple):
    """The `targets` [N] to predict, as indices into `rows`, and a `note` that tells the user which they are."""

    rows: pd.DataFrame
    targets: Array
    note: str


def select_rows(rows: pd.DataFrame, metadata: ExportMetadata, without_history: bool = False) -> RowSelection | None:
    """Select target rows that the model with `metadata` did not learn from. Returns None if it learned from `rows`.

    Raises:
      PoirecError: No row has a history, or all are newer than the training and `without_history` is false.
    """
    if selection := _select_held_out_rows(rows, metadata):
        return selection
    is_within_cap = mark_rows_within_cap(get_codes(rows.user_id), rows.time.to_numpy() > metadata.trained_until)
    rows = rows[is_within_cap].reset_index(drop=True)
    is_newer = rows.time.to_numpy() > metadata.trained_until
    is_target, description = _mark_target_rows(rows)
    if not is_target.any():
        raise PoirecError("No row can be evaluated: none follows an earlier check-in of the same user.")
    if is_newer.all() and metadata.trained_until and not without_history:
        raise PoirecError(
            "Every row is newer than the model's training, so its users' earlier check-ins are missing, and an export "
            "holds none. Give the older rows too, as in --data OLD NEW. If there are none, give --without-history."
        )
    if (is_target & is_newer).any():
        history = "each with only this file's earlier rows" if is_newer.all() else "with the older"
        note = f"Measured on the {description} newer than the model's training, {history} as history."
        return RowSelection(rows, np.flatnonzero(is_target & is_newer), note)
    if metadata.trained_sketch is None or np.isin(hash_transitions(rows)[is_target], metadata.trained_sketch).any():
        return None
    note = (
        f"Measured on these {description}. They are no newer than the model's training, "
        "but a sample of it has none of them."
    )
    return RowSelection(rows, np.flatnonzero(is_target), note)


def _select_held_out_rows(rows: pd.DataFrame, metadata: ExportMetadata) -> RowSelection | None:
    """Repeat the training's split, and return its held-out rows if the model learned from exactly the others."""
    settings = SplitSettings(**metadata.config["split"])
    if settings.by == "column" and "split" not in rows:
        return None
    try:
        split = split_rows(rows, settings)
    except TooLittleDataError:
        return None
    part = next((part for part in (TEST, VALID) if len(split.select_targets(part))), None)
    if part is None or compute_row_digest(split.get_learned_rows()) != metadata.trained_digest:
        return None
    note = f"Measured on the {PARTS[part]} rows. The model learned from this file's train rows only."
    return RowSelection(split.rows, split.select_targets(part), note)


def _mark_target_rows(rows: pd.DataFrame) -> tuple[Array, str]:
    """Mark the rows that have a history, narrowed by any `split` and `scored` columns, and describe them."""
    is_target = ~mark_run_starts(get_codes(rows.user_id))
    description = "rows"
    for part in ("test", "valid") if "split" in rows else ():
        is_in_part = is_target & (rows.split == part).to_numpy()
        if is_in_part.any():
            is_target = is_in_part
            description = f"{part} rows"
            break
    if "scored" in rows and (is_target & rows.scored).any():
        is_target = is_target & rows.scored.to_numpy()
    return is_target, description
