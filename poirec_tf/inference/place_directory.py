"""An export's place profiles, indexed for lookup, search and reranking."""

import io
from collections.abc import Collection, Iterable
from functools import cached_property
from itertools import islice, repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from poirec_tf.data.arrays import DAY, HOUR, Array
from poirec_tf.data.geo import to_points
from poirec_tf.data.profiles.table import CLASS_COLUMNS, HOUR_COLUMNS, PROFILES_PATH
from poirec_tf.data.taxonomy import SENSITIVE, UNKNOWN, get_kind, get_kinds
from poirec_tf.errors import DamagedExportError
from poirec_tf.inference.bounding_box import Bounds
from poirec_tf.inference.text_search import TextIndex


class PlaceProfile(NamedTuple):
    """One open, public place.

    Attributes:
      is_kind_guessed: Whether `subkind` comes from the place classifier. It is `unknown` if no guess is likely.
      hourly_activity: Each local hour's visits relative to the place's mean hour; empty if the log is too small.
    """

    poi_id: str
    name: str
    category: str
    latitude: float
    longitude: float
    kind: str
    subkind: str
    is_kind_guessed: bool
    non_destination_probability: float
    is_event_venue: bool
    visitors: int
    hourly_activity: list[float]


class PlaceDirectory:
    """The open, public places of one model version. It is thread-safe: a race only builds an index twice.

    Args:
      source: The table of `build_place_profiles`, or its Parquet bytes, which are parsed on first use.
    """

    def __init__(self, source: pd.DataFrame | bytes) -> None:
        self._source = source

    @classmethod
    def read(cls, version: Path) -> "PlaceDirectory | None":
        """Read the directory of the export in `version`. Returns None if the export is too old to have one."""
        try:
            return cls((version / PROFILES_PATH).read_bytes())
        except FileNotFoundError:
            return None

    @cached_property
    def table(self) -> pd.DataFrame:
        """The profiles. Raises `DamagedExportError` if they can't be parsed."""
        if isinstance(self._source, pd.DataFrame):
            return self._source
        try:
            return pd.read_parquet(io.BytesIO(self._source), use_threads=False)
        except (OSError, ValueError) as error:
            raise DamagedExportError(f"The export is damaged: can't read {PROFILES_PATH}.") from error

    @cached_property
    def columns(self) -> dict[str, Array]:
        """The [places] columns of `table`, other than the hours and classes."""
        table = self.table.drop(columns=[*HOUR_COLUMNS, *CLASS_COLUMNS])
        return {str(name): column.to_numpy() for name, column in table.items()}

    @cached_property
    def hourly_activity(self) -> Array:
        """[places, 24] as in `PlaceProfile`, or NaN."""
        return np.asarray(self.table[HOUR_COLUMNS].to_numpy())

    @cached_property
    def has_hours(self) -> bool:
        """Whether the log was large enough to learn `hourly_activity` from."""
        return not np.isnan(self.hourly_activity[:1]).all()

    @cached_property
    def class_probabilities(self) -> Array:
        """[places, classes] the probability of each of the classifier's `CLASSES`."""
        return np.asarray(self.table[CLASS_COLUMNS].to_numpy())

    @cached_property
    def class_directions(self) -> Array:
        """`class_probabilities` scaled to unit length, so that a product of two rows is their cosine."""
        norms = np.linalg.norm(self.class_probabilities, axis=1, keepdims=True)
        return np.asarray(self.class_probabilities / norms.clip(1e-6))

    @cached_property
    def is_sensitive(self) -> Array:
        """[places] whether the kind is one of `SENSITIVE`."""
        return np.isin(get_kinds(self.columns["subkind"]), SENSITIVE)

    @cached_property
    def points(self) -> Array:
        """[places, 3] positions, as from `to_points`."""
        return to_points(self.columns["latitude"], self.columns["longitude"])

    def __contains__(self, poi_id: str) -> bool:
        return poi_id in self._indices_by_id

    def find_indices(self, poi_ids: Iterable[str]) -> Array:
        """Return each place's row, or -1 if it is not in the directory."""
        return np.fromiter(map(self._indices_by_id.get, poi_ids, repeat(-1)), np.intp)

    def get_place(self, poi_id: str) -> PlaceProfile | None:
        """Return a place's profile, or None if it is unknown, private or closed."""
        index = self._indices_by_id.get(poi_id)
        return None if index is None else self._build_profile(index)

    def search_places(
        self,
        text: str | None = None,
        bbox: Bounds | tuple[float, float, float, float] | None = None,
        k: int = 10,
        offset: int = 0,
        exclude: Collection[str] = (),
    ) -> list[PlaceProfile]:
        """Return a page of the places that match, by the quality of the match and then by visitors."""
        qualities = self.match_places(text, bbox)
        matches = np.flatnonzero(qualities)
        ranked = matches[np.lexsort((-self.columns["visitors"][matches], -qualities[matches]))]
        allowed = (index for index in ranked if self.columns["poi_id"][index] not in exclude)
        return list(map(self._build_profile, islice(allowed, offset, offset + k)))

    def match_places(self, text: str | None, bbox: Bounds | tuple[float, float, float, float] | None) -> Array:
        """Return [places] how well the name, category and kind match `text`, from 0 to 1. It is 0 outside `bbox`."""
        qualities = self._text_index.match_text(text) if text else np.ones(len(self.table))
        if bbox:
            qualities *= Bounds(*bbox).contains(self.columns["latitude"], self.columns["longitude"])
        return qualities

    def compute_relative_activity(self, indices: Array, local_time: int) -> tuple[Array, float]:
        """Return the activity of some places at a wall-clock time, and that of the average visited place."""
        earlier_hour, fraction = divmod((local_time - HOUR // 2) % DAY / HOUR, 1)
        hours = [int(earlier_hour), (int(earlier_hour) + 1) % len(HOUR_COLUMNS)]
        weights = np.array([1 - fraction, fraction])
        return self.hourly_activity[indices[:, None], hours] @ weights, float(self._mean_activity[hours] @ weights)

    @cached_property
    def _mean_activity(self) -> Array:
        return np.asarray(np.average(self.hourly_activity, axis=0, weights=self.columns["visitors"] + 1))

    @cached_property
    def _indices_by_id(self) -> dict[str, int]:
        return {poi_id: index for index, poi_id in enumerate(self.columns["poi_id"].tolist())}

    @cached_property
    def _text_index(self) -> TextIndex:
        table = self.table
        return TextIndex((table["name"] + " " + table.category + " " + table.subkind.replace(UNKNOWN, "")).tolist())

    def _build_profile(self, index: int) -> PlaceProfile:
        values = {name: column.item(index) for name, column in self.columns.items() if name in PlaceProfile._fields}
        values["non_destination_probability"] = round(values["non_destination_probability"], 2)
        activity = self.hourly_activity[index].astype(float).round(2)
        hourly_activity = activity[~np.isnan(activity)].tolist()
        return PlaceProfile(**values, kind=get_kind(values["subkind"]), hourly_activity=hourly_activity)
