"""Everything that the model knows of a data set. An update replaces it, and changes no weight."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from poirec_tf.data.arrays import Array
from poirec_tf.data.catalogue import Catalogue, PlaceSettings
from poirec_tf.data.interactions import Interactions
from poirec_tf.data.preprocessing.place_columns import PLACE_COLUMNS
from poirec_tf.inputs.catalogue_tables import (
    build_catalogue_arrays,
    build_hash_arrays,
    hash_closed_ids,
    hash_withheld_ids,
)
from poirec_tf.inputs.lookup_tables import Arrays, hash_words
from poirec_tf.models.fusion.candidate_generation import build_proposal_arrays
from poirec_tf.models.fusion.place_profiles import build_profile_arrays
from poirec_tf.models.fusion.place_statistics import SPARSE_PARTS, PlaceStatistics

WEIGHTS_FILE = "weights.npz"
_PLACES_FILE = "places.parquet"
_CATEGORIES_FILE = "categories.json"
_STATISTICS_FILE = "statistics.npz"
_LINKS_FILE = "links.npz"


@dataclass(frozen=True)
class Counts:
    """The catalogue and its statistics. The saved form holds no user and no private place."""

    catalogue: Catalogue
    statistics: PlaceStatistics
    similar_places: sparse.csr_array
    closed_hashes: Array
    withheld_hashes: Array

    @classmethod
    def from_interactions(cls, interactions: Interactions) -> "Counts":
        """Count every row."""
        catalogue = interactions.catalogue
        statistics = PlaceStatistics.from_interactions(interactions)
        return cls(
            catalogue,
            statistics,
            interactions.place_similarities,
            hash_closed_ids(catalogue),
            hash_withheld_ids(catalogue),
        )

    def build_catalogue_arrays(self) -> Arrays:
        """Build the arrays of `CatalogueTables`."""
        # A loaded catalogue lacks the private places, so the hashes come from these counts.
        hash_arrays = build_hash_arrays(self.closed_hashes, self.withheld_hashes)
        return build_catalogue_arrays(self.catalogue, self.similar_places) | hash_arrays

    def build_statistic_arrays(self, learned_categories: Sequence[str]) -> Arrays:
        """Build the arrays of the profiles and the proposal.

        Args:
          learned_categories: those that the weights have a vector for. Any other category gets the first vector.
        """
        is_available = self.statistics.is_public & ~self.catalogue.public.closed.to_numpy(bool)
        category_rows = np.maximum(pd.Index(learned_categories).get_indexer(self.catalogue.categories), 0)
        return {
            **build_profile_arrays(self.statistics, self.catalogue),
            **build_proposal_arrays(self.statistics, is_available, self.catalogue),
            "category_row": category_rows.astype(np.int32),
        }

    def save(self, directory: Path) -> None:
        """Write the counts to `directory`, creating it if necessary."""
        directory.mkdir(parents=True, exist_ok=True)
        self.catalogue.public.to_parquet(directory / _PLACES_FILE)
        labels = {"categories": self.catalogue.categories, "subkinds": self.catalogue.category_subkinds}
        (directory / _CATEGORIES_FILE).write_text(json.dumps(labels))
        self.statistics.save(directory / _STATISTICS_FILE)
        np.savez(
            directory / _LINKS_FILE,
            **{part: getattr(self.similar_places, part) for part in SPARSE_PARTS},
            closed_hashes=self.closed_hashes,
            withheld_hashes=self.withheld_hashes,
        )

    @classmethod
    def load(cls, directory: Path) -> "Counts":
        """Read what `save` wrote."""
        table = pd.read_parquet(directory / _PLACES_FILE)
        labels = json.loads((directory / _CATEGORIES_FILE).read_text())
        catalogue = Catalogue(table, labels["categories"], labels["subkinds"], len(table), PlaceSettings())
        statistics = PlaceStatistics.load(directory / _STATISTICS_FILE)
        with np.load(directory / _LINKS_FILE) as file:
            similar_places = sparse.csr_array(tuple(file[part] for part in SPARSE_PARTS), (len(table),) * 2)
            return cls(catalogue, statistics, similar_places, file["closed_hashes"], file["withheld_hashes"])


def load_places_table(directory: Path, visited_ids: pd.Index) -> pd.DataFrame:
    """Reconstruct the places table behind saved counts. See `Model.load_places_table`."""
    table = pd.read_parquet(directory / _PLACES_FILE)[1:]
    blanks = {name: column.blank for name, column in PLACE_COLUMNS.items()} | {"category": "", "name": ""}
    public = table[table.listed | table.amendment]
    listed_positions = public[public.listed][["latitude", "longitude"]]
    public = public[["poi_id", *blanks]].assign(kind=public.stated_kind, **listed_positions)

    hashes = hash_words(visited_ids.tolist())
    with np.load(directory / _LINKS_FILE) as file:
        is_closed = np.isin(hashes, file["closed_hashes"])
        is_withheld = np.isin(hashes, file["withheld_hashes"])
    flags = {"poi_id": visited_ids, "closed": is_closed, "public": np.where(is_withheld, 0, np.nan), "amendment": True}
    private = pd.DataFrame(blanks | flags)[is_closed | is_withheld]
    private = private[pd.Index(table.poi_id).get_indexer(private.poi_id) < 0]
    return pd.concat([public, private], ignore_index=True)
