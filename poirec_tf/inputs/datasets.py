"""Training examples as `tf.data` datasets, cached in memory or on disk."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from poirec_tf.data.arrays import Array
from poirec_tf.inputs.tracing import disable_autograph

MAX_CACHE_FILES = 16


@dataclass(frozen=True)
class ShardConfig:
    """Where one worker caches its training examples, and which part of the data it reads.

    Attributes:
      directory: The worker's cache directory.
      seed: Seeds any sampling of the examples.
      worker: The index of this worker.
      workers: The number of workers.
      replicas: The number of replicas over all workers. Each takes an equal part of a batch.
      on_weights_ready: A model may call this once its weights exist and before slow preparation, so that its ranking
        graph is traced concurrently.
    """

    directory: Path
    seed: int = 0
    worker: int = 0
    workers: int = 1
    replicas: int = 1
    on_weights_ready: Callable[[], object] = lambda: None

    def get_replica_batch_size(self, batch_size: int) -> int:
        """Return one replica's part of a global `batch_size`, and at least 1."""
        return max(batch_size // self.replicas, 1)


@dataclass(frozen=True)
class Examples:
    """A model's training examples.

    Attributes:
      stream: Takes a seed, and returns an infinite dataset of batches that depends only on that seed.
      steps: The number of steps in an epoch, on every replica.
      example_count: The number of examples in an epoch.
      rebuild: Rebuilds the examples from the model's current settings, when training is extended.
    """

    stream: Callable[[int], tf.data.Dataset]
    steps: int
    example_count: int
    rebuild: "Callable[[ShardConfig], Examples] | None" = None


def cache_to_disk(elements: Iterable[Any], element_count: int, element_spec: Any, directory: Path) -> tf.data.Dataset:
    """Write elements to disk as they are generated, and return a dataset that reads them back.

    Args:
      elements: Nested structures of arrays.
      element_count: The length of `elements`.
      element_spec: The matching structure of `tf.TensorSpec`s.
      directory: Receives up to `MAX_CACHE_FILES` files, each with a contiguous range of the elements.

    Returns:
      A dataset that interleaves the files, so that a small shuffle buffer mixes early and late elements.
    """
    iterator = iter(elements)

    def choose_file(index: tf.Tensor, element: Any) -> tf.Tensor:
        return index * MAX_CACHE_FILES // element_count

    def interleave_files(files: tf.data.Dataset) -> tf.data.Dataset:
        return files.interleave(disable_autograph(lambda file: file), min(MAX_CACHE_FILES, element_count))

    # On the shared thread pool, a generator that waits for TensorFlow ops would keep a thread from them.
    options = tf.data.Options()
    options.threading.private_threadpool_size = 1
    indexed_elements = _read_iterator(iterator, element_count, element_spec).enumerate().with_options(options)
    indexed_elements.save(str(directory), shard_func=disable_autograph(choose_file))
    next(iterator, None)  # Runs a generator's cleanup code.

    cached = tf.data.Dataset.load(
        str(directory), indexed_elements.element_spec, reader_func=disable_autograph(interleave_files)
    )
    return cached.map(disable_autograph(lambda index, element: element))


def cache_in_memory(elements: Iterable[Any], element_spec: Any) -> tf.data.Dataset:
    """Return a dataset that holds all of `elements` in memory. The arguments are as in `cache_to_disk`."""
    pending = deque(elements)
    element_count = len(pending)
    # Popping frees each element's arrays once the cache holds them.
    cached = _read_iterator((pending.popleft() for _ in range(element_count)), element_count, element_spec).cache()
    next(iter(cached.skip(element_count)), None)  # A cache is kept only after a complete pass.
    return cached


def _read_iterator(iterator: Iterator[Any], element_count: int, element_spec: Any) -> tf.data.Dataset:
    """Return a dataset that can be read once."""
    flat_specs = tf.nest.flatten(element_spec)

    def get_next_arrays() -> list[Array]:
        return [np.asarray(component) for component in tf.nest.flatten(next(iterator))]

    def generate_element(_: tf.Tensor) -> Any:
        tensors = tf.numpy_function(get_next_arrays, [], [spec.dtype for spec in flat_specs])
        tensors = [tf.ensure_shape(tensor, spec.shape) for tensor, spec in zip(tensors, flat_specs, strict=True)]
        return tf.nest.pack_sequence_as(element_spec, tensors)

    # `Dataset.from_generator` makes the allocator release memory eagerly, which slows the whole process by half.
    return tf.data.Dataset.range(element_count).map(disable_autograph(generate_element))


def shuffle_and_repeat(dataset: tf.data.Dataset, buffer_size: int, seed: int) -> tf.data.Dataset:
    """Repeat `dataset` forever, reshuffled each time in an order that depends only on `seed`."""
    return dataset.shuffle(buffer_size, seed).repeat()
