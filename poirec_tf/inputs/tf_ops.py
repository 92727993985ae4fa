"""Row-wise gathers, hash joins and padding for batched tensors."""

from typing import NamedTuple

import tensorflow as tf

# Larger than any index, so that `row * ROW_STRIDE + index` differs between rows.
ROW_STRIDE = 2**32


def to_float(values: tf.Tensor) -> tf.Tensor:
    """Cast `values` to float32."""
    return tf.cast(values, tf.float32)


def gather_columns(values: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    """Gather each row's own columns: `[B, N, ...]` values at `[B, M]` columns give `[B, M, ...]`."""
    return tf.gather(values, columns, axis=1, batch_dims=1)


def count_true(mask: tf.Tensor) -> tf.Tensor:
    """Count the true values in each row of a `[B, N]` mask, as `[B]` int32."""
    return tf.reduce_sum(tf.cast(mask, tf.int32), axis=1)


def has_entries(strings: tf.Tensor) -> tf.Tensor:
    """Return `[B]` whether each row of `[B, N]` strings holds more than padding."""
    return tf.reduce_any(strings != "", axis=1)


def compute_max_size(sizes: tf.Tensor) -> tf.Tensor:
    """Return the largest of some non-negative integers, or 0 for an empty tensor."""
    return tf.nn.relu(tf.reduce_max(sizes))


def compact_rows(values: tf.Tensor, is_kept: tf.Tensor) -> tf.Tensor:
    """Move each row's kept `[B, N]` values to its start, in order, and pad with zeros to the longest row."""
    flat_values = tf.gather_nd(values, tf.where(is_kept))
    return pad_rows(flat_values, tf.pad(tf.cumsum(count_true(is_kept)), [[1, 0]]))


def index_distinct_keys(keys: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Enumerate the distinct (row, key) pairs in order of first occurrence.

    Args:
      keys: `[B, N]` indices or 64-bit hashes.

    Returns:
      The `[D]` distinct pairs, each encoded as `row * ROW_STRIDE + key`, and `[B, N]` indices into them.
    """
    shape = tf.shape(keys, tf.int64)
    row_offsets = tf.range(shape[0]) * ROW_STRIDE
    pairs = tf.cast(keys, tf.int64) + tf.expand_dims(row_offsets, 1)
    distinct_pairs, pair_index = tf.unique(tf.reshape(pairs, [-1]))
    return distinct_pairs, tf.reshape(pair_index, shape)


def match_keys(keys: tf.Tensor, query_keys: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Give equal keys of one row the same index. In each row, the query keys get the lowest indices.

    Returns:
      The `[B, N]` indices of `keys`, the `[B, M]` indices of `query_keys`, and the number of indices.
    """
    distinct_pairs, pair_index = index_distinct_keys(tf.concat([query_keys, keys], axis=1))
    query_index, key_index = tf.split(pair_index, [tf.shape(query_keys)[1], -1], axis=1, num=2)
    return key_index, query_index, tf.size(distinct_pairs)


def sum_by_key(keys: tf.Tensor, values: tf.Tensor, query_keys: tf.Tensor) -> tf.Tensor:
    """Sum each row's values by key, and look the sums up. The cost is independent of the range of the keys.

    Args:
      keys: `[B, N]` indices or 64-bit hashes.
      values: `[B, N, ...]`.
      query_keys: `[B, M]`, of the dtype of `keys`.

    Returns:
      `[B, M, ...]`, with zeros for a query key that its row lacks.
    """
    key_index, query_index, index_count = match_keys(keys, query_keys)
    if values.shape.rank > 2:
        # Adding a vector is slow, so those that no query reads get a negative index, which skips them.
        key_index = tf.where(key_index <= tf.reduce_max(query_index, axis=1, keepdims=True), key_index, -1)
    sums = tf.math.unsorted_segment_sum(values, key_index, index_count)
    return tf.gather(sums, query_index)


class RowLookup(NamedTuple):
    """A mapping for each row. With few keys and many queries, it is several times faster than `sum_by_key`."""

    keys: tf.Tensor  # [B, N + 1] ascending, up to the dtype's maximum, so that a search always returns a valid column
    values: tf.Tensor  # [B, N + 1]

    @classmethod
    def from_pairs(cls, keys: tf.Tensor, values: tf.Tensor) -> "RowLookup":
        """Map `[B, N]` keys, in any order, to `[B, N]` integers. Of equal keys, the first counts."""
        padding = [[0, 0], [0, 1]]
        keys = tf.pad(keys, padding, constant_values=keys.dtype.max)
        negated_keys, columns = tf.math.top_k(-keys, tf.shape(keys)[1])
        return cls(-negated_keys, gather_columns(tf.pad(values, padding), columns))

    def lookup_values(self, query_keys: tf.Tensor) -> tf.Tensor:
        """Return the values of `[B, M]` keys, with 0 for a key that its row lacks."""
        columns = tf.raw_ops.LowerBound(sorted_inputs=self.keys, values=query_keys)
        return tf.where(gather_columns(self.keys, columns) == query_keys, gather_columns(self.values, columns), 0)


def pad_rows(values: tf.Tensor, row_splits: tf.Tensor) -> tf.Tensor:
    """Convert `[N]` values, with `[B + 1]` row boundaries, to `[B, longest row]` padded with zeros."""
    padded = tf.raw_ops.RaggedTensorToTensor(
        shape=tf.constant([-1, -1], row_splits.dtype),
        values=values,
        default_value=tf.zeros([], values.dtype),
        row_partition_tensors=[row_splits],
        row_partition_types=["ROW_SPLITS"],
    )
    padded.set_shape([None, None])
    return padded
