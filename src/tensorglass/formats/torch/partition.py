"""Cuts a graph without mutation into subgraphs that the reader can read, and the calls between them that it can't."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.utils import _pytree as pytree

from tensorglass.errors import ModelError
from tensorglass.formats.layers import LayerContext
from tensorglass.formats.torch.nodes import op_type, operator_for, schema_of
from tensorglass.formats.torch.reader import Reader, read_call, unpaired
from tensorglass.formats.torch.symbols import expression_of
from tensorglass.formats.torch.tensors import type_of
from tensorglass.ir import build as tb
from tensorglass.ir import graph
from tensorglass.ir.dtypes import DType
from tensorglass.ir.signature import NeedsInputShapesError, NeedsInputValuesError
from tensorglass.ir.types import TensorType


def refusals(module: GraphModule, device: torch.device) -> dict[Node, str]:
    """The calls that can't be read, each with the reason. Each is tried alone, on operands of the traced types."""
    found = {}
    for node in module.graph.nodes:
        if node.op == "call_function" and node.target is not operator.getitem and (reason := _refusal(node, device)):
            found[node] = reason
    return found


def _refusal(node: Node, device: torch.device) -> str | None:
    if operator_for(node.target) is None:
        return "it is not implemented"
    traced = pytree.tree_leaves([x.meta.get("val") for x in (node, *node.all_input_nodes)])
    if devices := {str(x.device) for x in traced if isinstance(x, torch.Tensor) and x.device != device}:
        return f"a tensor is on {min(devices)}"
    try:
        with tb.Builder(graph.Graph()), LayerContext().reading(graph.Layer(node.name, op_type(node)), dict):
            result = read_call(node, {source: _stand_in(source) for source in node.all_input_nodes})
            for user in node.users:
                if user.target is operator.getitem:
                    read_call(user, {node: result})
    except (NeedsInputShapesError, NeedsInputValuesError):
        return None  # the subgraph can be compiled once a call gives the shapes or values
    except ModelError as error:
        return str(error).partition(": ")[2].partition("\n")[0]
    return None


def _stand_in(node: Node) -> Any:
    def add_input(type: TensorType) -> graph.Value:
        tb.current().graph.input_names.append(node.name)
        return tb.current().graph.add_input(type)

    traced = _attribute(node) if node.op == "get_attr" else node.meta.get("val")
    match traced:
        case GraphModule():
            return lambda *operands: Reader(traced).read(operands)
        case torch.Tensor():
            return unpaired(add_input(type_of(traced)), traced)
        case torch.SymInt() if isinstance(size := expression_of(traced), int):
            return size
        case torch.SymInt():
            return tb.dims_of(add_input(TensorType(DType.I64, ())))[0]
        case torch.SymBool():
            return tb.condition_of(add_input(TensorType(DType.BOOL, ())))
        case torch.SymFloat():
            return add_input(TensorType(DType.F64, ()))
    return traced


def split(
    module: GraphModule, refused: Collection[Node], compile: Callable[[GraphModule, list[Node]], torch.nn.Module]
) -> GraphModule:
    """A module that makes the refused calls itself. For each run of others it calls what `compile` returns.

    `compile` gets the subgraph, and the nodes of `module` that are its inputs.

    A view belongs to no run, but is taken again wherever it is used. So a transposed weight is still a weight, and the
    caller and PyTorch's operators see the strides and the shared memory that they would in eager mode.
    """
    floating: set[Node] = set()
    is_ours: dict[Node, bool] = {}
    for node in module.graph.nodes:
        call = node.args[0] if node.target is operator.getitem else node
        if node.op == "get_attr" or (call not in refused and _is_view(call)):
            floating.add(node)
        else:
            is_ours[node] = call.op == "call_function" and call not in refused

    outer, parts = _Copy(), dict[str, Any]()
    for ours, group in itertools.groupby(is_ours, is_ours.__getitem__):
        run = dict.fromkeys(group)
        if not (ours and any(isinstance(node.meta.get("val"), torch.Tensor) for node in run)):
            outer.add(run)
            continue
        inputs = list(dict.fromkeys(x for node in run for x in _sources(node, floating) if x not in run))
        outputs = [node for node in run if any(user not in run for user in _consumers(node, floating))]
        inner, name = _Copy(), f"subgraph_{len(parts)}"
        for node in inputs:
            inner.copies[node] = inner.graph.placeholder(node.name)
            inner.copies[node].meta["val"] = node.meta.get("val")
        inner.add(run)
        inner.graph.output([inner.copies[node] for node in outputs])
        parts[name] = compile(GraphModule(module, inner.graph), inputs)
        results = outer.graph.call_module(name, tuple(outer.copies[node] for node in inputs))
        for position, node in enumerate(outputs):
            outer.copies[node] = outer.graph.call_function(operator.getitem, (results, position))
    attributes = {node.target: _attribute(node) for node in floating if node.op == "get_attr"}
    return GraphModule(attributes | parts, outer.graph)


class _Copy:
    def __init__(self) -> None:
        self.graph = Graph()
        self.copies: dict[Node, Node] = {}

    def add(self, nodes: Iterable[Node]) -> None:
        """Copies these nodes, after any views and attributes that they read and that are not copied yet."""
        for node in nodes:
            self.add(x for x in node.all_input_nodes if x not in self.copies)
            self.copies[node] = self.graph.node_copy(node, self.copies.__getitem__)


def _attribute(node: Node) -> Any:
    return operator.attrgetter(node.target)(node.graph.owning_module)


def _is_view(node: Node) -> bool:
    schema = schema_of(node.target)
    return bool(schema and not schema.is_mutable and any(result.alias_info for result in schema.returns))


def _sources(node: Node, floating: Collection[Node]) -> list[Node]:
    return [found for x in node.all_input_nodes for found in (_sources(x, floating) if x in floating else [x])]


def _consumers(node: Node, floating: Collection[Node]) -> list[Node]:
    return [found for x in node.users for found in (_consumers(x, floating) if x in floating else [x])]
