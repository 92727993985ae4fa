"""The option forms of the previews, derived from the query models of the list routes."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError
from starlette.datastructures import QueryParams

from poirec_tf.errors import PoirecError

ModelT = TypeVar("ModelT", bound=BaseModel)

# An option without an entry is labelled with its name.
_LABELS = {
    "at": "Local time",
    "bbox": "Bounding box",
    "by": "Travel by",
    "exclude": "Exclude place ids",
    "include": "Only place ids",
    "k": "Number of results",
    "near": "Position",
    "new_only": "Only places not yet visited",
    "radius_km": "Radius (km)",
    "text": "Search text",
}
# An option without an entry has the description of its API parameter.
_DESCRIPTIONS = {"near": "A visited place, or LAT,LON. The map can set it too."}
_PRIMARY_OPTIONS = ("at", "near")
_INPUT_TYPES = {"boolean": "checkbox", "integer": "number", "number": "number", "array": "list", "string": "text"}
_LOCAL_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d")


class FormField(NamedTuple):
    """One option's input.

    Attributes:
      input_type: An HTML input type, `select`, or `list` for an option with several values.
      choices: The values of a `select`, or the completions of another input, each with its label or "".
      is_primary: Whether the input is visible before "More options" is opened.
    """

    name: str
    label: str
    description: str
    input_type: str
    values: list[str]
    choices: Mapping[str, str]
    is_primary: bool


def read_options(parameters: QueryParams, ignored_names: Sequence[str] = ()) -> dict[str, list[str]]:
    """Return each parameter's values, without the empty ones that a form submits for its blank inputs."""
    options: dict[str, list[str]] = {}
    for name, value in parameters.multi_items():
        if value and name not in ignored_names:
            options.setdefault(name, []).append(value)
    return options


def validate_options(model: type[ModelT], options: Mapping[str, list[str]]) -> ModelT:
    """Validate the result of `read_options`, as `validate_form` does."""
    return validate_form(model, {name: values if len(values) > 1 else values[0] for name, values in options.items()})


def validate_form(model: type[ModelT], values: Mapping[str, Any]) -> ModelT:
    """Return `values` as `model`, or raise a PoirecError that names the invalid input by its label."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        failure = error.errors()[0]
        message = failure["msg"].removeprefix("Value error, ").replace("Input should", "must")
        if failure["type"] == "extra_forbidden":
            message = "is not a parameter of this page"
        subject = _get_label(str(failure["loc"][0])) if failure["loc"] else "The form"
        raise PoirecError(f"{subject}: {message}.") from None


def build_form_fields(
    model: type[BaseModel], options: Mapping[str, list[str]], completions: Mapping[str, Mapping[str, str]]
) -> list[FormField]:
    """Return an input for each field of `model`, filled in from `options`."""
    fields = []
    for name, schema in model.model_json_schema()["properties"].items():
        values = options.get(name, [])
        input_type = "select" if "enum" in schema else _INPUT_TYPES.get(schema.get("type"), "text")
        description = _DESCRIPTIONS.get(name) or schema.get("description", "").replace("`", "")
        if name == "at" and all(map(_LOCAL_TIME.fullmatch, values)):
            input_type = "datetime-local"
            description = "Blank means now."
        choices = dict.fromkeys(schema.get("enum", ()), "") or completions.get(name, {})
        is_primary = name in _PRIMARY_OPTIONS
        fields.append(FormField(name, _get_label(name), description, input_type, values, choices, is_primary))
    return fields


def _get_label(name: str) -> str:
    return _LABELS.get(name, name.replace("_", " ").capitalize())
