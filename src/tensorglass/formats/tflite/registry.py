"""The table of TFLite's operators. Each is one function that builds IR.

    @operator("SOFTMAX")
    def softmax(call: TfliteCall, x: Value) -> Value: ...

It gets the operation's inputs in order, and returns one result or a list of them. An input may be left out only if its
annotation ends in `| None`. Quantized inputs come as real numbers, and a result is quantized as its tensor says; the
passes turn what lies between into integer arithmetic.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.tflite.program import Operation, Tensor
from tensorglass.ir import build as tb
from tensorglass.ir.dependencies import demand
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value

ConvertT = TypeVar("ConvertT", bound=Callable[..., Any])


class Complex(NamedTuple):
    real: Value
    imaginary: Value


class Handle(NamedTuple):
    """A resource variable. Which one an operation means is always known while the model is read."""

    name: str


Datum: TypeAlias = Value | Complex | Handle
Takes: TypeAlias = Literal["reals", "weights", "codes", "anything"]
"""What an operator's function gets.

`weights` is `reals` for an operator that has a dynamic-range form. With `codes`, tensors stay as they are stored, and
complex ones are moved part by part. With `anything`, the function also gets each `Complex` and `Handle` as it is.
"""


@dataclass(frozen=True)
class TfliteCall:
    operation: Operation
    stored: Sequence[Datum | None]
    """The inputs, with quantized ones as codes."""
    state: dict[str, Value]
    """What each variable holds at the point that reading has reached."""
    read_subgraph: Callable[[int, Sequence[Datum]], list[Datum]]

    @property
    def options(self) -> Any:
        return self.operation.options

    @property
    def output(self) -> Tensor:
        return self.operation.outputs[0]

    def dtype(self, position: int = 0) -> DType:
        """The declared element type of a result."""
        return self.operation.outputs[position].dtype

    def tensor(self, position: int) -> Tensor:
        tensor = self.operation.inputs[position]
        if tensor is None:
            raise ModelError(f"its input {position} is required")
        return tensor

    def codes(self, position: int) -> Value:
        return as_value(self.stored[position])


@dataclass(frozen=True)
class Operator:
    convert: Callable[..., Any]
    takes: Takes
    is_custom: bool
    numpy_step: bool
    note: str
    parameters: Sequence[inspect.Parameter]

    def __call__(self, call: TfliteCall, inputs: Sequence[Datum | None]) -> list[Datum]:
        is_variadic = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in self.parameters)
        if len(inputs) > len(self.parameters) and not is_variadic:
            raise ModelError(f"it takes at most {len(self.parameters)} inputs, but has {len(inputs)}")
        padded = [*inputs, *[None] * (len(self.parameters) - is_variadic - len(inputs))]
        for position, datum in enumerate(padded):
            parameter = self.parameters[min(position, len(self.parameters) - 1)]
            if datum is None and not parameter.annotation.endswith("| None"):
                raise ModelError(f"its input {position} is required")
        results = self.convert(call, *padded)
        return results if isinstance(results, list) else [results]


OPERATORS: dict[str, Operator] = {}


def operator(
    *names: str, takes: Takes = "reals", is_custom: bool = False, numpy_step: bool = False, note: str = ""
) -> Callable[[ConvertT], ConvertT]:
    """`note` states a limit, for the page of operators."""

    def register(convert: ConvertT) -> ConvertT:
        _, *parameters = inspect.signature(convert).parameters.values()
        for name in names:
            assert name not in OPERATORS, name
            OPERATORS[name] = Operator(convert, takes, is_custom, numpy_step, note, parameters)
        return convert

    return register


def as_value(datum: Datum | None) -> Value:
    if not isinstance(datum, Value):
        raise UnsupportedError("it is given a complex tensor or a resource, but supports only tensors of real numbers")
    return datum


def integers(value: Value, what: str) -> list[int]:
    """The elements of a tensor that must be known at compile time."""
    data = tb.try_evaluate(value)
    if data is None:
        raise demand(value, what)
    return [int(number) for number in data.ravel().tolist()]


def integer(value: Value, what: str) -> int:
    return integers(tb.reshape(value, ()), what)[0]
