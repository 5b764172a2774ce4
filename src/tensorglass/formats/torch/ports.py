"""The names and types of a program's inputs and outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx import Node
from torch.utils import _pytree as pytree

from tensorglass.errors import UnsupportedError
from tensorglass.formats.torch.complex_values import Complex
from tensorglass.formats.torch.operators.scalars import as_tensor
from tensorglass.formats.torch.symbols import expression_of
from tensorglass.formats.torch.tensors import element_type
from tensorglass.formats.writing import Names
from tensorglass.ir.graph import Value
from tensorglass.ir.signature import TensorSpec


class TracedPort(NamedTuple):
    name: str
    position: int
    """Among the graph's placeholders, or among its results."""
    traced: Any
    """The tensor without contents, or the number, that tracing had there."""


class TracedPorts:
    def __init__(self, program: ExportedProgram) -> None:
        signature, names = program.graph_signature, Names()
        placeholders = program.graph.find_nodes(op="placeholder")
        user = [(at, spec.arg) for at, spec in enumerate(signature.input_specs) if spec.kind is InputKind.USER_INPUT]
        self.inputs = [
            TracedPort(names.claim(argument.name), position, placeholders[position].meta["val"])
            for position, argument in user
            if not isinstance(argument, ConstantArgument)
        ]
        self.sources = {
            source: position
            for (position, _), sources in zip(user, _sources(program, len(user)), strict=True)
            for source in sources
        }
        """The positions of the inputs, by what guards call them."""

        results = [r.meta.get("val") if isinstance(r, Node) else r for r in program.graph.output_node().args[0]]
        own = [at for at, spec in enumerate(signature.output_specs) if spec.kind is OutputKind.USER_OUTPUT]
        paths = _leaf_paths(program.call_spec.out_spec, len(own))
        kept = [(at, path) for at, path in zip(own, paths, strict=True) if not isinstance(results[at], str | None)]
        self.outputs = [
            TracedPort(names.claim(_output_name(path, count)), position, results[position])
            for count, (position, path) in enumerate(kept)
        ]
        """The program's own, and then the new contents of each input that it writes to."""
        self.buffers: dict[str, TracedPort] = {}
        """The output that holds the next value of each."""
        for position, spec in enumerate(signature.output_specs):
            if spec.kind is not OutputKind.USER_OUTPUT and spec.target:
                port = TracedPort(names.claim(f"{spec.target}.updated"), position, results[position])
                if spec.kind is OutputKind.USER_INPUT_MUTATION:
                    self.outputs.append(port)
                else:
                    self.buffers[spec.target] = port


def spec_of(name: str, traced: Any) -> TensorSpec:
    """A number is a tensor of rank 0."""
    sizes = map(expression_of, traced.shape if isinstance(traced, torch.Tensor) else ())
    try:
        return TensorSpec(name, element_type(traced), tuple(s if isinstance(s, int) else str(s) for s in sizes))
    except UnsupportedError as error:
        raise UnsupportedError(f"{name!r}: {error}") from None


def as_output(result: Any, traced: Any) -> Value:
    return result.pairs() if isinstance(result, Complex) else as_tensor(result, element_type(traced))


def _leaf_paths(tree: Any, count: int) -> list[tuple[Any, ...]]:
    """The keys and positions that lead to each leaf."""

    def walk(node: Any) -> list[tuple[Any, ...]]:
        if node.is_leaf():
            return [()]
        children = node.children()
        return [(key, *path) for key, child in zip(_keys(node), children, strict=True) for path in walk(child)]

    paths = walk(tree) if tree else []
    return paths if len(paths) == count else [()] * count


def _keys(node: Any) -> Sequence[Any]:
    context = node.context
    if node.type is pytree.namedtuple:
        context = list(context._fields)
    elif isinstance(context, list) and context and isinstance(context[0], list):  # a dataclass: its fields, and Nones
        context = context[0]
    return context if isinstance(context, list) and len(context) == node.num_children else range(node.num_children)


def _output_name(path: Sequence[Any], count: int) -> str:
    return ".".join(map(str, path)) if any(isinstance(key, str) for key in path) else f"output_{count}"


def _sources(program: ExportedProgram, count: int) -> list[list[str]]:
    """The ways in which a guard may spell each input, such as `L['x'][0]`."""
    call = program.module_call_graph[0].signature if program.module_call_graph else None
    names = (call and call.forward_arg_names) or []
    found = []
    for flat, path in enumerate(_leaf_paths(program.call_spec.in_spec, count)):
        _, first, *rest = path or (0, flat)
        roots = [f"L[{first!r}]", f"L['kwargs'][{first!r}]"]
        if isinstance(first, int):
            name = names[first] if first < len(names) else ""
            group, _, member = name.rpartition("_")  # `*inputs` are listed as inputs_0, inputs_1...
            roots = [f"L[{name!r}]", f"L[{group!r}][{member}]", f"L['args'][{first}]"]
        tails = {"".join(f"[{key!r}]" for key in rest), "".join(f".{key}" for key in rest)}
        found.append([f"L['flat_args'][{flat}]", *(root + tail for root in roots for tail in tails)])
    return found
