"""The request's filters. They are evaluated for candidates only, so their cost is independent of the catalogue."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import tensorflow as tf

from poirec_tf.graph.category_matching import match_categories, match_words
from poirec_tf.graph.input_validation import Inputs
from poirec_tf.graph.request_parsing import ParsedRequest
from poirec_tf.inputs.catalogue_tables import CatalogueTables, PlaceFlag
from poirec_tf.inputs.geo_ops import compute_squared_km, convert_km_to_chord, is_located
from poirec_tf.inputs.lookup_tables import hash_strings
from poirec_tf.inputs.tf_ops import RowLookup, gather_columns, has_entries

T = TypeVar("T")

_KIND_LISTS = ("kinds", "exclude_kinds", "exclude_new_kinds", "closed_kinds")
_CATEGORY_LISTS = ("categories", "category_words", "exclude_category_words")


class _Attributes(NamedTuple):
    """`[B, N]` what the filters read of each candidate."""

    index: tf.Tensor  # in the catalogue, or 0
    id_hash: tf.Tensor
    point: tf.Tensor  # [B, N, 3]
    subkind: tf.Tensor
    flags: tf.Tensor  # of `PlaceFlag`
    has_allowed_category: tf.Tensor


class _Criteria(NamedTuple):
    """The request's filters, converted once to the form in which each candidate is checked."""

    required_flags: tf.Tensor  # [B, subkinds] of `PlaceFlag`
    by_category: tf.Tensor  # [B, categories] whether it is allowed
    by_request_place: tf.Tensor  # [B, U + D] whether its category is allowed
    id_verdicts: RowLookup  # by the id's hash: 1 if `include` names it, and -1 if `exclude` does
    min_verdict: tf.Tensor  # [B, 1]
    max_squared_km: tf.Tensor  # [B, 1] a squared chord length
    max_price: tf.Tensor  # [B, 1]
    min_rating: tf.Tensor  # [B, 1]


class PlaceFilter:
    """Decides which places each query allows. A batch with no filter skips nearly all of the work.

    Args:
      supports_only_new_only: leave every other filter out of the graph.

    Attributes:
      has_filter: whether any query has a filter other than `new_only`.
    """

    def __init__(
        self, places: CatalogueTables, inputs: Inputs, request: ParsedRequest, supports_only_new_only: bool = False
    ) -> None:
        self._places = places
        self._inputs = inputs
        self._request = request
        self._supports_filters = not supports_only_new_only
        self.has_filter = _has_any_filter(inputs) if self._supports_filters else tf.constant(False)
        self._criteria = self._branch_on_filters(self._build_criteria, _create_unused_criteria)

    def is_allowed(self, keys: tf.Tensor) -> tf.Tensor:
        """Return whether each of the `[B, N]` keys may be a result."""
        places = self._places
        described = self._request.places
        index = places.to_indices(keys)
        is_available = places.select_by_key(keys, places["is_available"][index], ~places.is_closed(described.id_hash))
        is_visited = self._request.count_visits(keys) > 0
        is_allowed = is_available & ~(is_visited & self._inputs["new_only"][:, None])
        return self._branch_on_filters(
            lambda: is_allowed & self._check_attributes(self._gather_attributes(keys, index, is_visited)),
            lambda: is_allowed,
        )

    def is_unvisited_allowed(self, index: tf.Tensor) -> tf.Tensor:
        """Return `is_allowed` for `[B, N]` catalogue indices that the user has not visited, at a lower cost."""
        is_available = self._places["is_available"][index]
        return self._branch_on_filters(
            lambda: is_available & self._check_attributes(self._gather_catalogue_attributes(index)),
            lambda: is_available,
        )

    def _branch_on_filters(self, with_filters: Callable[[], T], without_filters: Callable[[], T]) -> T:
        if not self._supports_filters:
            return without_filters()
        result: T = tf.cond(self.has_filter, with_filters, without_filters)
        return result

    def _gather_catalogue_attributes(self, index: tf.Tensor) -> _Attributes:
        places = self._places
        return _Attributes(
            index=index,
            id_hash=places["id_hash"][index],
            point=places["point"][index],
            subkind=places["subkind"][index],
            flags=places["flags"][index],
            has_allowed_category=gather_columns(self._criteria.by_category, places["category"][index]),
        )

    def _gather_attributes(self, keys: tf.Tensor, index: tf.Tensor, is_visited: tf.Tensor) -> _Attributes:
        described = self._request.places
        catalogue = self._gather_catalogue_attributes(index)
        columns = tf.nn.relu(keys - self._places.size)
        is_in_catalogue = index > 0
        has_allowed_category = gather_columns(self._criteria.by_request_place, columns)
        return _Attributes(
            index=index,
            id_hash=tf.where(is_in_catalogue, catalogue.id_hash, gather_columns(described.id_hash, columns)),
            point=tf.where(is_in_catalogue[..., None], catalogue.point, gather_columns(described.point, columns)),
            subkind=tf.where(is_in_catalogue, catalogue.subkind, gather_columns(described.subkind, columns)),
            flags=catalogue.flags + _to_flag(is_visited, PlaceFlag.VISITED),
            has_allowed_category=tf.where(is_in_catalogue, catalogue.has_allowed_category, has_allowed_category),
        )

    def _check_attributes(self, candidates: _Attributes) -> tf.Tensor:
        criteria = self._criteria
        required_flags = gather_columns(criteria.required_flags, candidates.subkind)
        squared_km = compute_squared_km(candidates.point, tf.expand_dims(self._request.history.here, 1))
        has_no_radius = tf.math.is_inf(criteria.max_squared_km)
        checks = [
            candidates.has_allowed_category,
            tf.bitwise.bitwise_and(candidates.flags, required_flags) == required_flags,
            criteria.id_verdicts.lookup_values(candidates.id_hash) >= criteria.min_verdict,
            squared_km <= criteria.max_squared_km,
            is_located(candidates.point) | has_no_radius,
            self._places["price"][candidates.index] <= criteria.max_price,
            self._places["rating"][candidates.index] >= criteria.min_rating,
        ]
        return tf.reduce_all(checks, axis=0)

    def _build_criteria(self) -> _Criteria:
        inputs = self._inputs
        ids = hash_strings(tf.concat([inputs["exclude"], inputs["include"]], axis=1))
        verdicts = tf.concat([tf.fill(tf.shape(inputs["exclude"]), -1), tf.fill(tf.shape(inputs["include"]), 1)], 1)
        by_category, by_request_place = self._match_category_lists()
        radius_km, max_price, min_rating = (
            tf.expand_dims(inputs[name], 1) for name in ("radius_km", "max_price", "min_rating")
        )
        return _Criteria(
            required_flags=self._compute_required_flags(),
            by_category=by_category,
            by_request_place=by_request_place,
            id_verdicts=RowLookup.from_pairs(ids, verdicts),
            min_verdict=tf.expand_dims(tf.cast(has_entries(inputs["include"]), tf.int32), 1),
            max_squared_km=tf.where(radius_km > 0, tf.square(convert_km_to_chord(radius_km)), math.inf),
            max_price=tf.where(max_price < 0, math.inf, max_price),
            min_rating=tf.where(min_rating <= 0, -math.inf, min_rating),
        )

    def _compute_required_flags(self) -> tf.Tensor:
        inputs = self._inputs
        is_named = {}
        for name in _KIND_LISTS:
            hashes = tf.expand_dims(hash_strings(inputs[name]), 2)
            is_exact_match = tf.reduce_any(hashes == self._places["subkind_hash"].all, axis=1)
            # The name of a kind stands for all of its subkinds.
            is_named[name] = is_exact_match | tf.gather(is_exact_match, self._places["subkind_kind"].all, axis=1)
        is_excluded = is_named["exclude_kinds"] | ~self._allow_all_if_empty("kinds", is_named["kinds"])
        query_flags = _to_flag(inputs["listed_only"], PlaceFlag.LISTED)
        query_flags += _to_flag(inputs["max_price"] >= 0, PlaceFlag.HAS_PRICE)
        return (
            _to_flag(is_excluded, PlaceFlag.IMPOSSIBLE)
            + _to_flag(is_named["exclude_new_kinds"], PlaceFlag.VISITED)
            + _to_flag(is_named["closed_kinds"], PlaceFlag.HAS_HOURS)
            + tf.expand_dims(query_flags, 1)
        )

    def _match_category_lists(self) -> tuple[tf.Tensor, tf.Tensor]:
        inputs = self._inputs
        catalogue_names = self._places.categories.words.all
        request_names = self._request.places.category_name
        category_count = tf.size(catalogue_names)

        def match() -> tuple[tf.Tensor, tf.Tensor]:
            names, name_index = tf.unique(tf.concat([catalogue_names, tf.reshape(request_names, [-1])], axis=0))
            is_allowed = self._allow_all_if_empty("categories", match_categories(inputs["categories"], names))
            is_allowed &= self._allow_all_if_empty("category_words", match_words(inputs["category_words"], names))
            is_allowed &= ~match_words(inputs["exclude_category_words"], names)
            request_index = tf.reshape(name_index[category_count:], tf.shape(request_names))
            return is_allowed[:, :category_count], gather_columns(is_allowed, request_index)

        def allow_all() -> tuple[tf.Tensor, tf.Tensor]:
            request_shape = tf.shape(request_names)
            return tf.fill([request_shape[0], category_count], True), tf.fill(request_shape, True)

        has_lists = has_entries(tf.concat([inputs[name] for name in _CATEGORY_LISTS], axis=1))
        by_category, by_request_place = tf.cond(tf.reduce_any(has_lists), match, allow_all)
        return by_category, by_request_place

    def _allow_all_if_empty(self, list_name: str, is_match: tf.Tensor) -> tf.Tensor:
        return is_match | ~has_entries(self._inputs[list_name])[:, None]


def _to_flag(is_set: tf.Tensor, flag: int) -> tf.Tensor:
    return tf.cast(is_set, tf.int32) * flag


def _create_unused_criteria() -> _Criteria:
    """Return empty tensors for a batch with no filter, since both branches of a `tf.cond` need the same outputs."""
    integers, booleans, floats = (tf.zeros([0, 0], dtype) for dtype in (tf.int32, tf.bool, tf.float32))
    id_verdicts = RowLookup(tf.zeros([0, 0], tf.int64), integers)
    return _Criteria(integers, booleans, booleans, id_verdicts, integers, floats, floats, floats)


def _has_any_filter(inputs: Inputs) -> tf.Tensor:
    """Return whether any query has a filter other than `new_only`."""
    lists = tf.concat([inputs[name] for name in ("include", "exclude", *_CATEGORY_LISTS, *_KIND_LISTS)], axis=1)
    has_limit = inputs["listed_only"] | (inputs["max_price"] >= 0)
    has_limit |= tf.maximum(inputs["min_rating"], inputs["radius_km"]) > 0
    return tf.reduce_any(has_limit | has_entries(lists))
