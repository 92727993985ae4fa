"""A store's check-ins and places, read by their typed columns.

The store validated every value on entry, so nothing here is guessed, corrected or dropped: no row that the API
accepted can fail a later `update`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from poirec_tf.data.checkins import Checkins
from poirec_tf.data.frames import drop_unused_categories, get_codes
from poirec_tf.data.io.raw_table import RawTable
from poirec_tf.data.io.sql_reader import format_database_error, open_database
from poirec_tf.data.partitions import Partitions
from poirec_tf.data.preprocessing.coordinates import is_valid_position
from poirec_tf.data.preprocessing.place_columns import PLACE_COLUMNS
from poirec_tf.data.preprocessing.places import overlay_places
from poirec_tf.data.privacy import PrivacyPolicy
from poirec_tf.data.taxonomy import load_subkinds
from poirec_tf.errors import PoirecError
from poirec_tf.utils.urls import redact_password

if TYPE_CHECKING:
    import sqlalchemy

LATEST_SCHEMA_VERSION = 4
_FETCH_ROWS = 20_000
_CHECKIN_SCHEMA = pa.schema(
    {
        "poirec_row": pa.int64(),
        "user_id": pa.large_string(),
        "poi_id": pa.large_string(),
        "category": pa.large_string(),
        "name": pa.large_string(),
        "unix_time": pa.int64(),
        "utc_offset_minutes": pa.int16(),
        "latitude": pa.float64(),
        "longitude": pa.float64(),
        "from_api": pa.int8(),
    }
)


def read_store(
    address: str,
    places: pd.DataFrame | None = None,
    load_tables: Callable[[], Partitions[list[RawTable]]] | None = None,
) -> Checkins:
    """Read a store of any schema up to `LATEST_SCHEMA_VERSION`, without writing to it.

    Args:
      address: The store's database URL.
      places: As for `read_store_places`.
      load_tables: Returns partitions of whole users, each a list with one table from `iterate_store_tables`. The
        default reads every row into this process.

    Returns:
      Check-ins whose rows also have `from_api`.

    Raises:
      PoirecError: If the database cannot be read, or has a later schema.
    """
    # The counter is read first, so that a deletion during the read is never taken for one that these rows reflect.
    deleted_rows = read_deleted_row_count(address)
    listed = read_store_places(address, places)
    tables = load_tables() if load_tables else Partitions([load_store_table(address)])
    partitions = tables.map(lambda partition: _sort_rows(convert_store_table(partition[0], listed))).persist()
    source = redact_password(address)
    notes = [f"{source} is a poirec store, so its rows are read exactly as stored."]
    return Checkins(partitions.sample, listed, source, notes, spread=partitions, store_deleted_rows=deleted_rows)


def read_deleted_row_count(address: str) -> int:
    """Return how many check-ins have ever been deleted from the store."""
    with _connect_read_only(address) as connection:
        return _read_state(connection)["deleted_rows"]


def read_store_places(address: str, replacement: pd.DataFrame | None = None) -> pd.DataFrame | None:
    """Return the store's places table as `Checkins.listed`, or None if it is empty.

    A `replacement` table is returned in its place, except that what the store has closed or hidden stays so.
    """
    with _connect_read_only(address) as connection:
        result = connection.exec_driver_sql("SELECT * FROM places")
        stored = pd.DataFrame(result.all(), columns=list(result.keys()), dtype=object)
    if stored.empty:
        return replacement
    defaults = {"poi_id": "", "category": "", "name": "", "latitude": np.nan, "longitude": np.nan}
    defaults |= {name: column.blank for name, column in PLACE_COLUMNS.items()}
    stored = stored.sort_values("poi_id", ignore_index=True).reindex(columns=list(defaults))
    table = pd.DataFrame(
        {name: stored[name].where(stored[name].notna(), blank).astype(type(blank)) for name, blank in defaults.items()}
    )
    table.loc[~is_valid_position(table.latitude, table.longitude), ["latitude", "longitude"]] = np.nan
    table.loc[~table.kind.isin(load_subkinds()), "kind"] = ""
    return table if replacement is None else _apply_withdrawals(replacement, table)


def load_store_table(address: str) -> RawTable:
    """Return all of the store's check-ins as one table."""
    [table] = iterate_store_tables(address, max_rows=None)
    return table


def iterate_store_tables(address: str, max_rows: int | None) -> Iterator[RawTable]:
    """Yield the store's check-ins, from one transaction, in at least one table of about `max_rows` rows at most."""

    def build_raw_table(batches: list[pa.RecordBatch]) -> RawTable:
        table = pa.Table.from_batches(batches, _CHECKIN_SCHEMA)
        return RawTable.from_arrow(redact_password(address), table, table["poirec_row"].to_numpy())

    fetch_rows = min(_FETCH_ROWS, max_rows or _FETCH_ROWS)
    with _connect_read_only(address) as connection:
        # Schema 1 does not record where a row came from, so its rows count as the operator's.
        from_api = "CAST(from_api AS INTEGER)" if _read_state(connection)["schema_version"] > 1 else "0"
        query = f"SELECT {', '.join(_CHECKIN_SCHEMA.names[:-1])}, {from_api} FROM checkins"
        result = connection.execution_options(stream_results=True).exec_driver_sql(query)
        batches: list[pa.RecordBatch] = []
        for rows in result.partitions(fetch_rows):
            if max_rows is not None and len(batches) * fetch_rows >= max_rows:
                yield build_raw_table(batches)
                batches = []
            batches.append(pa.record_batch(list(zip(*rows, strict=True)), schema=_CHECKIN_SCHEMA))
    yield build_raw_table(batches)


def is_store_table(raw_table: RawTable) -> bool:
    """Return whether a table came from `iterate_store_tables`."""
    return bool(raw_table.table.schema.equals(_CHECKIN_SCHEMA))


def convert_store_table(raw_table: RawTable, places: pd.DataFrame | None) -> pd.DataFrame:
    """Convert a store's table to the columns of `Checkins.rows`, in insertion order, overlaid with `places`.

    A row from the API gains no attribute of a place that is not public, since any account can post any `poi_id`.
    """
    table = raw_table.table.sort_by("poirec_row")
    rows = pd.DataFrame(
        {
            **{name: _convert_to_categorical(table[name]) for name in ("user_id", "poi_id", "category", "name")},
            "time": table["unix_time"].to_numpy(),
            "utc_offset": table["utc_offset_minutes"].to_numpy(),
            "latitude": table["latitude"].to_numpy(),
            "longitude": table["longitude"].to_numpy(),
            "from_api": table["from_api"].to_numpy().astype(bool),
        }
    )
    if places is None or places.empty:
        return rows
    posted_places = places[places.poi_id.isin(rows.poi_id[rows.from_api].unique())]
    private_ids = [*_list_non_public_ids(posted_places), *_list_home_labelled_ids(rows, posted_places)]
    is_excluded = rows.from_api & rows.poi_id.isin(private_ids)
    return overlay_places(rows, places, excluded_rows=np.flatnonzero(is_excluded).tolist())


def _list_non_public_ids(places: pd.DataFrame) -> list[str]:
    """Return the `poi_id` of each row of a places table that the default `PrivacyPolicy` does not make public."""
    policy = PrivacyPolicy()
    return [
        poi_id
        for poi_id, category, name, kind, public in places[["poi_id", "category", "name", "kind", "public"]].to_numpy()
        if not policy.is_listed_place_public(
            category=category, name=name, kind=kind, public=None if pd.isna(public) else public
        )
    ]


def _list_home_labelled_ids(rows: pd.DataFrame, places: pd.DataFrame) -> list[str]:
    """Return the ids in `places` that an ingested row labels a home, unless their `public` column is true."""
    policy = PrivacyPolicy()
    is_evidence = ~rows.from_api & rows.poi_id.isin(places.poi_id[places.public != 1])
    labels = rows.loc[is_evidence, ["poi_id", "category", "name"]].drop_duplicates()
    return [
        poi_id
        for poi_id, category, name in labels.to_numpy()
        if policy.is_home_category(category) or policy.is_home_name(name)
    ]


@contextmanager
def _connect_read_only(address: str) -> Iterator["sqlalchemy.Connection"]:
    import sqlalchemy  # Importing it takes 0.2 s, and most sources are files.

    engine = open_database(address)
    try:
        with engine.connect() as connection:
            is_sqlite = engine.name == "sqlite"
            connection.exec_driver_sql("PRAGMA query_only = ON" if is_sqlite else "SET TRANSACTION READ ONLY")
            yield connection
    except sqlalchemy.exc.SQLAlchemyError as error:
        raise PoirecError(f"Can't read {redact_password(address)}: {format_database_error(address, error)}") from None
    finally:
        engine.dispose()


def _read_state(connection: "sqlalchemy.Connection") -> dict[str, int]:
    state = {row.name: row.value for row in connection.exec_driver_sql("SELECT name, value FROM poirec_state")}
    if state["schema_version"] > LATEST_SCHEMA_VERSION:
        raise PoirecError(
            f"The store has schema version {state['schema_version']}, and this release of poirec-tf reads up to "
            f"{LATEST_SCHEMA_VERSION}. Upgrade to open it."
        )
    return state


def _apply_withdrawals(table: pd.DataFrame, stored: pd.DataFrame) -> pd.DataFrame:
    """Close or hide, in `table`, the places that are so in `stored`. Those that it lacks are added as amendments."""
    is_hidden = stored.public == 0
    missing = stored[(is_hidden | stored.closed) & ~stored.poi_id.isin(table.poi_id)]
    table = table.assign(
        closed=table.closed | table.poi_id.isin(stored.poi_id[stored.closed]),
        public=table.public.mask(table.poi_id.isin(stored.poi_id[is_hidden]), 0),
    )
    return pd.concat([table, missing.assign(amendment=True)], ignore_index=True)


def _convert_to_categorical(column: pa.ChunkedArray) -> pd.Categorical:
    """Encode text with sorted categories, as the other readers do."""
    categories = pc.unique(column).sort()
    codes = pc.index_in(column, categories).to_numpy()
    return pd.Categorical.from_codes(codes, pd.Index(categories.to_pandas(), dtype=str), validate=False)


def _sort_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Sort by user and then time. Rows at the same second keep their order."""
    return drop_unused_categories(rows.take(np.lexsort((rows.time.to_numpy(), get_codes(rows.user_id)))))
