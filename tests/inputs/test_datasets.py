"""The caches of training examples."""

import numpy as np
import pytest
import tensorflow as tf

from poirec_tf.inputs.datasets import MAX_CACHE_FILES, cache_in_memory, cache_to_disk

ELEMENT_COUNT = MAX_CACHE_FILES + 3
ELEMENT_SPEC = tf.TensorSpec([None], tf.int32)


@pytest.mark.parametrize("storage", ["memory", "disk"])
def test_cache_yields_every_element_in_each_pass(storage, tmp_path):
    expected = [[length] * length for length in range(ELEMENT_COUNT)]
    elements = (np.array(values, np.int32) for values in expected)
    if storage == "memory":
        dataset = cache_in_memory(elements, ELEMENT_SPEC)
    else:
        dataset = cache_to_disk(elements, ELEMENT_COUNT, ELEMENT_SPEC, tmp_path)
    next(iter(dataset))  # An abandoned pass must not discard the cache.
    for _ in range(2):
        assert sorted(element.tolist() for element in dataset.as_numpy_iterator()) == expected
