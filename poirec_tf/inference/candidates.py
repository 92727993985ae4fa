"""The typed boundary of the graph: `Query` records in, `Candidate` records out."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, get_type_hints, overload

import numpy as np

from poirec_tf.data.arrays import Array
from poirec_tf.data.taxonomy import UNKNOWN, get_kind
from poirec_tf.graph.signatures import SignatureRunner, Tensors, fill_default_inputs
from poirec_tf.inference.distances import Position
from poirec_tf.inference.filters import Filters, build_filter_inputs
from poirec_tf.inference.padding import concat_padded
from poirec_tf.inference.user_context import UserContext

# The graph's float32 coordinates hold about six decimals.
_COORDINATE_DECIMALS = 6


class Query(NamedTuple):
    """One row of a graph call."""

    user: UserContext
    filters: Filters


class Candidate(NamedTuple):
    """One place that the graph returned. `price` and `rating` are negative if unknown.

    Attributes:
      visitors: The number of distinct visitors; 0 for a place that is not in the public catalogue.
      shares_visitors_with: The id of the history's place that shares most visitors with this one, or "".
      weight: A multiplier of the reranking score, from the user's preferences.
      is_promoted: Whether the operator's boost put it in the list.
    """

    poi_id: str
    score: float
    name: str
    category: str
    latitude: float
    longitude: float
    is_new: bool
    reason: str
    subkind: str = UNKNOWN
    price: float = -1.0
    rating: float = -1.0
    opening_hours: str = ""
    visitors: float = 0.0
    shares_visitors_with: str = ""
    weight: float = 1.0
    is_promoted: bool = False

    @property
    def kind(self) -> str:
        """The top-level kind of `subkind`."""
        return get_kind(self.subkind)

    @property
    def position(self) -> Position:
        """The latitude and longitude."""
        return self.latitude, self.longitude


class CandidateTable(Sequence[Candidate]):
    """One query's candidates in columnar form. Reranking reads whole columns, and builds only the selected rows.

    Args:
      columns: An array for each of the first fields of `Candidate`, in order. Strings may be UTF-8 bytes.
    """

    def __init__(self, columns: dict[str, Array]) -> None:
        self._columns = columns

    @classmethod
    def from_candidates(cls, candidates: Sequence[Candidate]) -> "CandidateTable":
        """Convert rows to columns. A table is returned as it is."""
        if isinstance(candidates, CandidateTable):
            return candidates
        columns = list(zip(*candidates, strict=True)) or [()] * len(_FIELD_DTYPES)
        fields = zip(_FIELD_DTYPES.items(), columns, strict=True)
        return cls({name: np.array(values, dtype) for (name, dtype), values in fields})

    @property
    def has_labels(self) -> bool:
        """Whether any candidate has a name or a category."""
        return any(self._columns["category"]) or any(self._columns["name"])

    def get_array(self, field: str) -> Array:
        """Return one field of every candidate, without a copy. Strings may be bytes."""
        if field in self._columns:
            return self._columns[field]
        return np.full(len(self), Candidate._field_defaults[field], _FIELD_DTYPES[field])

    def get_column(self, field: str) -> list[Any]:
        """Return one field of every candidate as Python values."""
        values: list[Any] = self.get_array(field).tolist()
        return list(map(bytes.decode, values)) if values and isinstance(values[0], bytes) else values

    def replace_columns(self, **columns: Array) -> "CandidateTable":
        """Return a table with other values for some fields."""
        return CandidateTable(self._columns | columns)

    def __len__(self) -> int:
        return len(self._columns["poi_id"])

    def __iter__(self) -> Iterator[Candidate]:
        return map(Candidate, *map(self.get_column, self._columns))

    @overload
    def __getitem__(self, index: int) -> Candidate: ...

    @overload
    def __getitem__(self, index: slice | Array) -> "CandidateTable": ...

    def __getitem__(self, index: int | slice | Array) -> "Candidate | CandidateTable":
        if isinstance(index, int):
            return next(iter(self[np.array([index])]))
        return CandidateTable({name: column[index] for name, column in self._columns.items()})


_FIELD_DTYPES = {name: object if kind is str else kind for name, kind in get_type_hints(Candidate).items()}

# Returns each query's candidates, by descending score.
CandidateFetcher = Callable[[Sequence[Query]], Sequence[Sequence[Candidate]]]

# The graph output behind each field of `Candidate`, in the same order. `search` has the first eight.
_OUTPUT_NAMES = (
    "poi_ids",
    "scores",
    "names",
    "poi_categories",
    "latitudes",
    "longitudes",
    "is_new",
    "reasons",
    "subkinds",
    "prices",
    "ratings",
    "opening_hours",
    "visitors",
    "shares_visitors_with",
)


def run_signature(runner: SignatureRunner, signature: str, queries: Sequence[Query]) -> list[CandidateTable]:
    """Run `explore` or `search` once, and return each query's candidates by descending score."""
    inputs = _build_user_inputs([query.user for query in queries])
    inputs |= build_filter_inputs([query.filters for query in queries])
    return _parse_outputs(runner.run(signature, fill_default_inputs(inputs)))


def add_history_name(candidate: Candidate, user: UserContext) -> Candidate:
    """Name an unnamed candidate as the user's own history does. The graph has no name for a private place."""
    if candidate.name or candidate.is_new or candidate.poi_id not in user.place_names:
        return candidate
    return candidate._replace(name=user.place_names[candidate.poi_id])


def _build_user_inputs(users: Sequence[UserContext]) -> Tensors:
    def pad_rows(rows: list[Array], dtype: type) -> Array:
        return concat_padded([row[None] for row in rows]).astype(dtype, copy=False)

    histories = [user.history for user in users]
    positions = np.array([user.near or (0, 0) for user in users], np.float32)
    inputs = {
        "user_id": np.array([user.user_id for user in users], object),
        "now": np.array([user.now or 0 for user in users], np.int64),
        "now_utc_offset": np.array([user.utc_offset for user in users], np.int32),
        "latitude": positions[:, 0],
        "longitude": positions[:, 1],
        "poi_ids": pad_rows([history.poi_ids for history in histories], object),
        "poi_categories": pad_rows([history.categories for history in histories], object),
        "times": pad_rows([history.times for history in histories], np.int64),
        "utc_offsets": pad_rows([history.utc_offsets for history in histories], np.int32),
        "latitudes": pad_rows([history.latitudes for history in histories], np.float32),
        "longitudes": pad_rows([history.longitudes for history in histories], np.float32),
    }
    return inputs | _build_live_inputs(users)


def _build_live_inputs(users: Sequence[UserContext]) -> Tensors:
    rows = [user.live.to_inputs() if user.live else {} for user in users]
    inputs = {}
    for name, sample in max(rows, key=len).items():
        empty_row = sample[:, :0]
        inputs[name] = concat_padded([row.get(name, empty_row) for row in rows])
    return inputs


def _parse_outputs(outputs: Tensors) -> list[CandidateTable]:
    fields = zip(Candidate._fields, _OUTPUT_NAMES, strict=False)
    columns = {field: outputs[name] for field, name in fields if name in outputs}
    for field in ("latitude", "longitude"):
        columns[field] = columns[field].astype(float).round(_COORDINATE_DECIMALS)
    # Padding comes last in a row.
    counts = columns["poi_id"].astype(bool).sum(axis=1).tolist()
    return [
        CandidateTable({field: values[row, :count] for field, values in columns.items()})
        for row, count in enumerate(counts)
    ]
