"""Snapshots of exported programs and FX modules. A delegate's nodes stand in its place, marked with its back end."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate, map_arg
from torch.utils import _pytree as pytree

from tensorglass.errors import UnsupportedError
from tensorglass.formats.torch.nodes import layers_of, name_of, op_type
from tensorglass.formats.torch.ports import spec_of
from tensorglass.formats.torch.symbols import expression_of
from tensorglass.formats.torch.tensors import array_of, tensor_of
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Layer
from tensorglass.observe.snapshot import GraphSnapshot, Inputs, Mark, Role, SnapshotStep

_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_IDLE = ("_assert", "sym_constrain_range", "function::alloc", "function::free")
_ENCODINGS = ("quantize_per_", "quantize_affine", "choose_qparams")
_LONGEST_DETAIL = 200


class WeightCopies:
    """Copies of tensors. One that has not changed since an earlier stage is not copied again."""

    def __init__(self) -> None:
        self._copies: dict[object, torch.Tensor] = {}

    def copy_of(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return copy.deepcopy(value)
        tensor = value.detach()
        if type(tensor) is not torch.Tensor or tensor.is_meta or tensor.layout is not torch.strided:
            return tensor.clone()
        key = tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.device
        if key not in self._copies or not torch.equal(self._copies[key], tensor):
            self._copies[key] = tensor.clone()
        return self._copies[key]


class FxSnapshot(GraphSnapshot):
    engine = "PyTorch"

    def __init__(self, source: ExportedProgram | GraphModule, weights: WeightCopies) -> None:
        self.steps, self._weights = [], weights
        self._calls: dict[SnapshotStep, tuple[Callable[..., Any], Any, Any]] = {}
        self._constants: dict[SnapshotStep, Any] = {}
        self._traced: dict[SnapshotStep, Any] = {}
        self._graphs: list[object] = []  # kept alive, so that no other graph gets the `id` that a mark holds
        self._partitions = 0
        self._arguments = [self._argument(node) for node in _user_placeholders(source)]
        results = pytree.tree_leaves(self._add(source, self._arguments))
        self.outputs = [result for result in results if isinstance(result, SnapshotStep)]
        self.output_places = [place for place, result in enumerate(results) if isinstance(result, SnapshotStep)]
        try:
            self.inputs = [spec_of(step.name, traced) for step, traced in self._traced.items()]
        except UnsupportedError:
            self.inputs = None
        if given := getattr(source, "example_inputs", None):
            self.example = self.inputs_from(pytree.tree_leaves(given))

    def inputs_from(self, leaves: Sequence[Any]) -> Inputs | None:
        """Those that export fixed, such as flags, are left out."""
        if len(leaves) != len(self._arguments):
            return None
        arrays = [
            _array(leaf) for leaf, ours in zip(leaves, self._arguments, strict=True) if isinstance(ours, SnapshotStep)
        ]
        copies = [array.copy(order="K") for array in arrays if array is not None]
        return copies if len(copies) == len(arrays) else None

    def arguments(self, inputs: Inputs) -> list[Any]:
        """The inverse of `inputs_from`."""
        given = {step: _as_traced(array, self._traced[step]) for step, array in zip(self._traced, inputs, strict=True)}
        return [given[each] if isinstance(each, SnapshotStep) else each for each in self._arguments]

    def trace(self, inputs: Inputs) -> Iterator[tuple[SnapshotStep, Array]]:
        pairs = zip(self._arguments, self.arguments(inputs), strict=True)
        live = {step: value for step, value in pairs if isinstance(step, SnapshotStep)}
        last_reader = {read: step for step in self.steps for read in step.inputs}

        def value_of(item: Any) -> Any:
            if not isinstance(item, SnapshotStep):
                return item
            if item not in live:  # a run may write to buffers, so it has its own
                stored = self._constants[item]
                live[item] = stored.clone() if isinstance(stored, torch.Tensor) else copy.deepcopy(stored)
            return live[item]

        for step in self.steps:
            if call := self._calls.get(step):
                function, args, kwargs = map_aggregate(call, value_of)
                with torch.no_grad(), torch.random.fork_rng(devices=[]):  # a dropout must not draw the script's numbers
                    live[step] = function(*args, **kwargs)
            elif step.role == "constant" and step not in self.outputs:
                continue
            if (array := _array(value_of(step))) is not None:
                yield step, array
            for done in (step, *step.inputs):
                if last_reader.get(done, step) is step:
                    live.pop(done, None)

    def _argument(self, node: Node) -> Any:
        traced = node.meta.get("val")
        if "val" in node.meta and not isinstance(traced, (torch.Tensor, *_NUMBERS)):
            return traced
        self.steps.append(step := SnapshotStep(node.name, "input", "input", _type_of(traced)))
        self._traced[step] = traced
        return step

    def _constant(self, name: str, value: Any) -> SnapshotStep:
        self.steps.append(step := SnapshotStep(name, "constant", "constant", _type_of(value)))
        self._constants[step] = self._weights.copy_of(value)
        return step

    def _add(self, source: ExportedProgram | GraphModule, arguments: Sequence[Any], backend: str = "") -> list[Any]:
        """Adds a step for each node of `source`, and returns the user's outputs."""
        module = source.graph_module if isinstance(source, ExportedProgram) else source
        self._graphs.append(module.graph)
        values: dict[Node, Any] = dict(zip(_user_placeholders(source), arguments, strict=True))
        values |= {node: self._constant(name, value) for node, name, value in _lifted(source)}
        layers, partition = layers_of(module), self._partitions if backend else 0
        for node in module.graph.nodes:
            if node.op == "get_attr":
                found = operator.attrgetter(node.target)(module)
                values[node] = found if _is_delegate(found) else self._constant(node.target, found)
            elif node.op.startswith("call") and not _is_idle(node):
                args, kwargs = map_arg((node.args, node.kwargs), values.get)
                if args and _is_delegate(args[0]):
                    self._partitions, self.is_partitioned = self._partitions + 1, True
                    values[node] = self._add(args[0].original_module, args[1:], args[0].backend_id)
                elif node.target is operator.getitem and isinstance(args[0], list):  # a delegate's results
                    values[node] = args[0][args[1]]
                else:
                    values[node] = step = self._call(module, node, args, kwargs)
                    step.layer = layers.get(node) or Layer(
                        node.target if node.op == "call_module" else node.name, step.op
                    )
                    step.backend, step.partition = backend, partition
        return _user_results(source, map_arg(module.graph.output_node().args[0], values.get))

    def _call(self, module: GraphModule, node: Node, args: Any, kwargs: Any) -> SnapshotStep:
        step = SnapshotStep(node.name, str(node.target), "op", _type_of(node.meta.get("val")), marks=_marks(node))
        function = node.target
        if node.op == "call_method":
            function = functools.partial(_call_method, node.target)
        elif node.op == "call_function":
            step.op = op_type(node).removeprefix("python::").removeprefix("quantized_decomposed::")
            step.role = _role(node)
            step.details = {"target": name_of(node.target), "arguments": _settings(node)}
        else:
            callee = module.get_submodule(node.target)
            step.op, step.role = type(callee).__name__, _module_role(callee)
            step.details = _statistics(callee)
            function = _unchanged if step.role == "observer" else functools.partial(_call_copy, copy.deepcopy(callee))
        map_aggregate((args, kwargs), lambda item: step.inputs.append(item) if isinstance(item, SnapshotStep) else None)
        if node.target is operator.getitem and step.inputs and "qparams" in step.inputs[0].op:
            step.role = "encoding"
        self.steps.append(step)
        self._calls[step] = function, args, kwargs
        return step


def _user_placeholders(source: ExportedProgram | GraphModule) -> list[Node]:
    nodes = [node for node in source.graph.nodes if node.op == "placeholder"]
    if not isinstance(source, ExportedProgram):
        return nodes
    specs = source.graph_signature.input_specs
    return [node for node, spec in zip(nodes, specs, strict=True) if spec.kind is InputKind.USER_INPUT]


def _lifted(source: ExportedProgram | GraphModule) -> Iterator[tuple[Node, str, Any]]:
    if isinstance(source, ExportedProgram):
        stored = {**source.constants, **source.state_dict}
        nodes = (node for node in source.graph.nodes if node.op == "placeholder")
        for node, spec in zip(nodes, source.graph_signature.input_specs, strict=True):
            if spec.kind is not InputKind.USER_INPUT:
                yield node, spec.target or node.name, stored.get(spec.target)


def _user_results(source: ExportedProgram | GraphModule, results: Any) -> list[Any]:
    if not isinstance(source, ExportedProgram):
        return [results]
    specs = source.graph_signature.output_specs
    if len(results) != len(specs):  # to_executorch drops these from the graph, and not from the signature
        specs = [spec for spec in specs if spec.kind is not OutputKind.BUFFER_MUTATION]
    return [result for result, spec in zip(results, specs, strict=True) if spec.kind is OutputKind.USER_OUTPUT]


def _is_delegate(value: Any) -> bool:
    return isinstance(value, torch.nn.Module) and hasattr(value, "backend_id") and hasattr(value, "original_module")


def _is_idle(node: Node) -> bool:
    """Checks and allocations, which compute none of the model's values."""
    if node.op == "call_function":
        return any(word in name_of(node.target) for word in _IDLE)
    return bool(node.target == "_guards_fn")


def _role(node: Node) -> Role:
    if any(word in name_of(node.target) for word in _ENCODINGS):
        return "encoding"
    if isinstance(node.meta.get("val"), _NUMBERS):
        return "size"
    is_tuple = node.all_input_nodes and isinstance(node.all_input_nodes[0].meta.get("val"), list | tuple)
    return "part" if node.target is operator.getitem and is_tuple else "op"


def _module_role(module: torch.nn.Module) -> Role:
    """By name, since torch and torchao each have these classes."""
    bases = {base.__name__ for base in type(module).__mro__}
    if "FakeQuantizeBase" in bases:
        return "encoding"
    return "observer" if bases & {"ObserverBase", "AffineQuantizedObserverBase"} else "op"


def _statistics(module: torch.nn.Module) -> dict[str, str]:
    low, high = getattr(module, "min_val", None), getattr(module, "max_val", None)
    if not isinstance(low, torch.Tensor) or not isinstance(high, torch.Tensor):
        return {}
    has_run = low.numel() and low.min() <= high.max()
    return {"range": f"{low.min().item():.6g} to {high.max().item():.6g}" if has_run else "not calibrated"}


def _marks(node: Node) -> list[Mark]:
    marks, sources = [Mark(id(node.graph), node.name)], list(node.meta.get("from_node") or ())
    for source in sources:
        marks.append(Mark(source.graph_id, source.name))
        sources += source.from_node
    return marks


def _settings(node: Node) -> str:
    words = [*map(str, node.args), *(f"{name}={value}" for name, value in node.kwargs.items())]
    return ", ".join(words)[:_LONGEST_DETAIL]


def _type_of(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_type_of, value))
    try:
        return spec_of("", value).describe()
    except UnsupportedError:
        return ""


def _array(value: Any) -> Array | None:
    """An array that shares the tensor's memory, or None if NumPy can't hold the value."""
    if isinstance(value, bool | int | float | np.ndarray):
        return np.asarray(value)
    if type(value) not in (torch.Tensor, torch.nn.Parameter) or value.is_meta:
        return None
    try:
        array = array_of(value)
    except UnsupportedError:
        return None
    if any(size > 1 and not stride for size, stride in zip(array.shape, array.strides, strict=True)):
        array.flags.writeable = False
    return array


def _as_traced(array: Array, traced: Any) -> Any:
    if isinstance(traced, _NUMBERS):
        return array.item()
    tensor = tensor_of(np.array(array, order="C"))
    if traced is None:
        return tensor
    strides = list(map(expression_of, traced.stride()))  # comparing a SymInt would add a guard to the user's program
    is_channels_last = traced.ndim == 4 and strides[1] == 1 and strides[3] != 1
    return tensor.to(traced.device, memory_format=torch.channels_last if is_channels_last else torch.preserve_format)


def _unchanged(value: Any) -> Any:
    return value


def _call_copy(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
    """Calls a copy, since a fake quantizer updates its range on every call."""
    return copy.deepcopy(module)(*args, **kwargs)


def _call_method(name: str, receiver: Any, *args: Any, **kwargs: Any) -> Any:
    return getattr(receiver, name)(*args, **kwargs)
