"""The graph from raw ids to ranked places. Evaluation runs it, and an export stores it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import tensorflow as tf

from poirec_tf.errors import PoirecError
from poirec_tf.graph.filters import PlaceFilter
from poirec_tf.graph.input_validation import Inputs, validate_inputs
from poirec_tf.graph.item_similarity import find_most_similar_visited, score_similar_places
from poirec_tf.graph.request_parsing import ParsedRequest, parse_request
from poirec_tf.graph.selection import PADDING_SCORE, cap_total_probability, select_candidates
from poirec_tf.graph.signatures import (
    EXPLORE_INPUTS,
    INPUT_DEFAULTS,
    SIGNATURES,
    Tensors,
    extract_error_message,
    fill_default_inputs,
    get_output_dtypes,
)
from poirec_tf.inputs.catalogue_tables import CatalogueTables
from poirec_tf.inputs.tf_ops import compute_max_size, has_entries
from poirec_tf.inputs.tracing import call_unoptimized, trace_function
from poirec_tf.models.base import Model, RequestScope, ScoredCandidates

# The cost of a shortlisting model's query, in scored places, for sizing its batches.
SHORTLIST_COST = 2**14


class _Results(NamedTuple):
    """`[B, K]` ranked places."""

    keys: tf.Tensor
    scores: tf.Tensor
    reasons: tf.Tensor
    is_new: tf.Tensor


class RankingGraph:
    """Wraps a model with input validation, request parsing, the filters and top-K selection.

    Args:
      evaluation_only: trace faster by leaving out validation, `similar_to` and every filter but `new_only`. Such a
        graph must not be exported.
    """

    def __init__(self, model: Model[Any], evaluation_only: bool = False) -> None:
        self.model = model
        self._evaluation_only = evaluation_only
        self._explore = _trace_signature("explore", self._rank)

    @property
    def places(self) -> int:
        """About how many places a query scores, which sets the size of its batches."""
        place_count = int(self.model.places.size)
        return min(place_count, SHORTLIST_COST) if self.model.shortlists else place_count

    def run(self, signature: str, inputs: Tensors) -> Tensors:
        """Run a signature on NumPy arrays. Omitted inputs get their defaults.

        Raises:
          PoirecError: if an input is invalid.
        """
        inputs = fill_default_inputs(inputs)
        tensors = {name: tf.constant(inputs[name], spec.dtype) for name, spec in EXPLORE_INPUTS.items()}
        try:
            outputs = call_unoptimized(self._explore, tf.nest.flatten(tensors))
        except tf.errors.InvalidArgumentError as error:
            raise PoirecError(extract_error_message(error.message)) from error
        return {name: outputs[name].numpy() for name in get_output_dtypes(signature)}

    def build_export(self) -> tuple[tf.Module, dict[str, Any]]:
        """Return a root object that holds only the variables that inference reads, and the signatures' functions."""
        root = tf.Module()
        root.tables = {name: table.variable for name, table in self.model.get_count_tables().items()}
        table_references = {variable.ref() for variable in root.tables.values()}
        root.weights = [variable for variable in self._explore.variables if variable.ref() not in table_references]
        signatures = {name: self._trace_narrow_signature(name) for name in SIGNATURES if name != "explore"}
        return root, signatures | {"explore": self._explore}

    def _trace_narrow_signature(self, signature: str) -> Any:
        def call_explore(inputs: Inputs) -> dict[str, tf.Tensor]:
            outputs = self._explore(**_add_default_tensors(inputs))
            return {name: outputs[name] for name in get_output_dtypes(signature)}

        return _trace_signature(signature, call_explore)

    def _rank(self, inputs: Inputs) -> dict[str, tf.Tensor]:
        if not self._evaluation_only:
            inputs = validate_inputs(inputs)
        request = parse_request(inputs, self.model.places, self.model.uses_live)
        place_filter = PlaceFilter(self.model.places, inputs, request, supports_only_new_only=self._evaluation_only)
        if self._evaluation_only:
            return self._describe_results(self._predict(inputs, request, place_filter), request)

        def create_blank_results() -> _Results:
            shape = [request.history.size, compute_max_size(inputs["k"])]
            return _Results(tf.fill(shape, 0), tf.fill(shape, 0.0), tf.fill(shape, ""), tf.fill(shape, False))

        # A batch runs only the branches that its queries ask for.
        asks_similar = tf.strings.length(inputs["similar_to"]) > 0
        predicted = tf.cond(
            tf.reduce_all(asks_similar), create_blank_results, lambda: self._predict(inputs, request, place_filter)
        )

        def merge_similar() -> _Results:
            similar = self._find_similar(inputs, request, place_filter)
            return _Results(*(tf.where(asks_similar[:, None], *pair) for pair in zip(similar, predicted, strict=True)))

        return self._describe_results(tf.cond(tf.reduce_any(asks_similar), merge_similar, lambda: predicted), request)

    @property
    def _padding_score(self) -> float:
        return 0.0 if self.model.probabilities else PADDING_SCORE

    def _predict(self, inputs: Inputs, request: ParsedRequest, place_filter: PlaceFilter) -> _Results:
        scope = RequestScope(
            is_unvisited_allowed=place_filter.is_unvisited_allowed,
            radius_km=inputs["radius_km"],
            lookup_included=partial(_lookup_included, self.model.places, inputs["include"]),
            k=inputs["k"],
            new_only=inputs["new_only"],
            user_id=inputs["user_id"],
            visited_ids=request.visited_ids,
            has_filter=place_filter.has_filter,
        )
        candidates = self.model.score(request.history, scope)
        top = select_candidates(candidates, place_filter.is_allowed, inputs["k"], self._padding_score)
        is_result = top.keys > 0
        visit_counts = request.count_visits(top.keys)
        return _Results(
            keys=top.keys,
            scores=cap_total_probability(top.scores) if self.model.probabilities else top.scores,
            reasons=tf.where(is_result, self.model.explain_candidates(top, visit_counts), ""),
            is_new=is_result & (visit_counts == 0),
        )

    def _find_similar(self, inputs: Inputs, request: ParsedRequest, place_filter: PlaceFilter) -> _Results:
        places = self.model.places
        scores = score_similar_places(places, places.poi_ids.lookup_strings(inputs["similar_to"]))
        candidates = ScoredCandidates(tf.where(scores > 0, scores, tf.float32.min))
        top = select_candidates(candidates, place_filter.is_allowed, inputs["k"], self._padding_score)
        is_new = (top.keys > 0) & (request.count_visits(top.keys) == 0)
        return _Results(top.keys, top.scores, tf.fill(tf.shape(top.keys), ""), is_new)

    def _describe_results(self, results: _Results, request: ParsedRequest) -> dict[str, tf.Tensor]:
        places = self.model.places
        described = request.places
        index = places.to_indices(results.keys)

        def select_attribute(catalogue_values: tf.Tensor, request_values: tf.Tensor) -> tf.Tensor:
            return places.select_by_key(results.keys, catalogue_values, request_values)

        category_names = places["category_name"][places["category"][index]]
        return {
            "poi_ids": select_attribute(places["poi_id"][index], described.poi_id),
            "scores": results.scores,
            "names": select_attribute(places["name"][index], described.name),
            "poi_categories": select_attribute(category_names, described.category_name),
            "latitudes": select_attribute(places["latitude"][index], described.latitude),
            "longitudes": select_attribute(places["longitude"][index], described.longitude),
            "is_new": results.is_new,
            "reasons": results.reasons,
            "subkinds": places["subkind_name"][select_attribute(places["subkind"][index], described.subkind)],
            "prices": places["price"][index],
            "ratings": places["rating"][index],
            "opening_hours": places["opening_hours"][index],
            "visitors": places["visitors"][index],
            "shares_visitors_with": places["poi_id"][find_most_similar_visited(places, index, request)],
        }


def _lookup_included(places: CatalogueTables, include: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    return places.poi_ids.lookup_strings(include), has_entries(include)


def _trace_signature(signature: str, function: Callable[[Inputs], dict[str, tf.Tensor]]) -> Any:
    specs = {name: tf.TensorSpec([None] * rank, dtype, name) for name, (dtype, rank) in SIGNATURES[signature].items()}
    return trace_function(lambda **inputs: function(inputs)).get_concrete_function(**specs)


def _add_default_tensors(inputs: Inputs) -> dict[str, tf.Tensor]:
    """Do in the graph what `fill_default_inputs` does to arrays."""
    batch_size = tf.size(inputs["user_id"])
    completed = dict(inputs)
    for name, (dtype, rank) in EXPLORE_INPUTS.items():
        if name not in inputs:
            default = tf.constant(INPUT_DEFAULTS[name], dtype) if name in INPUT_DEFAULTS else tf.zeros([], dtype)
            completed[name] = tf.fill([batch_size, 0][:rank], default)
    return completed
