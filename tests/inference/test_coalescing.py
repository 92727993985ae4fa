"""Batching of concurrent backend calls."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from poirec_tf.errors import PoirecError, UnavailableError
from poirec_tf.inference.coalescing import CoalescingBackend
from tests.inference.fakes import wait_until

TIMEOUT_SECONDS = 30


class GatedBackend:
    """Answers with each query's user id and history length in every rank, once `gate` is set."""

    places = 1_000

    def __init__(self):
        self.gate = threading.Event()
        self.batch_sizes = []
        self.threads = []

    def run(self, signature, inputs):
        self.batch_sizes.append(len(inputs["user_id"]))
        self.threads.append(threading.current_thread())
        assert self.gate.wait(TIMEOUT_SECONDS)
        if "invalid" in inputs["user_id"]:
            raise PoirecError("invalid user")
        if "outage" in inputs["user_id"]:
            raise UnavailableError("no server")
        outputs = {"user_id": inputs["user_id"], "length": (inputs["poi_ids"] != "").sum(axis=1)}
        return {name: values[:, None].repeat(inputs["k"].max(), axis=1) for name, values in outputs.items()}


def build_inputs(user_id, history_length=1, k=1):
    return {
        "user_id": np.array([user_id], object),
        "poi_ids": np.full((1, history_length), "p", object),
        "k": np.array([k]),
    }


def run_while_busy(calls):
    """Queue `calls` behind a running one. Returns their futures and the sizes of the batches that they ran in."""
    inner = GatedBackend()
    backend = CoalescingBackend(inner, max_concurrency=1)
    with ThreadPoolExecutor(len(calls) + 1) as pool:
        pool.submit(backend.run, "explore", build_inputs("first"))
        wait_until(lambda: inner.batch_sizes)
        futures = [pool.submit(backend.run, "explore", inputs) for inputs in calls]
        wait_until(lambda: backend.queued_call_count == len(calls))
        inner.gate.set()
    assert backend.run("explore", build_inputs("last"))["user_id"].tolist() == [["last"]]
    return futures, inner.batch_sizes[1:-1]


def test_lone_call_runs_on_the_calling_thread():
    inner = GatedBackend()
    inner.gate.set()
    CoalescingBackend(inner).run("explore", build_inputs("ann"))
    assert inner.threads == [threading.current_thread()]


def test_queued_calls_run_as_one_batch_and_get_their_rows():
    futures, batch_sizes = run_while_busy([build_inputs(f"u{length}", length) for length in range(5)])
    assert batch_sizes == [5]
    for length, future in enumerate(futures):
        assert future.result()["user_id"].tolist() == [[f"u{length}"]]
        assert future.result()["length"].tolist() == [[length]]


def test_calls_with_small_k_are_merged_and_trimmed_to_their_k():
    futures, batch_sizes = run_while_busy([build_inputs("a", k=2), build_inputs("b", k=3)])
    assert batch_sizes == [2]
    assert [future.result()["user_id"].tolist() for future in futures] == [[["a"] * 2], [["b"] * 3]]


def test_call_with_large_k_is_not_merged():
    _, batch_sizes = run_while_busy([build_inputs("a"), build_inputs("b", k=1_000), build_inputs("c")])
    assert sorted(batch_sizes) == [1, 2]


def test_very_long_history_is_not_merged():
    _, batch_sizes = run_while_busy([build_inputs("a"), build_inputs("b", history_length=100_000)])
    assert batch_sizes == [1, 1]


def test_invalid_call_fails_alone():
    (valid, invalid), _ = run_while_busy([build_inputs("ann"), build_inputs("invalid")])
    assert valid.result()["user_id"].tolist() == [["ann"]]
    with pytest.raises(PoirecError, match="invalid user"):
        invalid.result()


def test_outage_fails_the_whole_batch_without_retries():
    futures, batch_sizes = run_while_busy([build_inputs("ann"), build_inputs("outage")])
    assert batch_sizes == [2]
    assert all(isinstance(future.exception(), UnavailableError) for future in futures)
