"""The catalogue's public places as tables in the graph."""

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import sparse

from poirec_tf.data.arrays import Array
from poirec_tf.data.catalogue import Catalogue
from poirec_tf.data.cooccurrence import build_neighbor_table
from poirec_tf.data.privacy import get_min_live_visitors
from poirec_tf.data.taxonomy import get_kind, load_subkinds
from poirec_tf.inputs.geo_ops import compute_squared_chords, convert_chord_to_km
from poirec_tf.inputs.history import PlaceGrid
from poirec_tf.inputs.lookup_tables import MAX_INT64, Arrays, Table, Tables, Vocabulary, find_sorted, hash_words
from poirec_tf.inputs.tf_ops import gather_columns

# An unknown price or rating. JSON has no NaN.
MISSING_VALUE = -1.0


class PlaceFlag:
    """The bits of what a filter may require of a place. The table "flags" holds the first three."""

    HAS_HOURS = 1
    HAS_PRICE = 2
    LISTED = 4  # by the places table; without one, every place has this
    VISITED = 8
    IMPOSSIBLE = 16  # no place has this


def get_subkind_indices(names: pd.Series | list[str]) -> Array:
    """Return the index of each subkind name in the taxonomy."""
    return np.asarray(pd.Index(load_subkinds()).get_indexer(names), np.int32)


def hash_closed_ids(catalogue: Catalogue) -> Array:
    """Hash the ids of closed places, so that an export can close a private place without naming it."""
    return hash_words(catalogue.table.poi_id[catalogue.table.closed].tolist())


def hash_withheld_ids(catalogue: Catalogue) -> Array:
    """Hash the ids of the places that a places table made permanently private."""
    table = catalogue.table
    is_withheld = np.isinf(table.visitors_needed) & (table.listed | table.amendment | (table.public == 0))
    return hash_words(table.poi_id[is_withheld].tolist())


def build_hash_arrays(closed_hashes: Array, withheld_hashes: Array) -> Arrays:
    """Build the arrays that `CatalogueTables.is_closed` and `is_withheld` search."""
    return {
        "closed_hashes": np.append(np.sort(closed_hashes), MAX_INT64),
        "withheld_hashes": np.append(np.sort(withheld_hashes), MAX_INT64),
    }


def build_catalogue_arrays(catalogue: Catalogue, similar_places: sparse.csr_array) -> Arrays:
    """Build the arrays of `CatalogueTables`.

    Args:
      similar_places: `[places, places]` cosine similarities of visitors, within each kind.
    """
    public = catalogue.public
    neighbors = build_neighbor_table(similar_places)
    points = catalogue.points[: len(public)].astype(np.float32)
    numbers = public[["latitude", "longitude", "visits", "visitors", "price", "rating"]].fillna(MISSING_VALUE)
    poi_ids = public.poi_id.tolist()
    subkinds = list(load_subkinds())
    subkind = get_subkind_indices(public.subkind)
    kind_of_subkind = get_subkind_indices([get_kind(name) for name in subkinds])
    return {
        **Vocabulary.build_arrays("poi_id", poi_ids),
        **Vocabulary.build_arrays("category_name", catalogue.categories),
        "subkind_name": np.array(subkinds, object),
        **build_hash_arrays(hash_closed_ids(catalogue), hash_withheld_ids(catalogue)),
        **{name: column.to_numpy(np.float32) for name, column in numbers.items()},
        **{name: public[name].to_numpy(object) for name in ("name", "opening_hours")},
        **dict(zip("xyz", points.T, strict=True)),
        "point": points,
        "id_hash": hash_words(poi_ids),
        "category": public.category_index.to_numpy(np.int32),
        "subkind": subkind,
        "kind": kind_of_subkind[subkind],
        "category_subkind": get_subkind_indices(catalogue.category_subkinds),
        "subkind_hash": hash_words(subkinds),
        "subkind_kind": kind_of_subkind,
        "min_live_visitors": np.array([get_min_live_visitors(name) for name in subkinds], np.float32),
        "is_available": (~public.closed & (public.poi_id != "")).to_numpy(bool),
        "flags": _build_flags(catalogue),
        "similar_place": neighbors.place,
        "similar_strength": neighbors.strength,
    }


def _build_flags(catalogue: Catalogue) -> Array:
    public = catalogue.public
    has_places_table = (catalogue.table.listed & ~catalogue.table.amendment).any()
    conditions = {
        PlaceFlag.HAS_HOURS: public.opening_hours != "",
        PlaceFlag.HAS_PRICE: public.price.notna(),
        PlaceFlag.LISTED: public.listed | ~has_places_table,
    }
    return np.asarray(sum(flag * is_set.to_numpy(bool) for flag, is_set in conditions.items()), np.int32)


class CatalogueTables:
    """`places["visitors"][indices]` reads one of the arrays of `build_catalogue_arrays`. Index 0 is no place."""

    def __init__(self, arrays: Arrays) -> None:
        self.tables = Tables(arrays)
        self.poi_ids = Vocabulary(self.tables, "poi_id")
        self.categories = Vocabulary(self.tables, "category_name")

    def __getitem__(self, name: str) -> Table:
        return self.tables[name]

    @property
    def size(self) -> tf.Tensor:
        """The number of public places, with index 0."""
        return tf.size(self["category"].all)

    def to_indices(self, keys: tf.Tensor) -> tf.Tensor:
        """Convert keys, as in `PlaceGrid`, to catalogue indices. A place that only the request describes gets 0."""
        return tf.where(keys < self.size, keys, 0)

    def gather_places(self, indices: tf.Tensor) -> PlaceGrid:
        """Describe the places at `[B, N]` catalogue indices."""
        return PlaceGrid(indices, self["point"][indices], self["category"][indices], self["subkind"][indices])

    def select_by_key(self, keys: tf.Tensor, catalogue_values: tf.Tensor, request_values: tf.Tensor) -> tf.Tensor:
        """Choose between two sources of an attribute.

        Args:
          keys: `[B, N]`, as in `PlaceGrid`.
          catalogue_values: `[B, N]` the attribute for those keys that are catalogue indices.
          request_values: `[B, U]` the attribute of the places that the request describes.
        """
        columns = keys - self.size
        return tf.where(columns < 0, catalogue_values, gather_columns(request_values, tf.nn.relu(columns)))

    def is_closed(self, id_hashes: tf.Tensor) -> tf.Tensor:
        """Return whether each hashed id is that of a closed place, public or private."""
        return find_sorted(self["closed_hashes"], id_hashes)[1]

    def is_withheld(self, id_hashes: tf.Tensor) -> tf.Tensor:
        """Return whether each hashed id is that of a place that a places table made private."""
        return find_sorted(self["withheld_hashes"], id_hashes)[1]

    def compute_distances_km(self, points: tf.Tensor) -> tf.Tensor:
        """Return the `[B, places]` distances from `[B, 3]` points."""
        return convert_chord_to_km(tf.sqrt(compute_squared_chords(points, [self[axis].all for axis in "xyz"])))
