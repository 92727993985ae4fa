"""A SavedModel in a TensorFlow session, as TF Serving loads it."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from poirec_tf.graph.signatures import SIGNATURES, Tensors, get_output_dtypes
from poirec_tf.inputs.tracing import create_unoptimized_config

VARIABLES_PREFIX = Path("variables") / "variables"
_INIT_OP_KEY = "__saved_model_init_op"
# It runs each call on its caller's thread. Our ops are so small that handing them to a pool costs more than they do.
_SINGLE_THREADED_EXECUTOR = "SINGLE_THREADED_EXECUTOR"


class _InputGroup(NamedTuple):
    """Inputs whose columns are side by side in one `[B, total width]` placeholder."""

    names: list[str]
    dtype: np.dtype[Any]
    placeholder: tf.Tensor


class PackedInputs:
    """Placeholders that carry all of a signature's inputs in three arrays.

    `Session.run` spends about 30 microseconds of Python on each feed and fetch, which for a signature's 50 tensors
    is a quarter of a request's time.

    Attributes:
      tensors: the unpacked inputs, by name.
    """

    def __init__(self, signature: str) -> None:
        specs = SIGNATURES[signature]
        string_names = [name for name, spec in specs.items() if spec.dtype == "string"]
        number_names = [name for name in specs if name not in string_names]
        # float64 holds every valid integer input exactly.
        self._groups = [
            _InputGroup(string_names, np.dtype(object), tf.compat.v1.placeholder(tf.string, [None, None])),
            _InputGroup(number_names, np.dtype(np.float64), tf.compat.v1.placeholder(tf.float64, [None, None])),
        ]
        self._widths = tf.compat.v1.placeholder(tf.int32, [None])
        self.tensors = {}
        widths_by_group = tf.split(self._widths, [len(group.names) for group in self._groups])
        for group, widths in zip(self._groups, widths_by_group, strict=True):
            blocks = tf.split(group.placeholder, widths, axis=1, num=len(group.names))
            for name, block in zip(group.names, blocks, strict=True):
                dtype, rank = specs[name]
                self.tensors[name] = tf.cast(block if rank == 2 else tf.squeeze(block, 1), dtype)

    def build_feeds(self, inputs: Tensors) -> dict[tf.Tensor, Any]:
        """Pack arrays for every input of the signature, each of its declared rank, and all of one batch size."""
        feeds = {}
        widths = []
        for names, dtype, placeholder in self._groups:
            blocks = [inputs[name] if inputs[name].ndim == 2 else inputs[name][:, None] for name in names]
            feeds[placeholder] = np.concatenate(blocks, axis=1, dtype=dtype)
            widths += [block.shape[1] for block in blocks]
        feeds[self._widths] = np.array(widths, np.int32)
        return feeds


class ExportSession:
    """Runs an export's widest signature. The narrower ones only call it with default inputs.

    Attributes:
      signatures: the `SignatureDef` of each name.
      widest_signature: `explore`, or `search` for an export of format 1.
    """

    def __init__(self, version_directory: Path, serialized_model: bytes) -> None:
        """Load a version, given the content of its `saved_model.pb`."""
        (meta_graph,) = saved_model_pb2.SavedModel.FromString(serialized_model).meta_graphs
        self.signatures = dict(meta_graph.signature_def)
        self.widest_signature = "explore" if "explore" in self.signatures else "search"
        signature = self.signatures[self.widest_signature]
        self._saver_def = meta_graph.saver_def
        self._session = tf.compat.v1.Session(graph=tf.Graph(), config=_create_session_config())
        graph = self._session.graph
        with graph.as_default():
            self._inputs = PackedInputs(self.widest_signature)
            input_map = {info.name: self._inputs.tensors[name] for name, info in signature.inputs.items()}
            _remove_unused_calls(meta_graph, self.widest_signature)
            tf.graph_util.import_graph_def(meta_graph.graph_def, input_map, name="")
            self._output_names: dict[str, list[str]] = {}
            for name, dtype in get_output_dtypes(self.widest_signature).items():
                self._output_names.setdefault(dtype, []).append(name)
            self._fetches = [
                tf.stack([graph.get_tensor_by_name(signature.outputs[name].name) for name in names])
                for names in self._output_names.values()
            ]
        self.restore_variables(version_directory)
        # This initializes the model's lookup tables, if it has any.
        assets = {
            asset.tensor_info.name: str(version_directory / tf.saved_model.ASSETS_DIRECTORY / asset.filename)
            for asset in meta_graph.asset_file_def
        }
        self._session.run(self.signatures[_INIT_OP_KEY].outputs[_INIT_OP_KEY].name, assets)

    def restore_variables(self, version_directory: Path) -> None:
        """Load the variables of a version that has this graph."""
        prefix = str(version_directory / VARIABLES_PREFIX)
        self._session.run(self._saver_def.restore_op_name, {self._saver_def.filename_tensor_name: prefix})

    def run(self, inputs: Tensors) -> Tensors:
        """Run the widest signature on all of its inputs."""
        stacks = self._session.run(self._fetches, self._inputs.build_feeds(inputs))
        outputs: Tensors = {}
        for names, stack in zip(self._output_names.values(), stacks, strict=True):
            outputs.update(zip(names, stack, strict=True))
        return outputs

    def close(self) -> None:
        """Free the session's memory."""
        self._session.close()


def _remove_unused_calls(meta_graph: Any, signature: str) -> None:
    """Remove the calls that save and that run the other signatures, since the session would inline them too."""
    unused_tensors = [meta_graph.saver_def.save_tensor_name]
    for name in (SIGNATURES.keys() & set(meta_graph.signature_def)) - {signature}:
        unused_tensors += [output.name for output in meta_graph.signature_def[name].outputs.values()]
    unused_nodes = {tensor.partition(":")[0] for tensor in unused_tensors}
    nodes = meta_graph.graph_def.node
    for node in [node for node in nodes if node.name in unused_nodes]:
        nodes.remove(node)


def _create_session_config() -> Any:
    config = create_unoptimized_config()
    config.experimental.executor_type = _SINGLE_THREADED_EXECUTOR
    config.inter_op_parallelism_threads = -1
    config.intra_op_parallelism_threads = 1
    config.device_count["GPU"] = 0  # That executor would hang on a graph with two devices.
    # Otherwise each nested call repeats the graph passes on its own, and ignores these settings.
    config.graph_options.optimizer_options.do_function_inlining = True
    return config
