"""Conversion of a request's raw ids to a `History`."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from poirec_tf.graph.input_validation import Inputs, assert_conditions
from poirec_tf.graph.signatures import LIVE_COUNT_INPUTS
from poirec_tf.inputs.catalogue_tables import CatalogueTables
from poirec_tf.inputs.geo_ops import is_located, to_points
from poirec_tf.inputs.history import MIN_HISTORY_WIDTH, History, LiveCounts, PlaceGrid, VisitGrouping, Visits
from poirec_tf.inputs.lookup_tables import hash_strings
from poirec_tf.inputs.pop_ups import select_pop_ups
from poirec_tf.inputs.tf_ops import RowLookup, gather_columns, to_float

# The inputs that describe a history. Those of one group have the same width.
_HISTORY_INPUT_GROUPS = (("poi_ids", "times", "utc_offsets"), ("latitudes", "longitudes"), ("poi_categories",))
_ONE_MORE_COLUMN = np.array([[0, 0], [0, 1]], np.int32)


class RequestPlaces(NamedTuple):
    """`[B, U + D]` the visited places and then the pop-ups, as the request describes them.

    If the catalogue lacks the place in column c, its key is the catalogue's size + c.
    """

    poi_id: tf.Tensor
    id_hash: tf.Tensor
    name: tf.Tensor
    category_name: tf.Tensor
    latitude: tf.Tensor
    longitude: tf.Tensor
    point: tf.Tensor  # [B, U + D, 3]
    category: tf.Tensor
    subkind: tf.Tensor

    @classmethod
    def from_descriptions(
        cls,
        places: CatalogueTables,
        poi_id: tf.Tensor,
        name: tf.Tensor,
        category_name: tf.Tensor,
        latitude: tf.Tensor,
        longitude: tf.Tensor,
    ) -> "RequestPlaces":
        """Derive the hashes, points and label indices from raw descriptions."""
        category = places.categories.lookup_strings(category_name)
        subkind = places["category_subkind"][category]
        point = to_points(latitude, longitude)
        return cls(poi_id, hash_strings(poi_id), name, category_name, latitude, longitude, point, category, subkind)


class ParsedRequest(NamedTuple):
    """A batch of requests, without the filters."""

    history: History
    places: RequestPlaces
    visited_ids: tf.Tensor  # [B, U]
    visit_counts: RowLookup  # by key

    def count_visits(self, keys: tf.Tensor) -> tf.Tensor:
        """Return each user's number of visits to their row's `[B, N]` keys."""
        return self.visit_counts.lookup_values(keys)


def parse_request(inputs: Inputs, places: CatalogueTables, with_live: bool) -> ParsedRequest:
    """Parse validated inputs. Padding may be anywhere in a history.

    Args:
      with_live: whether the model reads live activity. If not, the live inputs are ignored.
    """
    columns = _pad_history_inputs(inputs)
    # The check-ins are numbered from 1, and padding is 0, so a descending sort puts the newest first.
    validity = tf.minimum(tf.strings.length(columns["poi_ids"]), 1)
    numbers, positions = tf.math.top_k(validity * tf.cumsum(validity, axis=1), tf.shape(validity)[1])
    grouping = VisitGrouping.from_place_ids(gather_columns(hash_strings(columns["poi_ids"]), positions))
    is_valid = numbers > 0
    time, local = (
        gather_columns(values, positions) * tf.cast(is_valid, tf.int64)
        for values in (columns["times"], _to_local_time(columns["times"], columns["utc_offsets"]))
    )
    visits = Visits(is_valid, grouping.column, time, local)
    visit_counts = grouping.reduce_visits(tf.math.unsorted_segment_sum, tf.cast(is_valid, tf.int32))

    request_places = _describe_visited_places(columns, positions, grouping, places)
    visited = _resolve_visited_places(request_places, visit_counts > 0, places)
    visited_ids = tf.where(visit_counts > 0, request_places.poi_id, "")
    if with_live:
        live, request_places = _parse_live_activity(inputs, request_places, places)
    else:
        live = LiveCounts.create_empty(tf.size(inputs["now"]))
    now_local = _to_local_time(inputs["now"], inputs["now_utc_offset"])
    stated_point = to_points(inputs["latitude"], inputs["longitude"])
    history = History.create(visits, visited, inputs["now"], now_local, stated_point, live)
    history = _validate_history(history, inputs["radius_km"])
    return ParsedRequest(history, request_places, visited_ids, RowLookup.from_pairs(visited.key, visit_counts))


def _to_local_time(time: tf.Tensor, utc_offset_minutes: tf.Tensor) -> tf.Tensor:
    return time + 60 * tf.cast(utc_offset_minutes, tf.int64)


def _pad_history_inputs(inputs: Inputs) -> dict[str, tf.Tensor]:
    """Append blanks to the history's inputs, up to a common width of at least `MIN_HISTORY_WIDTH`."""
    width = tf.maximum(tf.shape(inputs["poi_ids"])[1], MIN_HISTORY_WIDTH)
    padded = {}
    for names in _HISTORY_INPUT_GROUPS:
        paddings = (width - tf.shape(inputs[names[0]])[1]) * _ONE_MORE_COLUMN
        for name in names:
            padded[name] = tf.pad(inputs[name], paddings, constant_values=tf.zeros([], inputs[name].dtype))
    return padded


def _describe_visited_places(
    columns: Inputs, positions: tf.Tensor, grouping: VisitGrouping, places: CatalogueTables
) -> RequestPlaces:
    """Describe each place by its last check-in that has a position, or else by its last check-in.

    The descriptions of padding are arbitrary.
    """
    width = tf.shape(positions)[1]
    has_position = gather_columns((columns["latitudes"] != 0) | (columns["longitudes"] != 0), positions)
    priority = tf.where(has_position, positions + width, positions)
    source = tf.nn.relu(grouping.reduce_visits(tf.math.unsorted_segment_max, priority)) % width
    poi_id, category_name, latitude, longitude = (
        gather_columns(columns[name], source) for name in ("poi_ids", "poi_categories", "latitudes", "longitudes")
    )
    name = tf.fill(tf.shape(source), "")
    return RequestPlaces.from_descriptions(places, poi_id, name, category_name, latitude, longitude)


def _resolve_visited_places(described: RequestPlaces, is_valid: tf.Tensor, places: CatalogueTables) -> PlaceGrid:
    """Take each place's attributes from the catalogue if it is there, and otherwise from the request."""
    validity = tf.cast(is_valid, tf.int32)
    # Padding reads the catalogue's row 0, which has no position and no category.
    catalogue = places.gather_places(places.poi_ids.lookup_hashes(described.id_hash) * validity)
    is_described = is_valid & (catalogue.key == 0)
    request_keys = places.size + tf.range(tf.shape(is_valid)[1])
    return PlaceGrid(
        key=tf.where(is_described, request_keys, catalogue.key),
        point=tf.where(tf.expand_dims(is_described, 2), described.point, catalogue.point),
        category=tf.where(is_described, described.category, catalogue.category),
        subkind=tf.where(is_described, described.subkind, catalogue.subkind) * validity,
    )


def _parse_live_activity(
    inputs: Inputs, visited: RequestPlaces, places: CatalogueTables
) -> tuple[LiveCounts, RequestPlaces]:
    """Return the live counts, and `visited` with the pop-ups appended."""
    place = places.poi_ids.lookup_strings(inputs["live_poi_ids"])
    is_known = place > 0
    user_counts = to_float(tf.stack([inputs[name] for name in LIVE_COUNT_INPUTS], axis=2))
    described_count = tf.shape(inputs["live_names"])[1]
    has_position = (inputs["live_latitudes"] != 0) | (inputs["live_longitudes"] != 0)
    is_candidate = has_position & ~is_known[:, :described_count]

    def add_pop_ups() -> tuple[PlaceGrid, tf.Tensor, RequestPlaces]:
        pop_ups, pop_up_counts, is_pop_up = _find_pop_ups(inputs, is_candidate, user_counts, visited, places)
        first_key = places.size + tf.shape(visited.poi_id)[1]
        keys = tf.where(is_pop_up, first_key + tf.range(tf.shape(is_pop_up)[1]), 0)
        request_places = RequestPlaces(*(tf.concat(parts, axis=1) for parts in zip(visited, pop_ups, strict=True)))
        return PlaceGrid(keys, pop_ups.point, pop_ups.category, pop_ups.subkind), pop_up_counts, request_places

    def skip_pop_ups() -> tuple[PlaceGrid, tf.Tensor, RequestPlaces]:
        empty = LiveCounts.create_empty(tf.size(inputs["now"]))
        return empty.pop_ups, empty.pop_up_counts, visited

    pop_ups, pop_up_counts, request_places = tf.cond(tf.reduce_any(is_candidate), add_pop_ups, skip_pop_ups)
    known_counts = user_counts * tf.expand_dims(to_float(is_known), 2)
    return LiveCounts(place, known_counts, pop_ups, pop_up_counts), request_places


def _find_pop_ups(
    inputs: Inputs, is_candidate: tf.Tensor, user_counts: tf.Tensor, visited: RequestPlaces, places: CatalogueTables
) -> tuple[RequestPlaces, tf.Tensor, tf.Tensor]:
    """Return the `[B, D]` pop-ups, their user counts, and which of them are not padding.

    Args:
      is_candidate: whether each described live place has a position and is not in the catalogue.
    """
    described_count = tf.shape(inputs["live_names"])[1]
    user_counts = user_counts[:, :described_count]
    described = RequestPlaces.from_descriptions(
        places,
        poi_id=inputs["live_poi_ids"][:, :described_count],
        name=inputs["live_names"],
        category_name=inputs["live_categories"],
        latitude=inputs["live_latitudes"],
        longitude=inputs["live_longitudes"],
    )
    # A category that the model doesn't know may be one that the operator made private.
    has_safe_category = (described.category > 0) | (tf.strings.length(described.category_name) == 0)
    is_candidate &= has_safe_category & ~places.is_withheld(described.id_hash)
    columns, is_pop_up = select_pop_ups(is_candidate, user_counts, places["min_live_visitors"][described.subkind])
    pop_ups = RequestPlaces(*(gather_columns(values, columns) for values in described))
    is_visited = tf.reduce_any(pop_ups.id_hash[:, :, None] == visited.id_hash[:, None], axis=2)
    return pop_ups, gather_columns(user_counts, columns), is_pop_up & ~is_visited


def _validate_history(history: History, radius_km: tf.Tensor) -> History:
    """Return `history`, with a position that can be read only after the checks that need parsing have passed."""
    time = history.visits.time
    conditions = {
        "`times` must be in order, oldest first": time[:, :-1] >= time[:, 1:],
        "`radius_km` needs a position: give `latitude` and `longitude`": is_located(history.here) | (radius_km == 0),
    }
    assertion = assert_conditions([tf.reduce_all(condition) for condition in conditions.values()], list(conditions))
    with tf.control_dependencies([assertion]):
        return history._replace(here=tf.identity(history.here))
