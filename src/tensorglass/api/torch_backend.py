"""`torch.compile(module, backend="tensorglass")`, for inference.

PyTorch's AOT layer hands over a graph of ATen operators with no mutation, and writes back what a call updates. The
calls that can't be read stay with PyTorch, and each subgraph between them is compiled when it first runs.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.fx import GraphModule, Node

from tensorglass.api.torch_weights import WeightSnapshot, snapshot_of
from tensorglass.collector import collector_paused
from tensorglass.engine.devices import open_device
from tensorglass.engine.graph_cache import CachedGraph
from tensorglass.errors import InputError, ModelError
from tensorglass.formats.torch import partition
from tensorglass.formats.torch.nodes import layers_of, name_of
from tensorglass.formats.torch.ports import as_output
from tensorglass.formats.torch.preparation import lacking
from tensorglass.formats.torch.reader import Reader
from tensorglass.formats.torch.symbols import Symbols, expression_of
from tensorglass.formats.torch.tensors import array_of, as_complex, as_real, tensor_of, type_of
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Graph, Value
from tensorglass.ir.signature import NeedsInputShapesError, NeedsInputValuesError
from tensorglass.ir.types import TensorType
from tensorglass.runtime import forks
from tensorglass.runtime.device import Device, Resident
from tensorglass.samples.fitting import list_names

_MOST_SHAPES = 16
_NEEDS_GRADIENTS = (
    "tensorglass computes no gradients, so this call runs in PyTorch; "
    "call the model under torch.no_grad() or torch.inference_mode()"
)

_warned: set[tuple[str, str]] = set()


def backend(graph_module: GraphModule, example_inputs: Sequence[Any], **options: Any) -> Any:
    """The options are `compile`'s `threads`, `math` and `device`. By default it runs where the tensors are."""
    home = _home_of(example_inputs)
    settings: dict[str, Any] = {"device": str(home), "threads": None, "math": "default"}
    given = options.get("options") or {}
    if unknown := [name for name in given if name not in settings]:
        raise InputError(f"the tensorglass back end has no option {unknown[0]!r}; it has {list_names([*settings])}")
    settings |= given
    device = open_device(settings["device"], settings["threads"], settings["math"])
    if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in example_inputs):
        warnings.warn(_NEEDS_GRADIENTS, stacklevel=2)
        return graph_module.forward

    def for_inference(module: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        facts = torch._guards.TracingContext.get().fw_metadata
        assert facts
        weights = set(facts.static_input_indices) - set(facts.mutated_inp_runtime_indices)
        return _compile(module, weights, device, home)

    def for_training(module: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        warnings.warn(_NEEDS_GRADIENTS, stacklevel=2)
        return make_boxed_func(module.forward)  # type: ignore[no-any-return]

    lower = aot_autograd(inference_compiler=for_inference, fw_compiler=for_training, decompositions=_decompositions())
    with collector_paused():
        return lower(graph_module, example_inputs)


def _home_of(inputs: Sequence[Any]) -> torch.device:
    """A graph on a GPU may have some small tensors on the CPU."""
    cards = {x.device for x in inputs if isinstance(x, torch.Tensor) and x.device.type != "cpu"}
    if len(cards) > 1 or any(card.type != "cuda" for card in cards):
        places = " and ".join(sorted(map(str, cards)))
        raise InputError(f"the tensorglass back end runs on the CPU or on one NVIDIA GPU, but a tensor is on {places}")
    return next(iter(cards), torch.device("cpu"))


@functools.cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    return lacking(torch._decomp.core_aten_decompositions())


def _compile(module: GraphModule, weights: set[int], device: Device, home: torch.device) -> Callable[..., Any]:
    """`weights` are positions among the inputs."""
    fixed = {node for at, node in enumerate(module.graph.find_nodes(op="placeholder")) if at in weights}

    def compiled(part: GraphModule, inputs: list[Node]) -> _CompiledSubgraph:
        return _CompiledSubgraph(part, {at for at, node in enumerate(inputs) if node in fixed}, device)

    if refused := partition.refusals(module, home):
        layers = layers_of(module)
        _warn_of({f"{_called(node)} ({reason})": layers[node].source for node, reason in refused.items()})
    return make_boxed_func(partition.split(module, refused, compiled).forward)  # type: ignore[no-any-return]


def _called(node: Node) -> str:
    """An operator with effects comes wrapped in another."""
    target = next((x for x in node.args if isinstance(x, torch._ops.OpOverload)), node.target)
    return name_of(target).removesuffix(".default")


def _warn_of(left: Mapping[str, str]) -> None:
    """`left` has a source line for each thing that PyTorch runs. Tracing that line again does not warn again."""
    if new := [what for what, line in left.items() if (what, line) not in _warned]:
        _warned.update(left.items())
        warnings.warn(f"tensorglass leaves to PyTorch: {'; '.join(new)}", stacklevel=2)


backend.reset = _warned.clear  # type: ignore[attr-defined]  # `torch.compiler.reset` calls it


class _CompiledSubgraph(torch.nn.Module):  # type: ignore[misc]
    """Weights are compiled in as constants. One that changes is compiled in again once, then made an input."""

    def __init__(self, module: GraphModule, weights: set[int], device: Device) -> None:
        super().__init__()
        self._reader, self._in_pytorch, self._device = Reader(module), module.forward, device
        self._traced = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
        self._results = [node.meta["val"] for node in module.graph.output_node().args[0]]
        self._weights: dict[int, WeightSnapshot | None] = {at: None for at in weights if _is_fixed(self._traced[at])}
        self._changed: set[int] = set()
        self._needs_shapes = False
        self._graphs: dict[object, CachedGraph | None] = {}
        self._lock = forks.new_lock()

    def forward(self, *arguments: Any) -> Any:
        with self._lock:
            self._notice_changes(arguments)
            graph = self._graph_for(arguments)
            free = [(at, x) for at, x in enumerate(arguments) if at not in self._weights]
        if graph is None:
            return self._in_pytorch(*arguments)
        arrays = graph.run({str(at): self._argument(x) for at, x in free})
        return [
            _returned(array, traced) if torch.is_tensor(traced) else self._device.fetch(array).item()
            for array, traced in zip(arrays, self._results, strict=True)
        ]

    def _argument(self, x: Any) -> Resident:
        if not torch.is_tensor(x):
            return np.asarray(x)
        if x.is_cpu or self._device.name == "cpu":
            return array_of(x)
        with torch.cuda.device_of(x):  # PyTorch lends only a tensor that is on its current device
            return self._device.adopt(as_real(x.detach()).resolve_neg().contiguous())

    def _notice_changes(self, arguments: Sequence[Any]) -> None:
        for position, snapshot in list(self._weights.items()):
            if snapshot and snapshot.matches(arguments[position]):
                continue
            self._graphs.clear()
            if position in self._changed:
                del self._weights[position]
            else:
                self._weights[position] = snapshot_of(arguments[position])
            if snapshot:
                self._changed.add(position)

    def _graph_for(self, arguments: Sequence[Any]) -> CachedGraph | None:
        """None if calls that could each be read alone can't be compiled together."""
        key = tuple(getattr(x, "shape", x) for x in arguments) if self._needs_shapes else ()
        if key not in self._graphs:
            try:
                with collector_paused():
                    compiled = CachedGraph(self._read(arguments), self._device)
            except ModelError as error:
                if isinstance(error, NeedsInputShapesError | NeedsInputValuesError) and not self._needs_shapes:
                    self._needs_shapes = True
                    return self._graph_for(arguments)
                _warn_of({f"a part of the graph ({error})": ""})
                compiled = None
            if len(self._graphs) >= _MOST_SHAPES:
                del self._graphs[next(iter(self._graphs))]
            self._graphs[key] = compiled
        return self._graphs[key]

    def _read(self, arguments: Sequence[Any]) -> Graph:
        graph = Graph()
        with tb.Builder(graph):
            tensors = {at: self._tensor(graph, at, x) for at, x in enumerate(arguments) if torch.is_tensor(x)}
            symbols = Symbols(
                pair for at, x in tensors.items() for pair in zip(self._traced[at].shape, x.shape, strict=False)
            )
            given = [
                symbols.fitted(str(at), tensors[at], self._traced[at])
                if at in tensors
                else self._number(graph, at, x, symbols)
                for at, x in enumerate(arguments)
            ]
            graph.exit.set_inputs(map(as_output, self._reader.read(given), self._results))
        graph.output_names = [f"output_{position}" for position in range(len(graph.outputs))]
        return graph

    def _tensor(self, graph: Graph, position: int, tensor: torch.Tensor) -> Value:
        if snapshot := self._weights.get(position):
            return tb.constant(snapshot.array())
        return _add_input(graph, position, type_of(tensor if self._needs_shapes else self._traced[position]))

    def _number(self, graph: Graph, position: int, number: Any, symbols: Symbols) -> Any:
        traced = self._traced[position]
        if self._needs_shapes or not isinstance(traced, torch.SymInt | torch.SymFloat | torch.SymBool):
            return number
        if isinstance(traced, torch.SymInt) and (size := symbols.value(traced)) is not None:
            return size
        value = _add_input(graph, position, TensorType(DType.of(np.asarray(number).dtype), ()))
        return value if value.dtype.is_float else tb.dims_of(value)[0]


def _add_input(graph: Graph, position: int, type: TensorType) -> Value:
    graph.input_names.append(str(position))
    return graph.add_input(type)


def _is_fixed(traced: Any) -> bool:
    return isinstance(traced, torch.Tensor) and all(isinstance(expression_of(size), int) for size in traced.shape)


def _returned(array: Resident, traced: torch.Tensor) -> torch.Tensor:
    """Code after a graph break was traced with eager mode's order of axes in memory, and may take a view of it."""
    tensor = (tensor_of(array) if isinstance(array, np.ndarray) else torch.from_dlpack(array)).to(traced.device)
    tensor = as_complex(tensor) if traced.is_complex() else tensor
    strides = [size if isinstance(size, int) else size.node.hint for size in traced.stride()]
    if None in strides or 0 in strides or strides == sorted(strides, reverse=True):
        return tensor
    order = sorted(range(tensor.ndim), key=lambda axis: -strides[axis])
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device=tensor.device).copy_(tensor)
