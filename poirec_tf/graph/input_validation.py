"""Validation of the ranks, shapes and value ranges of the signature inputs. TF Serving checks only their dtypes."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from poirec_tf.data.arrays import LATEST_TIME, MAX_OFFSET_MINUTES
from poirec_tf.graph.signatures import EXPLORE_INPUTS, LIVE_COUNT_INPUTS, LIVE_DESCRIPTIONS, MAX_K
from poirec_tf.inputs.tf_ops import to_float

Inputs = Mapping[str, tf.Tensor]


class _Range(NamedTuple):
    low: float
    high: float
    message: str


_SECONDS = _Range(0, LATEST_TIME, "must be Unix seconds from 1970 to 2200, not milliseconds")
_MINUTES = _Range(
    -MAX_OFFSET_MINUTES,
    MAX_OFFSET_MINUTES,
    f"must be minutes east of UTC, from -{MAX_OFFSET_MINUTES} to {MAX_OFFSET_MINUTES}",
)
_LATITUDE = _Range(-90, 90, "must be from -90 to 90")
_LONGITUDE = _Range(-180, 180, "must be from -180 to 180")
# The inputs of one group have the same shape, so one op checks them all.
_RANGE_GROUPS = (
    {"times": _SECONDS, "utc_offsets": _MINUTES},
    {"latitudes": _LATITUDE, "longitudes": _LONGITUDE},
    {"live_latitudes": _LATITUDE, "live_longitudes": _LONGITUDE},
    dict.fromkeys(LIVE_COUNT_INPUTS, _Range(0, tf.float32.max, "must not be negative")),
    {
        "now": _SECONDS,
        "now_utc_offset": _MINUTES,
        "latitude": _LATITUDE,
        "longitude": _LONGITUDE,
        "radius_km": _Range(0, tf.float32.max, "must be a number that is not negative"),
        "k": _Range(0, MAX_K, f"must be from 0 to {MAX_K}"),
    },
)


class _SizeRule(NamedTuple):
    """The size of `name` along `axis` must equal that of `reference`, unless a flag relaxes it."""

    name: str
    reference: str
    axis: int = 1
    may_be_empty: bool = False
    may_be_shorter: bool = False

    @property
    def message(self) -> str:
        if self.axis == 0:
            return f"`{self.name}` must have as many queries as `{self.reference}`"
        if self.may_be_shorter:
            return f"`{self.name}` must be no longer than `{self.reference}`"
        return f"`{self.name}` must be as long as `{self.reference}`" + (", or empty" if self.may_be_empty else "")


_SIZE_RULES = (
    *(_SizeRule(name, "poi_ids", axis=0) for name in EXPLORE_INPUTS),
    *(_SizeRule(name, "poi_ids") for name in ("times", "utc_offsets")),
    *(_SizeRule(name, "poi_ids", may_be_empty=True) for name in ("latitudes", "poi_categories")),
    _SizeRule("longitudes", "latitudes"),
    *(_SizeRule(name, "live_poi_ids") for name in LIVE_COUNT_INPUTS),
    *(_SizeRule(name, "live_latitudes") for name in LIVE_DESCRIPTIONS),
    _SizeRule("live_latitudes", "live_poi_ids", may_be_shorter=True),
)
_RANK_DESCRIPTIONS = {1: "one value for each query", 2: "one list for each query"}


def validate_inputs(inputs: Inputs) -> dict[str, tf.Tensor]:
    """Return the inputs of `explore`, as tensors that can be read only after their checks have passed."""
    inputs = _add_dependency(inputs, _assert_shapes(inputs))
    return _add_dependency(inputs, _assert_ranges(inputs))


def assert_conditions(conditions: tf.Tensor | list[tf.Tensor], messages: list[str]) -> tf.Operation:
    """Return an op that fails with the message of the first false condition."""
    conditions = tf.convert_to_tensor(conditions)
    message = tf.gather(messages, tf.argmin(conditions))
    return tf.raw_ops.Assert(condition=tf.reduce_all(conditions), data=[message])


def _add_dependency(inputs: Inputs, assertion: tf.Operation) -> dict[str, tf.Tensor]:
    with tf.control_dependencies([assertion]):
        return dict(zip(inputs, tf.identity_n(list(inputs.values())), strict=True))


def _assert_shapes(inputs: Inputs) -> tf.Operation:
    # A request need not have the declared ranks, but TensorFlow would fold a check of `tf.rank` to true. So the shapes
    # are concatenated, each followed by a negative sentinel, and the sentinels must be at their expected positions.
    sentinels = -1 - np.arange(len(EXPLORE_INPUTS), dtype=np.int32)
    ranks = np.array([rank for _, rank in EXPLORE_INPUTS.values()])
    sentinel_positions = np.cumsum(ranks + 1) - 1
    shape_by_name = _get_shapes(inputs)
    parts = []
    for name, sentinel in zip(EXPLORE_INPUTS, sentinels, strict=True):
        parts += [shape_by_name[name], np.array([sentinel])]
    shapes = tf.concat([*parts, np.zeros(sentinel_positions[-1], np.int32)], axis=0)
    has_rank = tf.gather(shapes, sentinel_positions) == sentinels

    shape_starts = dict(zip(EXPLORE_INPUTS, sentinel_positions - ranks, strict=True))
    sizes = tf.gather(shapes, [shape_starts[rule.name] + rule.axis for rule in _SIZE_RULES])
    reference_sizes = tf.gather(shapes, [shape_starts[rule.reference] + rule.axis for rule in _SIZE_RULES])
    has_size = sizes == reference_sizes
    has_size |= (sizes == 0) & [rule.may_be_empty for rule in _SIZE_RULES]
    has_size |= (sizes < reference_sizes) & [rule.may_be_shorter for rule in _SIZE_RULES]

    messages = [f"`{name}` must be {_RANK_DESCRIPTIONS[rank]}" for name, (_, rank) in EXPLORE_INPUTS.items()]
    messages += [rule.message for rule in _SIZE_RULES]
    return assert_conditions(tf.concat([has_rank, has_size], axis=0), messages)


def _get_shapes(inputs: Inputs) -> dict[str, tf.Tensor]:
    """Return each input's shape, with one op for each dtype."""
    shapes: dict[str, tf.Tensor] = {}
    for dtype in dict.fromkeys(spec.dtype for spec in EXPLORE_INPUTS.values()):
        names = [name for name, spec in EXPLORE_INPUTS.items() if spec.dtype == dtype]
        shapes.update(zip(names, tf.shape_n([inputs[name] for name in names]), strict=True))
    return shapes


def _assert_ranges(inputs: Inputs) -> tf.Operation:
    stacks = [tf.stack([to_float(inputs[name]) for name in group]) for group in _RANGE_GROUPS]
    # Both reductions propagate NaN, which fails both comparisons.
    minima, maxima = (
        tf.concat([reduce(stack, axis=range(1, stack.shape.rank)) for stack in stacks], axis=0)
        for reduce in (tf.reduce_min, tf.reduce_max)
    )
    ranges = {name: limits for group in _RANGE_GROUPS for name, limits in group.items()}
    is_in_range = minima >= [float(limits.low) for limits in ranges.values()]
    is_in_range &= maxima <= [float(limits.high) for limits in ranges.values()]
    return assert_conditions(is_in_range, [f"`{name}` {limits.message}" for name, limits in ranges.items()])
