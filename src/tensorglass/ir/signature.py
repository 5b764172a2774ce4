"""What a model takes and gives, in plain data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.ir.dims import format_shape
from tensorglass.ir.dtypes import DType
from tensorglass.ir.structures import Structure


class TensorSpec(NamedTuple):
    """An input or an output of a model."""

    name: str
    element: DType
    shape: tuple[int | str, ...] | None
    """A number for each fixed size, and text for each symbolic one. None if even the rank is unknown."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.element.numpy

    @property
    def type(self) -> str:
        """As ONNX Runtime writes it, such as `tensor(float)`."""
        return Structure().onnx_type(self.element)

    def describe(self) -> str:
        return f"{self.element}{'[...]' if self.shape is None else format_shape(self.shape)}"


SAMPLING = TensorSpec("?sampling", DType.F64, ("?settings",))
"""The input that a decoder gains if it chooses its own tokens. It holds the temperature, a random number in (0, 1],
top-p and top-k. Those that are not needed may be left off the end. With only the first, the best token is chosen, and
only with none are the logits given."""
NEXT_TOKEN = "?token"
"""The output that such a decoder gains. It is -1 if the logits are not finite."""


class StructureSpec(TensorSpec):
    """An input or an output that is not a tensor of numbers. Only a tensor, of strings or optional, has a shape."""

    structure: Structure

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(object) if self.structure.has_strings else self.element.numpy

    @property
    def type(self) -> str:
        return self.structure.onnx_type(self.element)

    def describe(self) -> str:
        return self.type + ("" if self.shape is None else format_shape(self.shape))


class StateBuffer(NamedTuple):
    """A tensor that a model keeps from call to call, such as a mutated PyTorch buffer or a Core ML state."""

    spec: TensorSpec
    updated: str
    """The name of the output that holds its next value. A graph has that output if it has the buffer as an input."""


class Signature(NamedTuple):
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    optional_inputs: tuple[TensorSpec, ...]
    """Those that have a stored default."""
    metadata: dict[str, Any]
    buffers: tuple[StateBuffer, ...] = ()
    """They are in none of the lists above."""
    structures: Mapping[str, Structure] = {}
    """Of the inputs and outputs that are not tensors of numbers. `inputs` lists each part of such an input."""

    def require_tensors(self, outputs: bool = True) -> Signature:
        for spec in (*self.inputs, *self.outputs * outputs):
            if spec.name in self.structures:
                raise NotATensorError(spec.name)
        return self


class NotATensorError(UnsupportedError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name!r} is not a tensor of numbers, and this needs a model that takes and gives nothing else; "
            "a scikit-learn classifier is such a model if it has numbers for labels and is exported with zipmap=False"
        )


class NeedsInputValuesError(ModelError):
    """The graph's structure depends on the values of these inputs, so it can be built only once they are known."""

    def __init__(self, names: Iterable[str], reason: str) -> None:
        self.names = sorted(names)
        super().__init__(f"{reason} depends on the value of {', '.join(map(repr, self.names))}; pin it with --value")


class NeedsInputShapesError(UnsupportedError):
    """The graph's structure depends on a symbolic size, so it may be built once the inputs' shapes are known."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"{reason}; pin the inputs with --shape")
