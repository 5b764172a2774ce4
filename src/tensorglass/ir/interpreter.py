"""Runs a graph in NumPy. It is the reference for native code."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from tensorglass.errors import RunError
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Atom, Dim
from tensorglass.ir.dtypes import Array
from tensorglass.ir.evaluation import evaluate, rounded
from tensorglass.ir.graph import Graph, Node, Value

Sizes = dict[Atom, Dim]


class Interpreter:
    def __init__(self, round_each_op: bool = False) -> None:
        """With `round_each_op`, narrow floats are rounded after every op, as on an accelerator."""
        self._round_each_op = round_each_op
        self._ticks = {True: 0, False: random.getrandbits(63)}

    def run(self, graph: Graph, feeds: Mapping[str, Array]) -> dict[str, Array]:
        results = self._call(graph, [np.asarray(feeds[name]) for name in graph.input_names], {})
        outputs = zip(graph.output_names, results, graph.outputs, strict=True)
        return {name: np.array(rounded(result, value.dtype)) for name, result, value in outputs}

    def trace(self, graph: Graph, feeds: Mapping[str, Array]) -> Iterator[tuple[Value, Array]]:
        """Each result outside loops and branches, in order. What is written to it is what later nodes read."""
        arrays = {value: np.asarray(feeds[name]) for value, name in zip(graph.inputs, graph.input_names, strict=True)}
        for value in self._walk(graph, arrays, {}):
            arrays[value] = np.array(arrays[value])  # it may be a view of another
            yield value, arrays[value]

    def _call(self, graph: Graph, inputs: Sequence[Array], outer: Sizes) -> list[Array]:
        arrays = dict(zip(graph.inputs, inputs, strict=True))
        for _ in self._walk(graph, arrays, dict(outer)):
            pass
        return [value.data if value.is_constant else arrays[value] for value in graph.outputs]

    def _walk(self, graph: Graph, arrays: dict[Value, Array], sizes: Sizes) -> Iterator[Value]:
        """`arrays` starts with the inputs, and holds what is live. Each value is yielded as it is added."""
        _bind_sizes(graph.inputs, arrays.values(), sizes)
        uses_left = {value: len(value.uses) for value in graph.inputs}
        for node in graph.nodes:
            results = self._step(node, [v.data if v.is_constant else arrays[v] for v in node.inputs], sizes)
            _bind_sizes(node.outputs, results, sizes)
            for value, result in zip(node.outputs, results, strict=True):
                keep_wide = value.dtype.is_float and not self._round_each_op
                arrays[value] = result if keep_wide else rounded(result, value.dtype)
                uses_left[value] = len(value.uses)
                yield value
            for value in set(node.inputs) & uses_left.keys():
                uses_left[value] -= 1
                if not uses_left[value]:
                    del arrays[value]

    def _step(self, node: Node, inputs: list[Array], sizes: Sizes) -> list[Array]:
        match op := node.op:
            case ops.Bind():
                sizes.update(zip(map(_symbol, op.targets), inputs[0].tolist(), strict=True))
                return []
            case ops.Tick():
                self._ticks[op.repeatable] += 1
                return [np.array(self._ticks[op.repeatable], np.uint64)]
            case ops.If():
                return self._call(op.if_true if _value(op.condition, sizes) else op.if_false, inputs, sizes)
            case ops.Loop():
                return self._loop(op, inputs, sizes)
        try:
            return evaluate(op.map_dims(lambda dim: dims.substitute(dim, sizes)), inputs)
        except RunError as error:
            layers = ", ".join(f"{layer.op_type} node {layer.name!r}" for layer in node.provenance)
            raise RunError(f"{layers or op.name}: {error}") from None

    def _loop(self, op: ops.Loop, inputs: list[Array], sizes: Sizes) -> list[Array]:
        carried, captured = inputs[: op.carried], inputs[op.carried :]
        stacks: list[list[Array]] = [[] for _ in op.results[op.carried :]]
        for index in range(_value(op.limit, sizes)):
            go_on, *results = self._call(op.body, carried + captured, {**sizes, _symbol(op.index): index})
            carried = results[: op.carried]
            for stack, item in zip(stacks, results[op.carried :], strict=True):
                if stack and stack[0].shape != item.shape:
                    raise RunError(f"a loop can't stack shapes {list(stack[0].shape)} and {list(item.shape)}")
                stack.append(item)
            if not go_on:
                break
        unknown = {**sizes, **dict.fromkeys(map(_symbol, op.fresh), 0)}
        return carried + [
            np.stack(stack) if stack else np.zeros([_value(d, unknown) for d in type.shape], type.dtype.numpy)
            for stack, type in zip(stacks, op.results[op.carried :], strict=True)
        ]


def _bind_sizes(values: Iterable[Value], arrays: Iterable[Array], sizes: Sizes) -> None:
    for value, array in zip(values, arrays, strict=True):
        for dim, size in zip(value.shape, array.shape, strict=True):
            if symbol := dims.as_symbol(dim):
                sizes.setdefault(symbol, size)


def _symbol(dim: Dim) -> Atom:
    symbol = dims.as_symbol(dim)
    assert symbol
    return symbol


def _value(dim: Dim, sizes: Sizes) -> int:
    return dims.static([dims.substitute(dim, sizes)])[0]
