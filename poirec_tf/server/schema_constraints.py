"""JSON Schema keywords that describe, in the OpenAPI document, the rules that `schemas` enforces with validators."""

from typing import Any

from poirec_tf.data.io.cells import MISSING_MARKERS
from poirec_tf.data.taxonomy import load_subkinds

JsonSchema = dict[str, Any]

MAX_TEXT_LENGTH = 500
MAX_LIST_LENGTH = 1_000

TEXT_SCHEMA: JsonSchema = {"pattern": r"^[^\x00]*$"}
NEW_ID_SCHEMA: JsonSchema = {"pattern": "^[^\\x00-\\x1f\\x7f-\\x9f\u2028\u2029]+$", "maxLength": MAX_TEXT_LENGTH}
# The JSON parser reads any other integer as a float.
_EXACT_INTEGER_SCHEMA = {"type": "integer", "minimum": -(2**63), "exclusiveMaximum": 2**64}
POSTED_ID_SCHEMA: JsonSchema = {
    "anyOf": [{"type": "string", **NEW_ID_SCHEMA}, _EXACT_INTEGER_SCHEMA],
    "not": {"anyOf": [{"enum": list(MISSING_MARKERS)}, {"type": "string", "pattern": r"^\s*$"}]},
}

_LATITUDE = r"-?(90(\.0+)?|[1-8]?[0-9](\.[0-9]+)?)"
_LONGITUDE = r"-?(180(\.0+)?|(1[0-7][0-9]|[1-9]?[0-9])(\.[0-9]+)?)"
_COORDINATE_PATTERNS = {
    "near": f"^{_LATITUDE},{_LONGITUDE}$",
    "bbox": f"^{_LONGITUDE},{_LATITUDE},{_LONGITUDE},{_LATITUDE}$",
}


def _require_type(name: str, json_type: str) -> JsonSchema:
    return {"required": [name], "properties": {name: {"type": json_type}}}


def _require_both_or_neither(first: JsonSchema, second: JsonSchema) -> JsonSchema:
    return {"if": first, "then": second, "else": {"not": second}}


POSITION_RULE = _require_both_or_neither(_require_type("latitude", "number"), _require_type("longitude", "number"))
RATING_RULE = _require_both_or_neither(
    {"properties": {"event": {"const": "rating"}}}, _require_type("rating", "number")
)
WHOLE_POSITION_RULE: JsonSchema = {"dependentRequired": {"latitude": ["longitude"], "longitude": ["latitude"]}}


def add_kind_constraint(schema: JsonSchema) -> None:
    """Limit the schema of an optional string to the kinds and subkinds."""
    schema["anyOf"][0]["enum"] = list(load_subkinds())


def add_query_constraints(model_schema: JsonSchema) -> None:
    """Add the limits and formats of query parameters to the schema of their model."""
    for name, property_schema in model_schema["properties"].items():
        if "anyOf" in property_schema:  # A query string has no null.
            property_schema.update(property_schema.pop("anyOf")[0])
            property_schema.pop("default", None)
        schema = property_schema
        if schema["type"] == "array":
            schema["maxItems"] = MAX_LIST_LENGTH
            schema = schema["items"]
        if name == "kinds":
            schema["enum"] = list(load_subkinds())
        elif schema["type"] == "string" and "enum" not in schema:
            schema["pattern"] = _COORDINATE_PATTERNS.get(name, TEXT_SCHEMA["pattern"])
            schema.setdefault("maxLength", MAX_TEXT_LENGTH)
