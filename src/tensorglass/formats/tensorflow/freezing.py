"""Loads each kind of TensorFlow model, as a graph in which the variables are constants."""

from __future__ import annotations

import json
import re
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import keras
import tensorflow as tf
import tf_keras
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tf2onnx import tf_loader
from tf_keras.src.saving.serialization_lib import SafeModeScope

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.writing import Names

_PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
_NOT_RESULTS = ("Const", "PlaceholderWithDefault", *_PLACEHOLDERS)
_WRITES_VARIABLE = re.compile(r"Assign\w*VariableOp|ResourceScatter\w+|ResourceStridedSliceAssign")
_USUAL_SIGNATURE = "serving_default"


class Frozen(NamedTuple):
    graph: Any
    inputs: dict[str, str]
    """The user's name for each input, by the name of its tensor."""
    outputs: dict[str, str]
    tables: Any = None


def graph_def(path: Path, part: str | None) -> Frozen:
    """`part` lists the outputs. Without it, they are the results that no node uses."""
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")
    nodes = graph.get_operations()
    if any(node.type in _VARIABLES for node in nodes):
        raise ModelError("it is not frozen, so it lacks its variables' values; freeze it, or use its SavedModel")
    if part:
        outputs = {name if ":" in name else f"{name}:0": name for name in part.split(",")}
    else:
        awaited = {earlier for node in nodes for earlier in node.control_inputs}
        last = [n for n in nodes if n.type not in _NOT_RESULTS and not any(y.consumers() for y in n.outputs)]
        outputs = _by_node([y.name for node in last if node not in awaited for y in node.outputs])
    for name in outputs:
        graph.get_tensor_by_name(name)  # its error is clearer than tf2onnx's
    if not outputs:
        raise ModelError("it has no node whose result is unused; name its outputs after a #, as in model.pb#logits")
    placeholders = [node.outputs[0].name for node in nodes if node.type in _PLACEHOLDERS]
    frozen, inputs, _ = tf_loader.from_graphdef(str(path), placeholders, list(outputs))
    return Frozen(frozen, _by_node(inputs), outputs)


def _by_node(tensors: list[str]) -> dict[str, str]:
    return {name: name.removesuffix(":0") for name in tensors}


def saved_model(path: Path, part: str | None) -> Frozen:
    """`part` names a signature."""
    graphs = SavedModel.FromString(path.read_bytes()).meta_graphs
    served = next((graph for graph in graphs if list(graph.meta_info_def.tags) == ["serve"]), graphs[0])
    names = sorted(name for name in served.signature_def if not name.startswith("_"))
    if not names:
        raise ModelError("it has no signature; save it again with tf.saved_model.save(..., signatures=...)")
    if (name := part or (names[0] if len(names) == 1 else _USUAL_SIGNATURE)) not in names:
        listed = ", ".join(map(repr, names))
        raise ModelError(f"it has no signature {name!r}; add #NAME to its path to choose one of {listed}")
    loaded = tf.saved_model.load(str(path.parent), tags=list(served.meta_info_def.tags))
    frozen = _frozen(loaded, loaded.signatures[name])
    # The file keeps the outputs in a protobuf map, whose order changes from one process to the next.
    return frozen._replace(outputs=dict(sorted(frozen.outputs.items(), key=lambda output: output[1])))


def keras_model(path: Path, part: str | None) -> Frozen:
    if part:
        raise ModelError(f"a Keras model has no parts; leave out #{part}")
    model = _load_keras(path)
    if not getattr(model, "inputs", None):
        raise UnsupportedError("it does not state its inputs; write it as a SavedModel with model.export, and use that")
    names = [x.name.partition(":")[0] for x in model.inputs]
    specs = [tf.TensorSpec(x.shape, x.dtype, name) for x, name in zip(model.inputs, names, strict=True)]

    def call(*inputs: Any) -> dict[str, Any]:
        results = model(tf.nest.pack_sequence_as(getattr(model, "input", inputs[0]), inputs), training=False)
        return _named_results(model, results)

    return _frozen(model, tf.function(call).get_concrete_function(*specs))


def _load_keras(path: Path) -> Any:
    """With the major version of Keras that wrote it. Safe mode refuses a Lambda layer, which is Python code."""
    if is_archive := zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            version = json.loads(archive.read("metadata.json"))["keras_version"]
    elif not h5py.is_hdf5(path):
        raise ModelError("it is truncated, or is not a Keras model; download or save it again")
    else:
        with h5py.File(path) as file:
            if "model_config" not in file.attrs:
                raise ModelError("it holds no model, at most its weights; save the whole model with model.save")
            version = file.attrs.get("keras_version", "2")
    library = keras if str(version).startswith("3") else tf_keras
    # Keras goes by the suffix, and Keras 2 heeds `safe_mode` only for an archive.
    with tempfile.TemporaryDirectory() as folder, SafeModeScope(True):
        copy = shutil.copyfile(path, Path(folder, "model.keras" if is_archive else "model.h5"))
        try:
            return library.models.load_model(str(copy), compile=False, safe_mode=True)
        except ValueError as error:
            if "safe_mode=False" not in str(error):
                raise
    raise UnsupportedError(
        "it holds Python code, as a Lambda layer does, which Keras's safe mode refuses; if you trust it, load it "
        "yourself and write a SavedModel with model.export"
    )


def _named_results(model: Any, results: Any) -> dict[str, Any]:
    """By their keys if they have any, and else by their layers."""
    tensors = tf.nest.flatten(results)
    if isinstance(results, dict) and len(results) == len(tensors):
        return results
    layers = getattr(model, "output_names", None) or [model.layers[-1].name] * len(tensors)
    names = Names()
    return {names.claim(layer): tensor for layer, tensor in zip(layers, tensors, strict=True)}


def _frozen(owner: Any, function: Any) -> Frozen:
    """`function` takes named tensors and returns a dict. Its graph has both in the order of `tf.nest.flatten`."""
    definition = function.graph.as_graph_def()
    nodes = [*definition.node, *(node for inner in definition.library.function for node in inner.node_def)]
    if writer := next((node for node in nodes if _WRITES_VARIABLE.fullmatch(node.op)), None):
        raise UnsupportedError(f"its node {writer.name!r} changes a variable; pass that state in and out instead")
    specs = [spec for spec in tf.nest.flatten(function.structured_input_signature) if isinstance(spec, tf.TensorSpec)]
    inputs = {x.name: spec.name for x, spec in zip(function.inputs, specs, strict=False)}
    outputs = {y.name: name for y, name in zip(function.outputs, sorted(function.structured_outputs), strict=False)}
    graph, tables = tf_loader.from_trackable(owner, function, list(inputs), list(outputs), False)
    order = list(function.structured_outputs)
    return Frozen(graph, inputs, dict(sorted(outputs.items(), key=lambda output: order.index(output[1]))), tables)
