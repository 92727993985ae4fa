"""The inputs and outputs of the exported graph. This module doesn't import TensorFlow."""

import re
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from poirec_tf.data.arrays import Array
from poirec_tf.data.recent_activity import LIVE_HOURS
from poirec_tf.errors import PoirecError

# A signature's inputs or outputs, by name.
Tensors = dict[str, Array]


class InputSpec(NamedTuple):
    """An input's type. Its first axis is the batch."""

    dtype: str
    rank: int


BASIC_INPUTS = {
    "user_id": InputSpec("string", 1),
    "poi_ids": InputSpec("string", 2),
    "times": InputSpec("int64", 2),
    "utc_offsets": InputSpec("int32", 2),
    "now": InputSpec("int64", 1),
    "now_utc_offset": InputSpec("int32", 1),
}
SEARCH_INPUTS = BASIC_INPUTS | {
    "latitudes": InputSpec("float32", 2),
    "longitudes": InputSpec("float32", 2),
    "poi_categories": InputSpec("string", 2),
    "k": InputSpec("int32", 1),
    "latitude": InputSpec("float32", 1),
    "longitude": InputSpec("float32", 1),
    "radius_km": InputSpec("float32", 1),
    "new_only": InputSpec("bool", 1),
    "categories": InputSpec("string", 2),
    "include": InputSpec("string", 2),
    "exclude": InputSpec("string", 2),
}
LIVE_COUNT_INPUTS = tuple(f"live_people_{hours}h" for hours in LIVE_HOURS)
# These describe the first live places, so that one that the model doesn't know can be a pop-up.
LIVE_DESCRIPTIONS = {
    "live_latitudes": InputSpec("float32", 2),
    "live_longitudes": InputSpec("float32", 2),
    "live_categories": InputSpec("string", 2),
    "live_names": InputSpec("string", 2),
}
LIVE_INPUTS = {
    "live_poi_ids": InputSpec("string", 2),
    **dict.fromkeys(LIVE_COUNT_INPUTS, InputSpec("int32", 2)),
    **LIVE_DESCRIPTIONS,
}
EXPLORE_INPUTS = SEARCH_INPUTS | {
    **LIVE_INPUTS,
    "kinds": InputSpec("string", 2),
    "exclude_kinds": InputSpec("string", 2),
    "exclude_new_kinds": InputSpec("string", 2),
    "closed_kinds": InputSpec("string", 2),
    "category_words": InputSpec("string", 2),
    "exclude_category_words": InputSpec("string", 2),
    "max_price": InputSpec("float32", 1),
    "min_rating": InputSpec("float32", 1),
    "listed_only": InputSpec("bool", 1),
    "similar_to": InputSpec("string", 1),
}
SIGNATURES = {"serving_default": BASIC_INPUTS, "search": SEARCH_INPUTS, "explore": EXPLORE_INPUTS}
DEFAULT_K = 10
MAX_K = 10_000
# The defaults of omitted inputs, where they are not 0, "" or an empty list.
INPUT_DEFAULTS = {"k": DEFAULT_K, "max_price": -1.0}

# The dtype of each output. All have the shape [B, K].
OUTPUTS = {
    "poi_ids": "string",
    "scores": "float32",
    "names": "string",
    "poi_categories": "string",
    "latitudes": "float32",
    "longitudes": "float32",
    "is_new": "bool",
    "reasons": "string",
}
EXPLORE_OUTPUTS = OUTPUTS | {
    "subkinds": "string",
    "prices": "float32",
    "ratings": "float32",
    "opening_hours": "string",
    "visitors": "float32",
    "shares_visitors_with": "string",
}


class MissingSignatureError(PoirecError):
    """The export is older than the signature."""

    def __init__(self, signature: str) -> None:
        super().__init__(f"This export has no `{signature}` signature: it is from an older release. Train it again.")


class SignatureRunner(Protocol):
    """Runs the signatures: a model in training, an export or a server."""

    @property
    def places(self) -> int:
        """About how many places a query scores, which sets the size of its batches."""

    def run(self, signature: str, inputs: Tensors) -> Tensors:
        """Run `signature` on a batch. Omitted inputs, other than `user_id`, get their defaults."""


def get_output_dtypes(signature: str) -> dict[str, str]:
    """Return the dtype of each output of `signature`."""
    return EXPLORE_OUTPUTS if signature == "explore" else OUTPUTS


def fill_default_inputs(inputs: Tensors, signature: str = "explore") -> Tensors:
    """Return exactly the inputs of `signature`. An omitted one gets a value that sets no filter."""
    defaults = _build_defaults(signature, len(inputs["user_id"]))
    return {name: inputs.get(name, default) for name, default in defaults.items()}


@lru_cache(maxsize=256)
def _build_defaults(signature: str, batch_size: int) -> Tensors:
    """The arrays are shared between calls, and so are read-only."""
    defaults = {}
    for name, (dtype, rank) in SIGNATURES[signature].items():
        value = INPUT_DEFAULTS.get(name, "" if dtype == "string" else 0)
        defaults[name] = np.full((batch_size, 0)[:rank], value, to_numpy_dtype(dtype))
        defaults[name].flags.writeable = False
    return defaults


def run_narrowest(runner: SignatureRunner, inputs: Tensors) -> Tensors:
    """Run `search` if it takes all of `inputs`, and otherwise `explore`.

    An export that lacks `explore` answers without live activity.
    """
    explore_names = inputs.keys() - SEARCH_INPUTS.keys()
    if explore_names:
        try:
            return runner.run("explore", fill_default_inputs(inputs))
        except MissingSignatureError:
            if explore_names - LIVE_INPUTS.keys():
                raise
    return runner.run("search", fill_default_inputs(inputs, "search"))


def extract_error_message(message: str) -> str:
    """Return the message of the graph's failed assertion, without the trace that TensorFlow wraps it in."""
    match = re.search(r"assertion failed: \[(.*)\]", message)
    return match[1] if match else message


def to_numpy_dtype(name: str) -> Any:
    """Convert the name of a signature's dtype."""
    return object if name == "string" else np.dtype(name)


def decode_strings(strings: Array) -> Array:
    """Convert an array of bytes or str to one of str, with the same shape."""
    decoded = [text.decode("utf-8", "replace") if type(text) is bytes else text for text in strings.ravel().tolist()]
    return np.array(decoded, object).reshape(strings.shape)
