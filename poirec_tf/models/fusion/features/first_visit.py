"""`[F, B, C]` features of a first visit to a public place."""

import tensorflow as tf

from poirec_tf.inputs.geo_ops import compute_pairwise_squared_km
from poirec_tf.inputs.tf_ops import to_float
from poirec_tf.models.fusion.features.candidate_batch import CandidateBatch
from poirec_tf.models.fusion.features.history_kernels import select_kernels
from poirec_tf.models.fusion.features.links import ANCHOR_WEIGHTS, SHARED_CHANNELS
from poirec_tf.models.fusion.features.registry import Column, FeatureSet, declare_columns, join_keys
from poirec_tf.models.fusion.features.transforms import (
    MAX_LOG_KM,
    to_feature_constant,
    to_feature_major,
    to_log_count,
    to_log_km,
)
from poirec_tf.models.fusion.neighborhoods import NEIGHBORHOOD_KEYS

DENSITY_RADII_KM = {"anchors_in_block": 0.1, "anchors_in_district": 1.0}
# The first `ANCHOR_WEIGHTS`, and the first `TASTE_KEYS`. In both, the one after these depends on the request's time.
_DENSITY_WEIGHTS = ANCHOR_WEIGHTS[:3]
_TASTE_LABELS = ("places", "visits", "week")
# Cosine similarities are small compared with counts.
_SHARED_SCALES = to_feature_constant([5.0, 20.0])

FIRST_VISIT_FEATURES = FeatureSet[CandidateBatch]()


def _declare_density_columns(name: str) -> list[Column]:
    timed = declare_columns("distance", f"{name}_at_hour", needs_now=True)
    return declare_columns("distance", *join_keys(name, _DENSITY_WEIGHTS)) + timed


def _declare_taste_columns(label: str) -> list[Column]:
    timed = declare_columns("category", f"{label}_at_hour", needs_now=True)
    return declare_columns("category", *join_keys(f"{label}_taste", _TASTE_LABELS)) + timed


@FIRST_VISIT_FEATURES.register_block(
    declare_columns("distance", "km_from_nearest_anchor"), *map(_declare_density_columns, DENSITY_RADII_KM)
)
def _compute_anchor_features(batch: CandidateBatch) -> tf.Tensor:
    """A density is the log of the weighted share of the user's anchors that are near the candidate."""
    # An anchor without a position is at the Earth's centre, which is far from every candidate.
    squared_km = compute_pairwise_squared_km(batch.context.anchors.point, batch.first_visits.point)
    nearest = tf.minimum(to_log_km(tf.reduce_min(squared_km, axis=1, keepdims=True)), MAX_LOG_KM)
    weights = batch.context.anchors.weights[:, :, : len(_DENSITY_WEIGHTS) + 1]
    weights /= tf.reduce_sum(weights, axis=1, keepdims=True) + 0.1
    shares = [tf.matmul(weights, km**2 / (squared_km + km**2), transpose_a=True) for km in DENSITY_RADII_KM.values()]
    densities = tf.math.log(tf.concat(shares, axis=1) + 1e-4)
    return tf.transpose(tf.concat([nearest, densities], axis=1), [1, 0, 2])


@FIRST_VISIT_FEATURES.register_block(
    _declare_taste_columns("category"),
    _declare_taste_columns("subkind"),
    declare_columns("links", *join_keys("shared_visitors", SHARED_CHANNELS)),
    declare_columns("category", "category_share"),
)
def _compute_taste(batch: CandidateBatch) -> tf.Tensor:
    column_count = len(_TASTE_LABELS) + 1
    _, category_taste = batch.split_candidates(batch.category_taste[:column_count])
    _, shared_visitors = batch.split_candidates(batch.link_strengths[: len(SHARED_CHANNELS)])
    counts = tf.concat([category_taste, batch.subkind_taste[:column_count], shared_visitors * _SHARED_SCALES], axis=0)
    place_count = select_kernels(batch.context.totals.first_visits, "visits")
    return tf.concat([to_log_count(counts), tf.sqrt(category_taste[:1] / (place_count + 1))], axis=0)


@FIRST_VISIT_FEATURES.register_block(
    declare_columns("category", "is_last_subkind"), declare_columns("live", "is_pop_up")
)
def _compute_flags(batch: CandidateBatch) -> tf.Tensor:
    context = batch.context
    has_last_subkind = batch.first_visits.subkind == context.history.visited.subkind[:, :1]
    return to_float(tf.stack([has_last_subkind, batch.first_visits.key != batch.first_visit_index]))


@FIRST_VISIT_FEATURES.register_block(declare_columns("distance", "km_after_long_gap", needs_now=True))
def _compute_distance_after_gap(batch: CandidateBatch) -> tf.Tensor:
    context = batch.context
    _, squared_km = batch.split_candidates(batch.squared_km[:1])
    return to_log_km(squared_km) * (context.is_located * tf.tanh(context.log_gap - 1))


@FIRST_VISIT_FEATURES.register_block(
    declare_columns("popularity", *join_keys("neighborhood", NEIGHBORHOOD_KEYS), is_new=True)
)
def _gather_neighborhood(batch: CandidateBatch) -> tf.Tensor:
    return to_feature_major(batch.context.profiles["neighborhood"][batch.first_visit_index])
