"""The row-wise operations against plain Python."""

import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from poirec_tf.inputs.tf_ops import RowLookup, compact_rows

KEYS = st.sampled_from([0, 1, 2, 3, 2**40, 2**63 - 2])


def draw_grid(data, row_count, dtype, elements):
    return data.draw(arrays(dtype, (row_count, data.draw(st.integers(0, 24))), elements=elements))


@given(data=st.data(), row_count=st.integers(0, 3))
def test_row_lookup_returns_the_first_value_of_each_key(data, row_count):
    keys = draw_grid(data, row_count, np.int64, KEYS)
    query_keys = draw_grid(data, row_count, np.int64, KEYS)
    values = np.arange(1, keys.size + 1, dtype=np.int32).reshape(keys.shape)
    mappings = [dict(zip(*row, strict=True)) for row in zip(keys[:, ::-1], values[:, ::-1], strict=True)]
    expected = [[mapping.get(key, 0) for key in row] for mapping, row in zip(mappings, query_keys, strict=True)]
    lookup = RowLookup.from_pairs(tf.constant(keys), tf.constant(values))
    assert lookup.lookup_values(tf.constant(query_keys)).numpy().tolist() == expected


@given(data=st.data(), row_count=st.integers(0, 3))
def test_compact_rows_keeps_the_order_and_pads_to_the_longest_row(data, row_count):
    values = draw_grid(data, row_count, np.int32, st.integers(1, 9))
    kept_rows = [[value for value in row if value % 2] for row in values.tolist()]
    width = max(map(len, kept_rows), default=0)
    expected = [row + [0] * (width - len(row)) for row in kept_rows]
    assert compact_rows(tf.constant(values), tf.constant(values % 2 == 1)).numpy().tolist() == expected
