"""An exported program: what it takes and gives, and the way from its graph to ours."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from tensorglass.errors import UnsupportedError
from tensorglass.formats.torch import archive
from tensorglass.formats.torch.nodes import calls, op_type
from tensorglass.formats.torch.ports import TracedPorts, as_output, spec_of
from tensorglass.formats.torch.preparation import prepared
from tensorglass.formats.torch.reader import Reader
from tensorglass.formats.torch.symbols import Symbols, require_guard
from tensorglass.formats.torch.tensors import array_of
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph, Value
from tensorglass.ir.signature import Signature, StateBuffer
from tensorglass.ir.types import TensorType


class TorchModel:
    def __init__(self, source: Path | bytes | ExportedProgram) -> None:
        self.program = archive.load(source) if isinstance(source, Path | bytes) else source

    @property
    def external_files(self) -> list[Path]:
        return []

    def signature(self) -> Signature:
        ports = self._ports
        return Signature(
            inputs=tuple(spec_of(port.name, port.traced) for port in ports.inputs),
            outputs=tuple(spec_of(port.name, port.traced) for port in ports.outputs),
            optional_inputs=(),
            metadata={"producer_name": "pytorch"},
            buffers=tuple(StateBuffer(spec_of(name, port.traced), port.name) for name, port in ports.buffers.items()),
        )

    def op_counts(self) -> dict[str, int]:
        counts = Counter(map(op_type, calls(self.program.graph_module)))
        del counts["python::getitem"]
        return dict(counts.most_common())

    def initial_buffers(self) -> dict[str, Array]:
        return {name: np.array(array_of(self._stored(name)), order="C") for name in self._ports.buffers}

    def read(
        self,
        inputs: Mapping[str, TensorType],
        values: Mapping[str, Array],
        speculative: bool = False,
        any_rank: bool = False,
    ) -> Graph:
        reader, graph = Reader(self._prepared.graph_module), Graph(speculative=speculative)
        outputs = [*self._ports.outputs, *(port for name, port in self._ports.buffers.items() if name in inputs)]
        graph.input_names, graph.output_names = list(inputs), [port.name for port in outputs]
        with tb.Builder(graph):
            given = {name: graph.add_input(type) for name, type in inputs.items()}
            given |= {name: tb.constant(data) for name, data in values.items()}
            for name, value in given.items():
                value.names.append(name)
            results = reader.read(self._arguments(given))
            graph.exit.set_inputs([as_output(results[port.position], port.traced) for port in outputs])
        return graph

    @functools.cached_property
    def _prepared(self) -> ExportedProgram:
        return prepared(self.program)

    @functools.cached_property
    def _ports(self) -> TracedPorts:
        if any(spec.kind is OutputKind.LOSS_OUTPUT for spec in self.program.graph_signature.output_specs):
            raise UnsupportedError("it is a training program; export the module for inference")
        return TracedPorts(self._prepared)

    def _stored(self, name: str) -> Any:
        program = self._prepared
        return program.state_dict[name] if name in program.state_dict else program.constants[name]

    def _arguments(self, given: Mapping[str, Value]) -> list[Any]:
        """One for each placeholder."""
        user = self._user_arguments(given)
        arguments = []
        for position, spec in enumerate(self._prepared.graph_signature.input_specs):
            if spec.kind is InputKind.USER_INPUT:
                arguments.append(user[position])
            elif spec.target is None or spec.kind is InputKind.CUSTOM_OBJ:
                raise UnsupportedError(f"its input {spec.arg.name!r} is a custom object or an effect, and not a tensor")
            elif spec.target in self._ports.buffers and spec.target in given:
                arguments.append(given[spec.target])
            else:
                arguments.append(tb.constant(array_of(self._stored(spec.target))))
                arguments[-1].names.append(spec.target)
        return arguments

    def _user_arguments(self, given: Mapping[str, Value]) -> dict[int, Any]:
        """By position, and checked against all that tracing assumed."""
        ports = self._ports.inputs
        specs = enumerate(self._prepared.graph_signature.input_specs)
        arguments: dict[int, Any] = {at: spec.arg.value for at, spec in specs if isinstance(spec.arg, ConstantArgument)}
        sizes = []
        for name, position, traced in ports:
            if isinstance(traced, torch.Tensor):
                pairs = enumerate(zip(traced.shape, given[name].shape, strict=True))
                sizes += [(f"axis {axis} of {name!r}", *pair) for axis, pair in pairs]
            elif isinstance(traced, torch.SymInt):
                (arguments[position],) = tb.dims_of(given[name])
                sizes.append((repr(name), traced, arguments[position]))
            else:
                arguments[position] = tb.condition_of(given[name]) if isinstance(traced, torch.SymBool) else given[name]
        symbols = Symbols(size[1:] for size in sizes)
        for size in sizes:
            symbols.require_range(*size, self.program.range_constraints)
        for name, position, traced in ports:
            if isinstance(traced, torch.Tensor):
                arguments[position] = symbols.fitted(name, given[name], traced)
        by_source = {source: arguments[position] for source, position in self._ports.sources.items()}
        for code in getattr(self.program, "_guards_code", ()):
            require_guard(code, by_source)
        return arguments
