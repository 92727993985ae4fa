"""The public function of visit detection."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from poirec_tf.data.arrays import Array
from poirec_tf.data.io.cells import format_utc_offset
from poirec_tf.data.io.options import ReadOptions
from poirec_tf.data.io.reader import read_checkins
from poirec_tf.data.io.sources import Source
from poirec_tf.data.traces.matching import Locate
from poirec_tf.data.traces.sources import read_trace_visits
from poirec_tf.data.traces.stays import StaySettings
from poirec_tf.data.traces.visits import create_popularity_locator
from poirec_tf.errors import PoirecError
from poirec_tf.utils.logging import log, sanitize_text

_PLACES_OPTIONS = ("places_columns", "places_query", "encoding")


def detect_visits(
    points: Source | Sequence[Source],
    places: Source | None = None,
    *,
    settings: StaySettings | None = None,
    locate: Locate | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Detect the visits in GPS traces.

    Args:
      points: DataFrames, files or directories of points, each with a time and a position.
      places: A table or catalogue of places to match stays to, by position and popularity.
      settings: The thresholds of stay detection.
      locate: A function that matches stays to places, as an alternative to `places`.
      **options: As for `read_checkins`.

    Returns:
      `user_id`, `poi_id`, `timestamp`, `end_time`, `latitude` and `longitude`, sorted by user and time. Times are
      ISO 8601 text with the local offset. An unmatched stay's `poi_id` starts with `stay-`, and is one user's own.

    Raises:
      PoirecError: If a source cannot be read, or too many of the points are unusable.
    """
    read_options = ReadOptions(**options)
    if places is not None:
        if locate is not None:
            raise PoirecError("Give `places` or `locate`, but not both.")
        locate = create_popularity_locator(read_listed_places(places, options))
    sources = [points] if isinstance(points, Source) else list(points)
    result = read_trace_visits(sources, locate, settings or StaySettings(), read_options)
    for note in result.notes:
        log.info(sanitize_text(note))

    visits = result.visits
    offsets = visits.utc_offset.to_numpy(np.int64)
    return visits[["user_id", "poi_id"]].assign(
        timestamp=_format_times(visits.time.to_numpy(), offsets),
        end_time=_format_times(visits.end_time.to_numpy(), offsets),
        latitude=visits.latitude,
        longitude=visits.longitude,
    )


def read_listed_places(places: Source, options: Mapping[str, Any]) -> pd.DataFrame | None:
    """Read a places table, with those of the reading `options` that apply to it."""
    places_options = {name: options[name] for name in _PLACES_OPTIONS if name in options}
    return read_checkins(None, places, **places_options).listed


def _format_times(unix_times: Array, offset_minutes: Array) -> pd.Series:
    local_times = np.datetime_as_string((unix_times + 60 * offset_minutes).astype("datetime64[s]"))
    texts = [
        time + format_utc_offset(offset)
        for time, offset in zip(local_times.tolist(), offset_minutes.tolist(), strict=True)
    ]
    return pd.Series(texts, dtype=str)
