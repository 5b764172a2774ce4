"""The table of MIL operators. Each is one function that builds IR.

    @operation("softmax")
    def softmax(x: Value, axis: int = -1) -> Value: ...

Its parameters are the operation's inputs, by name, and one with a default is optional. An input that the function does
not name is refused. Each argument is converted as its annotation says, which may end in `| None`:

| Annotation                  | The function gets                                                              |
| `Value`                     | a tensor, constant or not                                                      |
| `list[Value]`               | the tensors of a parameter that takes several                                  |
| `int`, `float`, `bool`      | one number, which must be known at compile time                                |
| `tuple[int, ...]` and so on | the elements of such a tensor, flattened                                       |
| `Array`                     | such a tensor whole; a weight is still mapped                                  |
| `list[Array]`               | several of them                                                                |
| `Dim`, `tuple[Dim, ...]`    | integers as dimensions, which may be symbolic or depend on data                |
| `str`, `Literal["a", "b"]`  | a string; for a `Literal`, the one that it matches in any case                 |
| `DType`                     | the type that a string such as "fp16" names                                    |
| `Any`, `list[Any]`          | whatever an earlier function returned, such as a `Listed` or a `Stacked`       |
| `MilCall`                   | no input, but the opset, the declared result types and the nested blocks       |

The annotations' names must be imported at run time. It returns one result, or a tuple or list of them. A float or
integer result is then cast to its declared element type, if that is another of the same kind.
"""

from __future__ import annotations

import functools
import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.coreml.program import ELEMENTS, MilTensorType, Operation
from tensorglass.ir import build as tb
from tensorglass.ir.dependencies import demand
from tensorglass.ir.dims import Expr
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Value

ConvertT = TypeVar("ConvertT", bound=Callable[..., Any])
_ALIASES = {"Array": np.ndarray, "Dim": Expr}
"""Classes that stand for the aliases which are only strings at run time."""


@dataclass(eq=False)
class MilState:
    """A function's input that outlives the call."""

    value: Value
    """What it holds at the point that reading has reached."""


class MilCall(NamedTuple):
    operation: Operation
    opset: int
    """The version of iOS, from 15."""
    blocks: Sequence[Callable[..., list[Any]]]
    """Each reads a nested block with these arguments, and gives its results."""
    states: Sequence[MilState] = ()
    """The states that the nested blocks may write."""

    @property
    def type(self) -> str:
        return self.operation.type

    def dtype(self) -> DType:
        """The declared element type of the first result."""
        outputs = self.operation.outputs
        if not outputs or not isinstance(type := outputs[0].type, MilTensorType):
            raise ModelError("its output 0 must be a tensor")
        return dtype_named(type.element)


@dataclass
class Operator:
    convert: Callable[..., Any]
    note: str

    def __call__(self, call: MilCall, inputs: Mapping[str, Sequence[Any]]) -> Any:
        for name in sorted(inputs.keys() - self._parameters.keys()):
            raise UnsupportedError(f"the input {name!r} is not supported")
        arguments = {}
        for name, parameter in self._parameters.items():
            if parameter.annotation is MilCall:
                arguments[name] = call
            elif inputs.get(name):
                arguments[name] = _convert_input(parameter.annotation, inputs[name], name)
            elif parameter.default is parameter.empty:
                raise ModelError(f"the input {name!r} is required")
        return self.convert(**arguments)

    @functools.cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.convert, eval_str=True, locals=_ALIASES).parameters


OPERATORS: dict[str, Operator] = {}


def operation(*names: str, note: str = "") -> Callable[[ConvertT], ConvertT]:
    """`note` states a limit, for the page of operators."""

    def register(convert: ConvertT) -> ConvertT:
        for name in names:
            assert name not in OPERATORS, name
            OPERATORS[name] = Operator(convert, note)
        return convert

    return register


def dtype_named(element: str) -> DType:
    if element not in ELEMENTS:
        raise UnsupportedError(f"the element type {element!r} is not supported")
    return ELEMENTS[element].dtype


def _convert_input(annotation: Any, arguments: Sequence[Any], name: str) -> Any:
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        (annotation,) = (option for option in typing.get_args(annotation) if option is not type(None))
    if typing.get_origin(annotation) is list:
        return [_convert(typing.get_args(annotation)[0], argument, name) for argument in arguments]
    return _convert(annotation, _sole(arguments, name), name)


def _convert(annotation: Any, argument: Any, name: str) -> Any:
    source, options = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is Any:
        return argument
    if annotation in (str, DType) or source is Literal:
        if not isinstance(argument, str):
            raise ModelError(f"the input {name!r} must be a string")
        if source is Literal:
            return _choice(argument, options, name)
        return argument if annotation is str else dtype_named(argument)
    if not isinstance(argument, Value):
        raise ModelError(f"the input {name!r} must be a tensor")
    if annotation is Value:
        return argument
    if annotation is np.ndarray:
        return _known(argument, name)
    if source is tuple:
        return tuple(_numbers(options[0], argument, name))
    return _sole(_numbers(annotation, argument, name), name)


def _choice(text: str, options: Sequence[str], name: str) -> str:
    for option in options:
        if option.lower() == text.lower():
            return option
    raise UnsupportedError(f"{name}={text!r} is not one of {', '.join(options)}")


def _numbers(kind: Any, value: Value, name: str) -> Sequence[Any]:
    if value.size == 0:
        return ()
    if kind is Expr:
        return tb.dims_of(value)
    return [kind(number) for number in _known(value, name).astype(value.dtype.wide.numpy).ravel().tolist()]


def _known(value: Value, name: str) -> Array:
    data = tb.try_evaluate(value)
    if data is None:
        raise demand(value, f"the input {name!r}")
    return data


def _sole(items: Sequence[Any], name: str) -> Any:
    if len(items) != 1:
        raise ModelError(f"the input {name!r} must be one value, but is {len(items)}")
    return items[0]
