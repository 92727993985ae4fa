"""Writing a SavedModel, and running one the way TF Serving does."""

import hashlib
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow_serving.apis import prediction_log_pb2

from poirec_tf.errors import PoirecError
from poirec_tf.graph.signatures import (
    EXPLORE_INPUTS,
    INPUT_DEFAULTS,
    SIGNATURES,
    MissingSignatureError,
    Tensors,
    extract_error_message,
    fill_default_inputs,
    get_output_dtypes,
    to_numpy_dtype,
)
from poirec_tf.registry.metadata import PARTS_PATH, ExportMetadata
from poirec_tf.registry.session import ExportSession
from poirec_tf.registry.versions import find_newest_version

if TYPE_CHECKING:
    from poirec_tf.graph.ranking_graph import RankingGraph

WARMUP_PATH = Path("assets.extra") / "tf_serving_warmup_requests"
_LOAD_ERRORS = (tf.errors.OpError, OSError, DecodeError, KeyError, RuntimeError, ValueError)
# A synthetic check-in at an unknown place, so that an export stores no real one. The radius runs the filters.
_WARMUP_VALUES = INPUT_DEFAULTS | {
    "poi_ids": "warm-up",
    "times": 1_700_000_000,
    "now": 1_700_003_600,
    "latitudes": 1.0,
    "radius_km": 20_000.0,
}


def build_warmup_inputs(signature: str) -> Tensors:
    """Build a request of one query for `signature`."""
    return {
        name: np.full([1] * rank, _WARMUP_VALUES.get(name, "" if dtype == "string" else 0), to_numpy_dtype(dtype))
        for name, (dtype, rank) in SIGNATURES[signature].items()
    }


def write_saved_model(graph: "RankingGraph", metadata: ExportMetadata, output_directory: Path) -> None:
    """Write the graph, its metadata, the model's parts and TF Serving's warm-up requests.

    Raises:
      OSError: if the files can't be written.
    """
    root, signatures = graph.build_export()
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False, save_debug_info=False)
    try:
        tf.saved_model.save(root, str(output_directory), signatures, options)
        metadata.write(output_directory)
        graph.model.save_parts(output_directory / PARTS_PATH)
        _write_warmup_requests(output_directory / WARMUP_PATH)
    except tf.errors.OpError as error:
        raise to_write_error(error) from error


def to_write_error(error: tf.errors.OpError) -> OSError:
    """Convert TensorFlow's failure to write an export."""
    return OSError(f"Can't write the export: {error.message.strip().splitlines()[-1]}")


def _write_warmup_requests(path: Path) -> None:
    with tf.io.TFRecordWriter(str(path)) as writer:
        for signature, specs in SIGNATURES.items():
            log_entry = prediction_log_pb2.PredictionLog()
            request = log_entry.predict_log.request
            request.model_spec.signature_name = signature
            for name, value in build_warmup_inputs(signature).items():
                request.inputs[name].CopyFrom(tf.make_tensor_proto(value, specs[name].dtype))
            writer.write(log_entry.SerializeToString())


def _validate_batch(inputs: Tensors) -> None:
    """Check what packing the inputs relies on. The graph checks the rest."""
    for name, value in inputs.items():
        if value.ndim != EXPLORE_INPUTS[name].rank:
            raise PoirecError(f"`{name}` must have {EXPLORE_INPUTS[name].rank} axes, but has {value.ndim}")
    batch_size = len(inputs["user_id"])
    for name, value in inputs.items():
        if len(value) != batch_size:
            raise PoirecError(f"`{name}` must have as many queries as `user_id`: {batch_size}, not {len(value)}")


class SavedModelRunner:
    """Runs the signatures of one version. It is thread-safe.

    Args:
      export_dir: a version, or a directory of versions, of which the newest is loaded.
      reuse: a runner that no longer receives requests. If its graph is the same, as after an update, this runner
        takes over its session and loads only the variables. Otherwise `reuse` is closed.

    Raises:
      PoirecError: if the version is damaged.
    """

    def __init__(self, export_dir: Path, reuse: "SavedModelRunner | None" = None) -> None:
        self.path = find_newest_version(export_dir)
        self.metadata = ExportMetadata.read(self.path)
        self.places = self.metadata.places
        try:
            serialized_model = (self.path / "saved_model.pb").read_bytes()
            self._graph_digest: bytes = hashlib.sha256(serialized_model).digest()
            if reuse and reuse._graph_digest == self._graph_digest:
                self._session: ExportSession = reuse._session
                self._session.restore_variables(self.path)
            else:
                if reuse:
                    reuse.close()
                self._session = ExportSession(self.path, serialized_model)
        except _LOAD_ERRORS as error:
            raise PoirecError(f"The export in {self.path} is damaged: {str(error).splitlines()[0]}") from error
        self.signatures = self._session.signatures

    def run(self, signature: str, inputs: Tensors) -> Tensors:
        """Run a signature on NumPy arrays. Omitted inputs get their defaults.

        Raises:
          MissingSignatureError: if the export is older than `signature`.
          PoirecError: if an input is invalid.
        """
        if signature not in self.signatures:
            raise MissingSignatureError(signature)
        inputs = {name: inputs[name] for name in SIGNATURES[signature] if name in inputs}
        _validate_batch(inputs)
        try:
            outputs = self._session.run(fill_default_inputs(inputs, self._session.widest_signature))
        except tf.errors.InvalidArgumentError as error:
            raise PoirecError(extract_error_message(error.message)) from error
        return {name: outputs[name] for name in get_output_dtypes(signature)}

    def warm_up(self) -> None:
        """Run one request, since the first call builds the executor."""
        signature = self._session.widest_signature
        self.run(signature, build_warmup_inputs(signature))

    def copy_to(self, output_directory: Path) -> None:
        """Copy the version's files to a directory that doesn't exist yet."""
        shutil.copytree(self.path, output_directory)

    def close(self) -> None:
        """Free the session's memory now, without waiting for the garbage collector."""
        self._session.close()
