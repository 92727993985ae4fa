"""A backend wrapper that merges concurrent calls into batches."""

import threading
from collections.abc import Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field

from poirec_tf.errors import PoirecError, UnavailableError
from poirec_tf.graph.signatures import DEFAULT_K, Tensors
from poirec_tf.inference.backends import Backend
from poirec_tf.inference.batching import compute_batch_size
from poirec_tf.inference.padding import concat_padded
from poirec_tf.inference.place_directory import PlaceDirectory
from poirec_tf.registry.metadata import ExportMetadata
from poirec_tf.utils.concurrency import CPU_COUNT

# The callers' Python takes one core. With fewer slots than that leaves, the batches are larger and so cheaper.
DEFAULT_CONCURRENCY = max(CPU_COUNT - 1, 1)
# Up to this `k`, a call costs less in another call's batch than alone.
MAX_SHARED_K = 128


@dataclass(eq=False)
class _Batch:
    """Calls that run together. The thread of the first call runs them, once `may_start` is set."""

    key: Hashable
    calls: list[Tensors]
    may_start: threading.Event = field(default_factory=threading.Event)
    # One result for each call, or None if the graph rejected the merged inputs.
    outputs: Future[list[Tensors] | None] = field(default_factory=Future)


class CoalescingBackend:
    """A `Backend` that batches the calls that arrive while `max_concurrency` others are running.

    There is no timer and no thread: a call that finds a free slot runs at once, on its caller's thread. Calls are
    merged if they have the same signature and input names, and the same `k` or none above `MAX_SHARED_K`.
    """

    def __init__(self, backend: Backend, max_concurrency: int = DEFAULT_CONCURRENCY) -> None:
        self._backend = backend
        self._free_slots = max_concurrency
        self._queue: list[_Batch] = []
        self._lock = threading.Lock()

    @property
    def places(self) -> int:
        """See `Backend.places`."""
        return self._backend.places

    @property
    def metadata(self) -> ExportMetadata | None:
        """See `Backend.metadata`."""
        return self._backend.metadata

    @property
    def directory(self) -> PlaceDirectory | None:
        """See `Backend.directory`."""
        return self._backend.directory

    @property
    def version(self) -> int | None:
        """See `Backend.version`."""
        return self._backend.version

    @property
    def queued_call_count(self) -> int:
        """The number of calls that are waiting for a free slot."""
        with self._lock:
            return sum(len(batch.calls) for batch in self._queue)

    def run(self, signature: str, inputs: Tensors) -> Tensors:
        """See `Backend.run`. Invalid inputs fail only the call that sent them."""
        batch, index = self._enqueue_call(signature, inputs)
        if index == 0:
            batch.may_start.wait()
            try:
                batch.outputs.set_result(self._run_merged(signature, batch.calls))
            except BaseException as error:
                batch.outputs.set_exception(error)
            finally:
                self._release_slot()
        outputs = batch.outputs.result()
        return self._backend.run(signature, inputs) if outputs is None else outputs[index]

    def _enqueue_call(self, signature: str, inputs: Tensors) -> tuple[_Batch, int]:
        """Add a call to a queued batch or to a new one. Returns the batch and the call's index in it."""
        key = (signature, frozenset(inputs), max(_get_max_k(inputs), MAX_SHARED_K))
        with self._lock:
            for batch in self._queue:
                if batch.key == key and self._is_within_size_limit([*batch.calls, inputs]):
                    batch.calls.append(inputs)
                    return batch, len(batch.calls) - 1
            batch = _Batch(key, [inputs])
            if self._free_slots:
                self._free_slots -= 1
                batch.may_start.set()
            else:
                self._queue.append(batch)
            return batch, 0

    def _release_slot(self) -> None:
        with self._lock:
            if self._queue:
                self._queue.pop(0).may_start.set()
            else:
                self._free_slots += 1

    def _is_within_size_limit(self, calls: list[Tensors]) -> bool:
        query_count = sum(len(call["user_id"]) for call in calls)
        history_length = max(call["poi_ids"].shape[-1] for call in calls)
        return query_count <= compute_batch_size(self.places, history_length)

    def _run_merged(self, signature: str, calls: list[Tensors]) -> list[Tensors] | None:
        if len(calls) == 1:
            return [self._backend.run(signature, calls[0])]
        merged_inputs = {name: concat_padded([call[name] for call in calls]) for name in calls[0]}
        try:
            merged_outputs = self._backend.run(signature, merged_inputs)
        except UnavailableError:
            raise
        except PoirecError:
            return None
        outputs = []
        start = 0
        for call in calls:
            end = start + len(call["user_id"])
            max_k = _get_max_k(call)
            outputs.append({name: values[start:end, :max_k] for name, values in merged_outputs.items()})
            start = end
        return outputs


def _get_max_k(inputs: Tensors) -> int:
    """Return the width of a call's outputs."""
    return int(inputs["k"].max(initial=0)) if "k" in inputs else DEFAULT_K
