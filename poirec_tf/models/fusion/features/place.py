"""`[F, B, N]` features that a revisit and a first visit both have."""

import numpy as np
import tensorflow as tf

from poirec_tf.data.arrays import HOUR
from poirec_tf.inputs.tf_ops import to_float
from poirec_tf.models.fusion.features.candidate_batch import CandidateBatch
from poirec_tf.models.fusion.features.links import LINK_CHANNELS, PAIRED_CHANNELS
from poirec_tf.models.fusion.features.registry import FeatureSet, declare_columns, join_keys
from poirec_tf.models.fusion.features.transforms import (
    LIVE_WINDOWS,
    MAX_LOG_KM,
    STATED_SCALES_KM,
    compute_stated_proximity,
    to_feature_constant,
    to_feature_major,
    to_log_count,
    to_log_km,
)
from poirec_tf.models.fusion.place_profiles import PROFILE_KEYS, TIME_SLOT_KEYS, TREND_KEYS

# For the distances from the user's position, the last check-in and the one before it: the cap on each, and the value
# that stands for an unknown one.
_MAX_LOG_KM = to_feature_constant([np.inf, MAX_LOG_KM, MAX_LOG_KM])
_UNKNOWN_REVISIT_LOG_KM = 1.0
_UNKNOWN_FIRST_VISIT_LOG_KM = to_feature_constant([0.0, 0.0, MAX_LOG_KM])

PLACE_FEATURES = FeatureSet[CandidateBatch]()


@PLACE_FEATURES.register_block(
    declare_columns("distance", "km", "km_from_last", "km_from_before_last", "beyond_a_walk", "km_from_stated"),
    declare_columns("distance", *join_keys("near_stated", STATED_SCALES_KM)),
    declare_columns("distance", "too_far_for_gap", needs_now=True),
)
def _compute_distances(batch: CandidateBatch) -> tf.Tensor:
    context = batch.context
    is_revisit = tf.range(tf.shape(batch.index)[1]) < batch.revisit_count
    fallback = tf.where(is_revisit, _UNKNOWN_REVISIT_LOG_KM, _UNKNOWN_FIRST_VISIT_LOG_KM)
    distances = tf.where(batch.has_distance, tf.minimum(to_log_km(batch.squared_km), _MAX_LOG_KM), fallback)
    log_km = distances[:1]
    # A soft step at about 400 m.
    is_beyond_walk = tf.tanh(log_km + 1)
    from_stated = tf.concat([log_km, compute_stated_proximity(batch.squared_km[0])], axis=0) * context.is_stated
    is_too_far = tf.tanh((log_km - (context.log_gap + 2)) * 0.5)
    return tf.concat([distances, is_beyond_walk, from_stated, is_too_far], axis=0)


@PLACE_FEATURES.register_block(declare_columns("category", "is_last_category"))
def _match_last_category(batch: CandidateBatch) -> tf.Tensor:
    return tf.expand_dims(to_float(batch.places.category == batch.context.history.visited.category[:, :1]), 0)


@PLACE_FEATURES.register_block(
    declare_columns("popularity", *join_keys("profile", PROFILE_KEYS), *join_keys("trend", TREND_KEYS))
)
def _gather_popularity(batch: CandidateBatch) -> tf.Tensor:
    profiles = batch.context.profiles
    trend = profiles.gather_trend(batch.index, batch.context.last_time)
    return to_feature_major(tf.concat([profiles["profile"][batch.index], trend], axis=2))


@PLACE_FEATURES.register_block(
    *(
        declare_columns("hours", f"busy_after_last/{slot}")
        + declare_columns("hours", f"busy_now/{slot}", needs_now=True)
        for slot in TIME_SLOT_KEYS
    )
)
def _gather_time_profiles(batch: CandidateBatch) -> tf.Tensor:
    context = batch.context
    local_times = tf.stack([context.last_local + HOUR, context.now_local])
    log_ratios = context.profiles.gather_time_ratios(batch.index, batch.places.category, local_times)
    is_known = tf.stack([context.has_history, tf.ones_like(context.has_history)] * len(TIME_SLOT_KEYS))
    return log_ratios * is_known


@PLACE_FEATURES.register_block(
    declare_columns("links", *join_keys("paired", PAIRED_CHANNELS)),
    declare_columns("live", *join_keys("live_people", LIVE_WINDOWS), *join_keys("live_surprise", LIVE_WINDOWS)),
)
def _compute_link_strengths(batch: CandidateBatch) -> tf.Tensor:
    """The surprise is the log ratio of a place's live count to its long-run share of everyone's check-ins."""
    context = batch.context
    paired_and_live = batch.link_strengths[LINK_CHANNELS.index(f"paired/{PAIRED_CHANNELS[0]}") :]
    user_counts = batch.link_strengths[-len(LIVE_WINDOWS) :]
    expected_counts = (
        tf.expand_dims(tf.transpose(context.live_totals), 2) * context.profiles["visit_share"][batch.index]
    )
    return tf.concat([to_log_count(paired_and_live), tf.math.log((user_counts + 0.3) / (expected_counts + 0.3))], 0)
