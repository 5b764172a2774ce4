"""A TFLite file: opening it, and what it declares."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.stored import checked_shape, map_model
from tensorglass.formats.tflite import tensors
from tensorglass.formats.tflite.program import Program, Quantization, Tensor
from tensorglass.formats.tflite.reader import Reader, require_known_operators
from tensorglass.formats.tflite.variables import Variables, find_variables
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Graph, Value
from tensorglass.ir.signature import Signature, StateBuffer, TensorSpec
from tensorglass.ir.types import TensorType
from tensorglass.passes.driver import remove_dead_code


class TfliteModel:
    def __init__(self, source: Path | bytes, function: str | None = None) -> None:
        """`function` is the name of a signature. Without one, inputs and outputs have their tensors' names."""
        self.function = function
        self._program = Program(map_model(source, "download or convert it again"))
        self._entry = self._program.entry(function)
        self._operations = self._program.operations([self._entry.subgraph])

    @property
    def external_files(self) -> list[Path]:
        return []

    def signature(self) -> Signature:
        buffers = []
        for name, data in self.initial_buffers().items():
            if name in self._entry.inputs or f"{name}.next" in self._entry.outputs:
                raise ModelError(f"the variable {name!r} has the name of an input or an output")
            buffers.append(StateBuffer(TensorSpec(name, DType.of(data.dtype), data.shape), f"{name}.next"))
        return Signature(
            inputs=tuple(_spec(name, x, x.declared_shape or ()) for name, x in self._entry.inputs.items()),
            outputs=tuple(_spec(name, x, x.declared_shape) for name, x in self._entry.outputs.items()),
            optional_inputs=(),
            metadata=self._metadata(),
            buffers=tuple(buffers),
        )

    def op_counts(self) -> dict[str, int]:
        return dict(Counter(operation.type for operation in self._operations).most_common())

    def initial_buffers(self) -> dict[str, Array]:
        return {name: self._variables.initial[name] for name in self._variables.written}

    def read(
        self,
        inputs: Mapping[str, TensorType],
        values: Mapping[str, Array],
        speculative: bool = False,
        any_rank: bool = False,
    ) -> Graph:
        require_known_operators(self._operations)
        entry, graph = self._entry, Graph(speculative=speculative)
        carried = [buffer for buffer in self.signature().buffers if buffer.spec.name in inputs]
        graph.input_names, graph.output_names = list(inputs), [*entry.outputs, *(x.updated for x in carried)]
        with tb.Builder(graph):
            given = {name: tb.constant(data) for name, data in {**self._variables.initial, **values}.items()}
            for name, type in inputs.items():
                given[name] = graph.add_input(type)
                given[name].names.append(name)
            state = {name: given[name] for name in self._variables.initial}
            arguments = {tensor: given[name] for name, tensor in entry.inputs.items()}
            results = Reader(self._program, state).read(entry.subgraph, arguments, list(entry.outputs.values()))
        outputs = [result for result in results if isinstance(result, Value)]
        if len(outputs) < len(results):
            raise UnsupportedError("a model's outputs must be tensors of real numbers")
        graph.exit.set_inputs([*outputs, *(state[buffer.spec.name] for buffer in carried)])
        remove_dead_code(graph)  # the transposes that `layout` has looked through
        return graph

    @functools.cached_property
    def _variables(self) -> Variables:
        return find_variables(self._program, self._entry)

    def _metadata(self) -> dict[str, Any]:
        """A caller needs the scale and the zero point to make sense of a quantized input or output."""
        quantization = {
            name: {"scale": tensor.quantization.scales[0], "zero_point": tensors.zero_of(tensor)}
            for name, tensor in {**self._entry.inputs, **self._entry.outputs}.items()
            if tensors.is_quantized(tensor)
            and isinstance(tensor.quantization, Quantization)
            and len(tensor.quantization.scales) == 1
        }
        program = self._program
        return {
            "description": program.description,
            "signatures": list(program.signatures),
            "quantization": quantization,
        }


def _spec(name: str, tensor: Tensor, declared: tuple[int, ...] | None) -> TensorSpec:
    if declared is None:
        return TensorSpec(name, tensor.dtype, None)
    checked_shape([1 if size == -1 else size for size in declared], tensor.dtype)
    shape = tuple(f"{name}.{axis}" if size == -1 else size for axis, size in enumerate(declared))
    return TensorSpec(name, tensor.dtype, shape)
