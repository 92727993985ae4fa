"""Geometry in the graph. A position is a 3D point in km from the Earth's centre, and the centre means "unknown"."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from poirec_tf.data.geo import EARTH_KM


def compute_squared_km(points: tf.Tensor, other_points: tf.Tensor) -> tf.Tensor:
    """Return the squared chord length between `[..., 3]` points."""
    return tf.reduce_sum(tf.math.squared_difference(points, other_points), axis=-1)


def compute_pairwise_squared_km(points: tf.Tensor, other_points: tf.Tensor) -> tf.Tensor:
    """Return the `[B, M, N]` squared chord lengths between `[B, M, 3]` and `[B, N, 3]` points."""
    # |a - b|² = -2 a·b + |b|² + |a|² as one product. It needs float64, since |a| is the Earth's radius.
    a = tf.cast(points, tf.float64)
    b = tf.cast(other_points, tf.float64)
    a_norms = tf.reduce_sum(tf.square(a), axis=2, keepdims=True)
    b_norms = tf.reduce_sum(tf.square(b), axis=2, keepdims=True)
    a_terms = tf.concat([-2 * a, tf.ones_like(a_norms), a_norms], axis=2)
    b_terms = tf.concat([b, b_norms, tf.ones_like(b_norms)], axis=2)
    return tf.nn.relu(tf.cast(tf.matmul(a_terms, b_terms, transpose_b=True), tf.float32))


def compute_squared_chords(points: tf.Tensor, axes: Sequence[tf.Tensor]) -> tf.Tensor:
    """Return the `[B, N]` squared chord lengths from `[B, 3]` points to N points, given as three `[N]` axes.

    For a large N this is several times faster than `compute_squared_km`.
    """
    coordinates = tf.split(points, 3, axis=1)
    x, y, z = (tf.math.squared_difference(value, axis) for value, axis in zip(coordinates, axes, strict=True))
    return x + y + z


def convert_chord_to_km(chord: tf.Tensor) -> tf.Tensor:
    """Convert chord lengths to great-circle distances."""
    return 2 * EARTH_KM * tf.asin(tf.minimum(chord / (2 * EARTH_KM), 1.0))


def convert_km_to_chord(km: tf.Tensor) -> tf.Tensor:
    """Convert great-circle distances to chord lengths. Any beyond the antipode gives the Earth's diameter."""
    return 2 * EARTH_KM * tf.sin(tf.minimum(km / (2 * EARTH_KM), np.pi / 2))


def compute_distance_km(points: tf.Tensor, other_points: tf.Tensor) -> tf.Tensor:
    """Return the great-circle distance between `[..., 3]` points."""
    return convert_chord_to_km(tf.sqrt(compute_squared_km(points, other_points)))


def to_points(latitude: tf.Tensor, longitude: tf.Tensor) -> tf.Tensor:
    """Convert degrees to `[..., 3]` points. (0, 0) means "not given", and becomes the Earth's centre."""
    degrees = tf.stack([latitude, longitude])
    # In float32 the last bit of a sine is half a metre, and depends on the value's position in the batch.
    radians = tf.cast(degrees, tf.float64) * (np.pi / 180)
    sin_latitude, sin_longitude = tf.unstack(tf.sin(radians), 2)
    cos_latitude, cos_longitude = tf.unstack(tf.cos(radians), 2)
    radius = EARTH_KM * tf.cast(tf.reduce_any(degrees != 0, axis=0), tf.float64)
    parallel_radius = radius * cos_latitude
    coordinates = [parallel_radius * cos_longitude, parallel_radius * sin_longitude, radius * sin_latitude]
    return tf.cast(tf.stack(coordinates, axis=-1), tf.float32)


def is_located(points: tf.Tensor) -> tf.Tensor:
    """Return whether each of the `[..., 3]` points is known."""
    return tf.reduce_any(points != 0, axis=-1)
