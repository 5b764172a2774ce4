"""Any operator that tensorglass reads, written again in plainer standard ones by a round trip through the IR."""

from __future__ import annotations

from tensorglass.errors import ModelError
from tensorglass.formats.onnx.blocks import walk_nodes
from tensorglass.formats.onnx.tensors import TensorLoader
from tensorglass.formats.onnx.writer import write_model
from tensorglass.ir import dims
from tensorglass.ir.types import TensorType
from tensorglass.passes import pipeline
from tensorglass.passes.driver import Driver
from tensorglass.targets.repair.draft import names_in, renamed
from tensorglass.targets.repair.folding import QUANTIZERS, read
from tensorglass.targets.repair.patch import InapplicableError, Patch, Rewrite, require

_PLAIN = ("Conv", "Gather", "MatMul", *QUANTIZERS)
"""These would come back as they went, at the price of a copy of their weights."""


def _round_trip(p: Patch) -> list[str]:
    source = p.source
    require(p.node.op_type not in _PLAIN)
    try:
        graph = read(source, {name: _with_plain_symbols(source.types[name]) for name in source.inputs})
        Driver().run(graph, pipeline.SIMPLIFY)
        model = write_model(graph)
    except ModelError:
        raise InapplicableError from None
    p.opset = max(p.opset, model.opset_import[0].version)
    names = {name: name for name in ("", *source.inputs)}
    names |= {t.name: p.constant(TensorLoader(None).load(t)) for t in model.graph.initializer}
    names |= {name: p.fresh("value") for name in dict.fromkeys(names_in(model.graph)) if name not in names}
    p.nodes += [renamed(node, names) for node in model.graph.node]
    inner_layers = {node.name for node in walk_nodes([p.node])} - {p.node.name}
    for node in walk_nodes(p.nodes):
        if node.name not in inner_layers:
            node.name = p.fresh(node.op_type)
    return [names[name] for name in source.outputs]


def _with_plain_symbols(type: TensorType) -> TensorType:
    """The writer finds a symbol's value in an input's shape, which it can't do for a term of a sum."""
    return type.with_shape([size if isinstance(size, int) else dims.symbol(str(size)) for size in type.shape])


LOWER = Rewrite("wrote {op} in plainer standard operators", (), _round_trip)
