"""Next-place recommendation on TensorFlow."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from poirec_tf.app_client import AppClient
    from poirec_tf.client import Client
    from poirec_tf.data.io.reader import read_checkins
    from poirec_tf.data.simulator import simulate_city
    from poirec_tf.data.traces.api import detect_visits
    from poirec_tf.errors import PoirecError
    from poirec_tf.recommender import Recommender

__version__ = "0.3.0"
__all__ = ["AppClient", "Client", "PoirecError", "Recommender", "detect_visits", "read_checkins", "simulate_city"]

# TFRS and TF-GNN need Keras 2, which TensorFlow selects when `tf.keras` is first accessed.
os.environ["TF_USE_LEGACY_KERAS"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# oneDNN prepares a kernel for each new shape, and ours change with every batch. It also ignores the log level.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
# Otherwise an export's session shares the threads of any earlier training, and splitting its small ops slows them.
os.environ.setdefault("TF_OVERRIDE_GLOBAL_THREADPOOL", "1")
# Otherwise a process reserves all GPU memory, and a training can't run beside a server or its updates.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")

# The module of each public name. It is imported on first use, so that `--help` loads neither pandas nor TensorFlow.
_LAZY_EXPORTS = {
    "AppClient": "app_client",
    "Client": "client",
    "PoirecError": "errors",
    "Recommender": "recommender",
    "detect_visits": "data.traces.api",
    "read_checkins": "data.io.reader",
    "simulate_city": "data.simulator",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY_EXPORTS[name]}"), name)
