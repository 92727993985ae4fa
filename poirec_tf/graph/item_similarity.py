"""Similarity between places, which is the same for every model."""

import tensorflow as tf

from poirec_tf.graph.request_parsing import ParsedRequest
from poirec_tf.inputs.catalogue_tables import CatalogueTables

# Score multipliers for a place of the same kind whose subkind, or whose category, differs.
OTHER_SUBKIND_FACTOR = 0.5
OTHER_CATEGORY_FACTOR = 0.6
# Proximity is 1 / sqrt(1 + km), and popularity is (visitors + 0.5) ** POPULARITY_EXPONENT.
POPULARITY_EXPONENT = 0.6
SHARED_VISITORS_WEIGHT = 10.0


def score_similar_places(places: CatalogueTables, source: tf.Tensor) -> tf.Tensor:
    """Return `[B, places]` similarities to the `[B]` source indices. The source itself and other kinds score 0."""

    def match_source(labels: tf.Tensor) -> tf.Tensor:
        return labels == tf.gather(labels, source)[:, None]

    label_factor = tf.where(match_source(places["subkind"].all), 1.0, OTHER_SUBKIND_FACTOR)
    label_factor *= tf.where(match_source(places["category"].all), 1.0, OTHER_CATEGORY_FACTOR)
    proximity = tf.math.rsqrt(1 + places.compute_distances_km(places["point"][source]))
    # The exponential and the logarithm are vectorized, and so several times faster than a power.
    popularity = tf.exp(POPULARITY_EXPONENT * tf.math.log(places["visitors"].all + 0.5))

    neighbors = places["similar_place"][source]
    row = tf.broadcast_to(tf.range(tf.size(source))[:, None], tf.shape(neighbors))
    strengths = places["similar_strength"][source]
    shared_visitors = tf.scatter_nd(tf.stack([row, neighbors], axis=2), strengths, tf.shape(proximity))
    scores = label_factor * proximity * popularity * (1 + SHARED_VISITORS_WEIGHT * shared_visitors)
    is_other_place = (tf.range(places.size) != source[:, None]) & (source > 0)[:, None]
    return tf.where(match_source(places["kind"].all) & is_other_place, scores, 0.0)


def find_most_similar_visited(places: CatalogueTables, index: tf.Tensor, request: ParsedRequest) -> tf.Tensor:
    """For `[B, K]` catalogue indices, return the visited place of the same kind that shares most visitors, or 0."""
    neighbors = places["similar_place"][index]
    batch_size, width, neighbor_count = tf.unstack(tf.shape(neighbors), 3)
    visit_counts = request.count_visits(tf.reshape(neighbors, [batch_size, width * neighbor_count]))
    strengths = tf.where(tf.reshape(visit_counts > 0, tf.shape(neighbors)), places["similar_strength"][index], 0.0)
    is_strongest = (strengths > 0) & (strengths == tf.reduce_max(strengths, axis=2, keepdims=True))
    return tf.reduce_max(tf.where(is_strongest, neighbors, 0), axis=2)
