"""From a TensorFlow model's files to an ONNX file, by way of tf2onnx."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf2onnx import optimizer, tfonnx, utils

from tensorglass.formats.frameworks import explaining
from tensorglass.formats.onnx.writer import save_model
from tensorglass.formats.tensorflow import freezing

_OPSET = 18
_LOADERS = {"graph_def": freezing.graph_def, "saved_model": freezing.saved_model, "keras": freezing.keras_model}


def convert(
    format: str, files: Sequence[Path], part: str | None, output: Path, progress: Callable[[str], None]
) -> None:
    progress("loading it")
    with explaining("TensorFlow can't load it"):
        frozen = _LOADERS[format](files[0], part)
    progress("running tf2onnx")
    with explaining("tf2onnx can't convert it"), tf.Graph().as_default() as graph:
        tf.import_graph_def(frozen.graph, name="")
        # What tf2onnx has no rule for keeps its TensorFlow name, and our reader then lists it with its layers.
        converted = tfonnx.process_tf_graph(
            graph,
            continue_on_error=True,
            opset=_OPSET,
            custom_op_handlers={"Erfc": (_erfc, [])},
            input_names=list(frozen.inputs),
            output_names=list(frozen.outputs),
            tensors_to_rename=frozen.inputs | frozen.outputs,
            initialized_tables=frozen.tables,
        )
        # To recover from an error, it would copy all the weights before each of its rewrites.
        model = optimizer.optimize_graph(converted, catch_errors=False).make_model("")
    save_model(model, output)


def _erfc(graph: Any, node: Any, *_: Any, **__: Any) -> None:
    """TensorFlow writes GELU with this operator, for which tf2onnx has no rule."""
    dtype = utils.map_onnx_to_numpy_type(graph.get_dtype(node.output[0]))
    one = graph.make_const(utils.make_name(f"{node.name}/one"), np.ones((), dtype))
    erf = graph.make_node("Erf", [node.input[0]], op_name_scope=node.name)
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])
