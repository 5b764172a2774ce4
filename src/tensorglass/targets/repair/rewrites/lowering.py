"""Any operator that tensorglass reads, written again in plainer standard ones by a round trip through the IR."""

from __future__ import annotations

from tensorglass.errors import ModelError
from tensorglass.formats.onnx.editing.folding import QUANTIZERS, input_types, read
from tensorglass.formats.onnx.editing.graph import OnnxValue
from tensorglass.formats.onnx.writer import write_graph
from tensorglass.ir import dims
from tensorglass.ir.types import TensorType
from tensorglass.passes import pipeline
from tensorglass.passes.driver import Driver
from tensorglass.targets.repair.patch import InapplicableError, Patch, Rewrite, require

_PLAIN = ("Conv", "Gather", "MatMul", *QUANTIZERS)
"""These would come back as they went, at the price of a copy of their weights."""


def _round_trip(p: Patch) -> list[OnnxValue]:
    require(p.node.op_type not in _PLAIN)
    try:
        graph = read(p.graph, {name: _with_plain_symbols(type) for name, type in input_types(p.graph).items()})
        Driver().run(graph, pipeline.SIMPLIFY)
        written = write_graph(graph)
    except ModelError:
        raise InapplicableError from None
    p.opset = max(p.opset, written.opset_imports[""])
    values = dict(zip(written.inputs, p.graph.inputs, strict=True))
    values |= {x: p.constant(x.data) for x in written.values() if x.data is not None}
    given, inner_layers = set(values.values()), {node.name for node in p.node.walk()} - {p.node.name}
    p.graph.extend(nodes := [node.copy(values) for node in written.nodes])
    for node in (inner for outer in nodes for inner in outer.walk()):
        node.name = node.name if node.name in inner_layers else p.fresh(node.op_type)
    for value in values.values():
        if value not in given:
            value.name, value.tensor_type = p.fresh("value"), None
    return [values[y] for y in written.outputs]


def _with_plain_symbols(type: TensorType) -> TensorType:
    """The writer finds a symbol's value in an input's shape, which it can't do for a term of a sum."""
    return type.with_shape([size if isinstance(size, int) else dims.symbol(str(size)) for size in type.shape])


LOWER = Rewrite("wrote {op} in plainer standard operators", (), _round_trip)
