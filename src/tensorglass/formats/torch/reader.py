"""Walks an FX graph and calls each operator's function."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.layers import LayerContext
from tensorglass.formats.torch.arguments import bind
from tensorglass.formats.torch.complex_values import Complex
from tensorglass.formats.torch.nodes import layers_of, name_of, op_type, operator_for, schema_of, twin_of
from tensorglass.formats.torch.preparation import require_known
from tensorglass.formats.torch.registry import find
from tensorglass.formats.torch.tensors import array_of, dtype_of
from tensorglass.ir import build as tb
from tensorglass.ir.dims import Expr
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value

_READS_MEMORY_ORDER = ("as_strided", "as_strided_copy", "as_strided_scatter")


class Reader:
    def __init__(self, module: GraphModule) -> None:
        require_known(module)
        self._module, self._layers, self._context = module, layers_of(module), LayerContext()

    def read(self, arguments: Sequence[Any]) -> list[Any]:
        """Adds to the current graph. There is an argument for each placeholder."""
        return self._read_module(self._module, *arguments)

    def _read_module(self, module: GraphModule, *arguments: Any) -> list[Any]:
        given = zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True)
        values = {node: unpaired(argument, node.meta.get("val")) for node, argument in given}
        builder = tb.current()
        provenance = builder.provenance
        for node in module.graph.nodes:
            if node.op == "get_attr":
                values[node] = self._attribute(operator.attrgetter(node.target)(module))
            elif node.op == "call_function":
                operands = functools.partial(_operands, node, values)
                with self._context.reading(self._layers[node], operands):
                    values[node] = read_call(node, values)
                if isinstance(values[node], Value):
                    values[node].names.append(self._layers[node].name)
            elif node.op not in ("placeholder", "output"):
                raise UnsupportedError(f"the node {node.name!r} is a {node.op}, which torch.export never leaves")
        builder.provenance = provenance
        results = map_arg(module.graph.output_node().args[0], values.__getitem__)
        return list(results) if isinstance(results, list | tuple) else [results]

    def _attribute(self, attribute: Any) -> Any:
        if isinstance(attribute, GraphModule):
            return functools.partial(self._read_module, attribute)
        return unpaired(tb.constant(array_of(attribute)), attribute) if torch.is_tensor(attribute) else attribute


def read_call(node: Node, values: Mapping[Node, Any]) -> Any:
    """`values` has what each of the node's operands became."""
    found, recorded, schema = operator_for(node.target), node.meta.get("val"), schema_of(node.target)
    assert found
    args, kwargs = map_arg(node.args, values.__getitem__), map_arg(node.kwargs, values.__getitem__)
    if op_type(node) in _READS_MEMORY_ORDER:
        _require_row_major(node.all_input_nodes[0])
    if schema and any(_is_complex(source.meta.get("val")) for source in (node, *node.all_input_nodes)):
        found = find(f"complex::{name_of(twin_of(node.target)).removeprefix('aten::')}")
        if found is None:
            raise UnsupportedError("it is not supported on complex tensors")
    dtype = _first_dtype(recorded) if found.promote or "result" in found.keywords else None
    if schema:
        count = len(recorded) if isinstance(recorded, list | tuple) else 1
        result = found.call(bind(schema, args, kwargs, found.promote, dtype), result=dtype, count=count)
    else:
        result = found.convert(*args, **kwargs)
    if node.target is operator.getitem and result is None and node.users:
        raise UnsupportedError(f"result {node.args[1]} of {op_type(node.all_input_nodes[0])} is not supported")
    return _conformed(result, recorded)


def _operands(node: Node, values: dict[Node, Any]) -> dict[str, Any]:
    return {source.name: values[source] for source in node.all_input_nodes}


def _is_complex(recorded: Any) -> bool:
    return isinstance(recorded, torch.Tensor) and recorded.is_complex()


def unpaired(given: Any, recorded: Any) -> Any:
    """A complex input or weight arrives with a last axis for its two parts."""
    return Complex.of_pairs(given) if _is_complex(recorded) and isinstance(given, Value) else given


def _first_dtype(recorded: Any) -> DType | None:
    first = recorded[0] if isinstance(recorded, list | tuple) and recorded else recorded
    return dtype_of(first.dtype.to_real()) if isinstance(first, torch.Tensor) else None


def _require_row_major(node: Node) -> None:
    recorded = node.meta["val"]
    if not recorded.is_contiguous() or recorded.storage_offset() != 0:
        raise UnsupportedError("its operand must be contiguous, and start where its storage does")


def _conformed(result: Any, recorded: Any) -> Any:
    """With the element type and the fixed sizes that PyTorch recorded."""
    if isinstance(result, list | tuple) and isinstance(recorded, list | tuple):
        padded = [*result, *[None] * (len(recorded) - len(result))]
        return [_conformed(*pair) for pair in zip(padded, recorded, strict=False)]
    if not isinstance(recorded, torch.Tensor) or result is None:
        return result
    if isinstance(result, Complex):
        return result.map(lambda part: _conformed(part, recorded)) if recorded.is_complex() else result.real
    if isinstance(result, int | float | Expr):
        result = tb.scalar(result, dtype_of(recorded.dtype))
    if result.rank != recorded.ndim:
        raise ModelError(f"it gives {result.type}, but was exported with a result of rank {recorded.ndim}")
    shape = [want if isinstance(want, int) else have for have, want in zip(result.shape, recorded.shape, strict=True)]
    return tb.cast(tb.assume_shape(result, shape), dtype_of(recorded.dtype.to_real()))
