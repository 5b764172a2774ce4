"""Ties the symbols that PyTorch traced with to the sizes of the inputs, and checks what it assumed of them."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from tensorglass.errors import UnsupportedError
from tensorglass.formats.torch.registry import OPERATORS
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.graph import Value

_SYNTAX = {
    "Add": "add",
    "Sub": "sub",
    "Mult": "mul",
    "FloorDiv": "floordiv",
    "Mod": "mod",
    "Div": "truediv",
    "Pow": "pow",
    "Eq": "eq",
    "NotEq": "ne",
    "Lt": "lt",
    "LtE": "le",
    "Gt": "gt",
    "GtE": "ge",
    "And": "and_",
    "Or": "or_",
    "Not": "sym_not",
    "USub": "neg",
    "min": "sym_min",
    "max": "sym_max",
}
"""The operators on sizes, by their names in Python's syntax trees."""


def expression_of(size: int | torch.SymInt) -> Any:
    """An int, or a SymPy expression."""
    expression = size if isinstance(size, int) else size.node.expr
    return int(expression) if isinstance(expression, int) or expression.is_number else expression


class Symbols:
    def __init__(self, sizes: Iterable[tuple[int | torch.SymInt, Dim]]) -> None:
        """`sizes` pairs each traced size with the one that it now has."""
        self._values: dict[Any, Dim] = {}
        pairs = [(expression_of(traced), size) for traced, size in sizes]
        symbolic = [pair for pair in pairs if not isinstance(pair[0], int)]
        for expression, size in sorted(
            symbolic, key=lambda pair: (not pair[0].is_Symbol, not isinstance(pair[1], int))
        ):
            self._solve(expression, size)

    def _solve(self, expression: Any, size: Dim) -> None:
        unknown = expression.free_symbols - self._values.keys()
        if len(unknown) == 1:
            (symbol,) = unknown
            offset, term = expression.as_coeff_Add()
            factor, rest = term.as_coeff_Mul()
            if rest == symbol and factor.is_Integer:
                self._values[symbol] = (size - int(offset)) // int(factor)

    def value(self, traced: int | torch.SymInt) -> Dim | None:
        """None if the inputs' sizes don't tell."""
        return self._evaluate(expression_of(traced))

    def _evaluate(self, expression: Any) -> Dim | None:
        if isinstance(expression, int) or expression.is_Integer:
            return int(expression)
        if not (expression.is_Add or expression.is_Mul):
            return self._values.get(expression)
        parts = [part for part in map(self._evaluate, expression.args) if part is not None]
        if len(parts) < len(expression.args):
            return None
        return sum(parts) if expression.is_Add else dims.product(parts)

    def fitted(self, name: str, value: Value, traced: torch.Tensor) -> Value:
        """An input, checked to have the sizes that the program relates to those of others."""
        shape = []
        for axis, (have, size) in enumerate(zip(value.shape, (*traced.shape, *[2] * traced.is_complex()), strict=True)):
            want = self.value(size)
            shape.append(have if want is None else want)
            message = f"axis {axis} of {_plain(name)!r} was exported as {_plain(size)}, so it must be {{}}, not {{}}"
            tb.require(dims.equal(have, shape[-1]), message, shape[-1], have)
        return tb.assume_shape(value, shape)

    def require_range(self, what: str, traced: int | torch.SymInt, size: Dim, ranges: Mapping[Any, Any]) -> None:
        if (bounds := ranges.get(expression_of(traced))) is None:
            return
        # Tracing takes every size to be at least 2, and PyTorch itself lets 0 and 1 through.
        if bounds.lower > 2:
            message = f"{_plain(what)} is {{}}, but was exported for at least {bounds.lower}"
            tb.require(dims.at_most(int(bounds.lower), size), message, size)
        if bounds.upper < dims.MAX_SIZE:
            message = f"{_plain(what)} is {{}}, but was exported for at most {bounds.upper}"
            tb.require(dims.at_most(size, int(bounds.upper)), message, size)


def require_guard(code: str, inputs: Mapping[str, Any]) -> None:
    """Checks a condition such as `L['x'].size()[0] % 2 == 0`, on which tracing chose a path. It is never executed.

    `inputs` is keyed by such sources as `L['x']`. A guard on how tensors lie in memory has no meaning here.
    """
    if ".stride()" in code or ".storage_offset()" in code:
        return
    try:
        holds = _evaluate_guard(ast.parse(code, mode="eval").body, inputs)
    except (SyntaxError, LookupError, TypeError, AttributeError, RecursionError):
        raise UnsupportedError(f"it was exported under the condition {code!r}, which can't be checked") from None
    tb.require(holds, f"the program was exported for inputs where {_plain(code)}")


def _evaluate_guard(node: ast.expr, inputs: Mapping[str, Any]) -> Any:
    def apply(name: str, *operands: ast.expr) -> Any:
        function = OPERATORS[f"python::{_SYNTAX.get(name, name)}"].convert
        values = [_evaluate_guard(operand, inputs) for operand in operands]
        return function(*values) if len(values) == 1 else functools.reduce(function, values)

    match node:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.Subscript(ast.Call(ast.Attribute(tensor, "size")), ast.Constant(int() as axis)):
            return inputs[ast.unparse(tensor)].shape[axis]
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return apply(type(op).__name__, left, right)
        case ast.Compare(left, [op, *ops], [middle, *rest]):
            return apply("And", ast.Compare(left, [op], [middle]), ast.Compare(middle, ops, rest))
        case ast.BoolOp(op, operands):
            return apply(type(op).__name__, *operands)
        case ast.UnaryOp(op, operand):
            return apply(type(op).__name__, operand)
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), operands):
            return apply(name, *operands)
    return inputs[ast.unparse(node)]


def _plain(text: object) -> str:
    """Braces in a check's message stand for its details."""
    return str(text).replace("{", "(").replace("}", ")")
