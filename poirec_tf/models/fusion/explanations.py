"""A short reason for each result, in which every claim is a counted fact."""

from typing import NamedTuple

import tensorflow as tf

from poirec_tf.data.recent_activity import BUSY_HOURS, BUSY_MIN_USERS
from poirec_tf.data.visit_hours import is_usual_hour
from poirec_tf.inputs.geo_ops import convert_chord_to_km
from poirec_tf.inputs.tf_ops import to_float
from poirec_tf.models.fusion.features.candidate_batch import CandidateBatch
from poirec_tf.models.fusion.features.history_kernels import select_kernels
from poirec_tf.models.fusion.features.links import LINK_CHANNELS

MIN_FREQUENT_TRANSITIONS = 3
# One user's transitions link two places with a strength of at most 1.4, so this takes two users.
MIN_PAIRED_STRENGTH = 2.0
_LINK_FACTS = ("shared/equally", "paired/is_last", f"live/{BUSY_HOURS}h")


class CandidateFacts(NamedTuple):
    """The evidence for the reasons of `[B, N]` candidates."""

    squared_km: tf.Tensor  # from the user; negative if unknown
    link_strengths: tf.Tensor  # [B, N, _LINK_FACTS]
    visit_counts: tf.Tensor  # [B, N, 3] all visits, those after the last place, and those near the request's hour


def collect_facts(batch: CandidateBatch) -> CandidateFacts:
    """Collect the evidence for every candidate of the batch."""
    context = batch.context
    visit_counts = select_kernels(batch.revisits.statistics.kernel_sums, "visits", "after_place", "around_hour")
    has_now = tf.expand_dims(to_float(context.now > 0), 2)
    visit_counts *= tf.maximum(has_now, [1.0, 1.0, 0.0])
    first_visit_count = tf.shape(batch.first_visits.key)[1]
    link_strengths = tf.gather(batch.link_strengths, [LINK_CHANNELS.index(name) for name in _LINK_FACTS])
    return CandidateFacts(
        squared_km=tf.where(batch.has_distance[0], batch.squared_km[0], -1.0),
        link_strengths=tf.transpose(link_strengths, [1, 2, 0]),
        visit_counts=tf.pad(visit_counts, [[0, 0], [0, first_visit_count], [0, 0]]),
    )


def format_reasons(facts: CandidateFacts, visit_counts: tf.Tensor, visitors: tf.Tensor) -> tf.Tensor:
    """Format `[B, K]` reasons, given each place's visits in the user's whole history, and its distinct visitors."""
    shared_visitors, paired_strength, live_users = tf.unstack(facts.link_strengths, 3, axis=2)
    is_busy = live_users >= BUSY_MIN_USERS
    popularity = _select_phrase(
        (paired_strength >= MIN_PAIRED_STRENGTH, ", people pair it with your last place"),
        (shared_visitors > 0, ", shares visitors with your places"),
        (visitors >= 2, tf.strings.join([", ", tf.strings.as_string(tf.cast(visitors, tf.int32)), " visitors"])),
    )
    first_visit = tf.strings.join(["new", _format_distance(facts.squared_km), popularity])
    reason = tf.where(visit_counts > 0, _format_revisit(facts, visit_counts), first_visit)
    return tf.strings.join([reason, _select_phrase((is_busy, ", busy now"))])


def _format_revisit(facts: CandidateFacts, visit_counts: tf.Tensor) -> tf.Tensor:
    recent_visits, visits_after_last_place, visits_near_hour = tf.unstack(facts.visit_counts, 3, axis=2)
    frequency = tf.where(visit_counts == 1, "once", tf.strings.join([tf.strings.as_string(visit_counts), " times"]))
    pattern = _select_phrase(
        (is_usual_hour(visits_near_hour, recent_visits), ", usually around this hour"),
        (visits_after_last_place >= MIN_FREQUENT_TRANSITIONS, ", often after your last place"),
    )
    return tf.strings.join(["visited ", frequency, pattern])


def _format_distance(squared_km: tf.Tensor) -> tf.Tensor:
    km = convert_chord_to_km(tf.sqrt(tf.nn.relu(squared_km)))
    rounded_metres = tf.maximum(tf.cast(km * 100 + 0.5, tf.int32), 1) * 10
    return _select_phrase(
        (km >= 0.995, tf.strings.join([", ", tf.strings.as_string(km, precision=1), " km away"])),
        (squared_km >= 0, tf.strings.join([", ", tf.strings.as_string(rounded_metres), " m away"])),
    )


def _select_phrase(*choices: tuple[tf.Tensor, tf.Tensor | str]) -> tf.Tensor:
    """Return the phrase of the first true condition, or ""."""
    selected: tf.Tensor | str = ""
    for condition, phrase in reversed(choices):
        selected = tf.where(condition, phrase, selected)
    return selected
