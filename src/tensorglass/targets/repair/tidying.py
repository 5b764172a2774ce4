"""Removes what replacements leave between them: reshapes and casts that cancel, and equal nodes."""

from __future__ import annotations

from collections.abc import Collection, Hashable

import numpy as np

from tensorglass.formats.onnx.editing.folding import QUANTIZERS
from tensorglass.formats.onnx.editing.graph import OnnxGraph, OnnxNode, OnnxValue
from tensorglass.ir import dims
from tensorglass.ir.dtypes import DType
from tensorglass.targets.repair.candidate import named_constant

VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")


def tidy(graph: OnnxGraph, settled: Collection[str] = ()) -> None:
    """A `settled` node changes only to merge with one that is not."""
    seen: dict[Hashable, OnnxValue] = {}
    for node in graph.nodes:
        if not (_merge_with_producer(node, settled) or node.name not in settled) or len(node.outputs) != 1:
            continue
        (y,) = node.outputs
        if _does_nothing(node):
            if y.is_graph_output():
                node.become("Identity", node.inputs[:1])
            else:
                node.replace_with(node.reads[:1])
        elif node.is_pure and node.op_type not in QUANTIZERS:
            twin = seen.setdefault(node.computation_key(), y)
            if twin is not y and not y.is_graph_output():
                node.replace_with([twin])
    graph.remove_dead_code()
    # The producer of what an Identity copies to an output writes that output itself.
    for node in graph.nodes:
        is_final = node.op_type == "Identity" and node.outputs[0].is_graph_output() and node.name not in settled
        if is_final and (x := node.reads[0]).producer() and not x.is_graph_output():
            node.outputs[0].hand_over_to(x)
            node.discard()


def _merge_with_producer(node: OnnxNode, settled: Collection[str]) -> bool:
    """A view of a view becomes one Reshape, and a cast of a widened int32 starts from the int32."""
    before = node.inputs[0].producer() if node.inputs and node.inputs[0] else None
    if not before or (node.name in settled and before.name in settled):
        return False
    shape = node.outputs[0].sizes
    if node.op_type in VIEWS and before.op_type in VIEWS and shape is not None and dims.is_static(shape) and all(shape):
        sizes = named_constant(node.graph, np.array(shape, np.int64), f"{node.name}/shape")
        node.become("Reshape", [before.inputs[0], sizes])
    elif node.op_type == before.op_type == "Cast" and _widens_int32(before):
        node.set_inputs(before.inputs)
    else:
        return False
    return True


def _widens_int32(cast: OnnxNode) -> bool:
    types = cast.reads[0].tensor_type, cast.outputs[0].tensor_type
    return [type and type.dtype for type in types] == [DType.I32, DType.I64]


def _does_nothing(node: OnnxNode) -> bool:
    type = node.outputs[0].tensor_type
    return node.op_type in ("Identity", "Cast", "Expand", *VIEWS) and bool(type) and node.reads[0].tensor_type == type
