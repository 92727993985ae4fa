"""A replay of `suggest` on a sample of held-out rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from poirec_tf.data.arrays import Array, sample_rows
from poirec_tf.data.frames import get_codes
from poirec_tf.inference.backends import Backend
from poirec_tf.inference.batching import Queries
from poirec_tf.inference.options import parse_options
from poirec_tf.inference.replay import replay_suggestions
from poirec_tf.inference.results import Result

REPLAY_SAMPLE_SIZE = 250


@dataclass(frozen=True)
class SuggestionReplay:
    """The default `suggest` list before each of N held-out rows.

    Attributes:
      result_lists: The N lists.
      users: [N] the code of each row's user.
      is_hit: [N] whether the list holds the row's place.
    """

    result_lists: list[list[Result]]
    users: Array
    is_hit: Array


def replay_held_out_rows(backend: Backend, rows: pd.DataFrame, targets: Array) -> SuggestionReplay:
    """Call `suggest` for a sample of the `targets`, which index `rows`, with each user's earlier rows as history.

    As in the `next` task, the request has no time. `backend` must not have learned from the targets.
    """
    targets = sample_rows(targets, REPLAY_SAMPLE_SIZE)
    users = get_codes(rows.user_id)
    # Only the sampled users' rows are converted to histories.
    history_rows = np.flatnonzero(np.isin(users, users[targets]))
    queries = Queries.from_targets(
        rows.iloc[history_rows].reset_index(drop=True), np.searchsorted(history_rows, targets), with_now=False
    )
    result_lists = replay_suggestions(backend, queries, parse_options("suggest"))
    is_hit = [
        any(result.poi_id == poi_id for result in results)
        for results, poi_id in zip(result_lists, rows.poi_id.iloc[targets], strict=True)
    ]
    return SuggestionReplay(result_lists, users[targets], np.array(is_hit))
