"""Vectorized queries over a table of check-ins, for evaluation. They yield the graph's raw outputs."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from poirec_tf.data.arrays import LATEST_TIME, Array, find_run_bounds
from poirec_tf.data.frames import get_codes
from poirec_tf.data.recent_activity import LIVE_SECONDS
from poirec_tf.graph.signatures import (
    EXPLORE_INPUTS,
    SEARCH_INPUTS,
    SignatureRunner,
    Tensors,
    fill_default_inputs,
    get_output_dtypes,
    run_narrowest,
    to_numpy_dtype,
)
from poirec_tf.inference.filters import Filters, build_filter_inputs
from poirec_tf.inference.live_inputs import COLUMNS, RecentActivity
from poirec_tf.utils.concurrency import CPU_COUNT, map_with_prefetch

# A progress callback, which receives the number of queries in each finished batch.
OnBatch = Callable[[int], object] | None

# With more scores or visits in a call, the allocator releases their memory after it, and page faults double the time.
_MAX_SCORES_PER_CALL = 2**21
_MAX_PADDED_VISITS_PER_CALL = 2**15
# Several queries share one pass over the place embeddings, however large the catalogue is.
_MIN_BATCH_SIZE = 4
_MAX_BATCH_SIZE = 128
_STRING_COLUMNS = {"poi_ids": "poi_id", "poi_categories": "category"}
_NUMERIC_COLUMNS = {"times": "time", "utc_offsets": "utc_offset", "latitudes": "latitude", "longitudes": "longitude"}


def compute_batch_size(place_count: int, history_length: int) -> int:
    """Return the number of queries for one graph call, given the length of their longest history."""
    limit_by_scores = min(max(_MAX_SCORES_PER_CALL // place_count, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
    limit_by_visits = _MAX_PADDED_VISITS_PER_CALL // max(history_length, 1)
    return max(min(limit_by_scores, limit_by_visits), 1)


def split_into_batches(history_lengths: Array, place_count: int) -> Iterator[Array]:
    """Yield the query indices of each batch. Histories of similar length are grouped, which minimizes padding."""
    remaining = np.argsort(-history_lengths, kind="stable")
    while len(remaining):
        batch_size = compute_batch_size(place_count, int(history_lengths[remaining[0]]))
        yield remaining[:batch_size]
        remaining = remaining[batch_size:]


@dataclass(frozen=True)
class Queries:
    """N queries. Query i has the history `rows[start[i]:end[i]]`.

    Attributes:
      rows: Check-ins, sorted by user and time.
      start, end, user_id: [N].
      now, now_offset: [N] the Unix time of each query and its UTC offset in minutes; 0 for no time.
      live: The check-ins that live counts are computed from.
      live_delay: Check-ins in the last this many seconds before `now` are not counted.
    """

    rows: pd.DataFrame
    start: Array
    end: Array
    user_id: Array
    now: Array
    now_offset: Array
    live: RecentActivity | None = None
    live_delay: int = 0

    @classmethod
    def from_targets(cls, rows: pd.DataFrame, targets: Array, with_now: bool) -> "Queries":
        """Build a query for each target row from its user's earlier rows, at the row's time if `with_now`."""
        users = get_codes(rows.user_id)
        run_starts, _ = find_run_bounds(users)
        return cls(
            rows,
            start=run_starts[targets],
            end=targets,
            user_id=np.asarray(rows.user_id.cat.categories, object)[users[targets]],
            now=rows.time.to_numpy()[targets] * with_now,
            now_offset=rows.utc_offset.to_numpy()[targets] * with_now,
        )

    def __len__(self) -> int:
        return len(self.start)

    def select_subset(self, indices: slice | Array) -> "Queries":
        """Return a subset of the queries."""
        per_query_fields = ("start", "end", "user_id", "now", "now_offset")
        return replace(self, **{name: getattr(self, name)[indices] for name in per_query_fields})

    def with_live(self, delay: int = 0) -> "Queries":
        """Return the same queries with live activity from `rows`, up to `delay` seconds before each query."""
        times = self.rows.time.to_numpy()
        since = self.now.min(initial=LATEST_TIME) - LIVE_SECONDS
        recent_rows = np.flatnonzero((times >= since) & (times < self.now.max(initial=0)))
        if not len(recent_rows):
            return self
        live = RecentActivity({name: self.rows[name].array[recent_rows] for name in COLUMNS})
        return replace(self, live=live, live_delay=delay)

    def iter_batches(self, filters: Filters, place_count: int) -> Iterator[tuple[Array, Tensors]]:
        """Yield each batch's query indices and inputs: all those of `search`, and any of `explore` that are used."""
        filter_inputs = build_filter_inputs([filters])
        for indices in split_into_batches(self.end - self.start, place_count):
            inputs = self.select_subset(indices)._build_inputs()
            inputs |= {name: values.repeat(len(indices), axis=0) for name, values in filter_inputs.items()}
            defaults = fill_default_inputs(inputs)
            yield indices, {name: defaults[name] for name in SEARCH_INPUTS} | inputs

    def _build_inputs(self) -> Tensors:
        row_indices = self.start[:, None] + np.arange((self.end - self.start).max())
        is_padding = row_indices >= self.end[:, None]
        row_indices[is_padding] = 0
        inputs = {"user_id": self.user_id, "now": self.now, "now_utc_offset": self.now_offset}
        for name, column in _STRING_COLUMNS.items():
            values = self.rows[column].array
            inputs[name] = _encode_strings(values.categories, np.where(is_padding, -1, values.codes[row_indices]))
        for name, column in _NUMERIC_COLUMNS.items():
            inputs[name] = np.where(is_padding, 0, self.rows[column].to_numpy()[row_indices])
        if self.live and (counts := self.live.count_visitors(self.now, self.now - self.live_delay, self.user_id)):
            inputs |= counts.to_inputs()
        return {
            name: values.astype(to_numpy_dtype(EXPLORE_INPUTS[name][0]), copy=False) for name, values in inputs.items()
        }


def _encode_strings(vocabulary: pd.Index, codes: Array) -> Array:
    """Return the UTF-8 bytes of each code's string, and b"" for -1. TensorFlow converts bytes faster than str."""
    indices, distinct_codes = pd.factorize(codes.ravel())
    is_present = distinct_codes >= 0
    encoded = np.full(len(distinct_codes), b"", object)
    encoded[is_present] = [text.encode() for text in vocabulary[distinct_codes[is_present]].tolist()]
    return np.asarray(encoded[indices].reshape(codes.shape))


def run_queries(runner: SignatureRunner, queries: Queries, filters: Filters, on_batch: OnBatch = None) -> Tensors:
    """Run one batch on each core while the next is built. Returns each output of `search`, of shape [N, k]."""
    shape = (len(queries), filters.k)
    outputs = {name: np.empty(shape, to_numpy_dtype(dtype)) for name, dtype in get_output_dtypes("search").items()}

    def run_batch(batch: tuple[Array, Tensors]) -> tuple[Array, Tensors]:
        indices, inputs = batch
        return indices, run_narrowest(runner, inputs)

    with ThreadPoolExecutor(CPU_COUNT) as pool:
        for indices, batch_outputs in map_with_prefetch(pool, run_batch, queries.iter_batches(filters, runner.places)):
            for name, values in outputs.items():
                values[indices] = batch_outputs[name]
            if on_batch:
                on_batch(len(indices))
    return outputs
