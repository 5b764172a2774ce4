"""int64 as int32: in one node between casts, and then at the model's inputs and outputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensorglass.formats.onnx.editing.graph import OnnxNode, OnnxValue
from tensorglass.formats.onnx.schemas import find_schema
from tensorglass.formats.onnx.tensors import code_of
from tensorglass.ir.dtypes import DType
from tensorglass.ir.types import TensorType
from tensorglass.targets.repair.candidate import Candidate, Change
from tensorglass.targets.repair.patch import InapplicableError, Patch, Rewrite, require

_GIVES_UP = "its integers must fit in 32 bits"


def _narrow(p: Patch) -> list[OnnxValue]:
    schema = find_schema(p.node.domain, p.node.op_type, p.opset)
    if schema is None or p.node.bodies or not len(p.outputs) == len(p.node.outputs):
        raise InapplicableError
    inputs, outputs = _formals(schema.definition.inputs, p.inputs), _formals(schema.definition.outputs, p.outputs)
    # The operands of one type parameter change together.
    wide = defaultdict(list)
    for x, formal in (*inputs, *outputs):
        if x and x.element is DType.I64 and "tensor(int32)" in formal.types:
            wide[formal.type_str].append(x)
    narrowed = {parameter for parameter, values in wide.items() if all(_fits(x) for x in values)}
    require(narrowed)
    if any(x.is_graph_input() for parameter in narrowed for x in wide[parameter]) or p.node.op_type == "Cast":
        p.gives_up = _GIVES_UP
    operands = [p.seam(p.cast(x, DType.I32)) if x and f.type_str in narrowed else x for x, f in inputs]
    is_widening = p.node.op_type == "Cast" and outputs[0][1].type_str in narrowed
    results = p.again(*operands, **({"to": code_of(DType.I32)} if is_widening else {}))
    pairs = zip(results, outputs, strict=True)
    return [p.seam(p.cast(y, DType.I64)) if formal.type_str in narrowed else y for y, (_, formal) in pairs]


def _formals(formals: Sequence[Any], values: Sequence[OnnxValue]) -> list[tuple[OnnxValue, Any]]:
    """The last formal parameter may stand for many."""
    return [(x, formals[min(position, len(formals) - 1)]) for position, x in enumerate(values)]


def _fits(x: OnnxValue) -> bool:
    return x.data is None or np.array_equal(x.data.astype(np.int32), x.data)


NARROW = Rewrite("narrowed {op} from int64 to int32", (), _narrow)


def narrow_interface(candidate: Candidate, refused: Collection[str]) -> Candidate:
    """An input that is only narrowed, or an output that is only widened, becomes int32 if its cast is refused."""
    graph, changes = candidate.graph.copy(), candidate.changes.copy()

    def narrow(value: OnnxValue, role: str) -> None:
        value.tensor_type = TensorType(DType.I32, value.sizes or ())
        changes[Change(f"made the {role} {value.name!r} int32", "the caller must use int32 in place of int64")] += 1

    def is_refused_cast(node: OnnxNode, old: DType, new: DType) -> bool:
        is_cast = node.op_type == "Cast" and node.name in refused
        return is_cast and (node.reads[0].element, node.outputs[0].element) == (old, new)

    widenings = [node for node in graph.nodes if is_refused_cast(node, DType.I32, DType.I64)]
    for x in graph.inputs:
        if x.readers and all(is_refused_cast(n, DType.I64, DType.I32) for n in x.readers) and not x.is_graph_output():
            narrow(x, "input")
    for node in widenings:
        if (y := node.outputs[0]).is_graph_output() and not y.readers:
            narrow(y, "output")
            node.set_attributes({"to": code_of(DType.I32)})
    return replace(candidate, graph=graph, changes=changes)
