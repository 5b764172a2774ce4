"""Turns a call's arguments into what `registry` promises to an operator's function."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from tensorglass.errors import ModelError
from tensorglass.formats.torch.complex_values import Complex
from tensorglass.formats.torch.operators.scalars import as_tensor
from tensorglass.formats.torch.registry import STORAGE_ARGUMENTS, Promotion
from tensorglass.formats.torch.tensors import dtype_of, element_type, torch_dtype
from tensorglass.ir import build as tb
from tensorglass.ir.dims import Expr
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value

_TENSORS = ("Tensor", "Optional[Tensor]")
_SCALARS = ("number", "Optional[number]")
_NEVER_PROMOTED = ("condition", "mask", "sorter")


def bind(
    schema: Any, args: Sequence[Any], kwargs: Mapping[str, Any], promote: Promotion, result: DType | None
) -> list[Any]:
    parameters = [parameter for parameter in schema.arguments if parameter.name not in STORAGE_ARGUMENTS]
    given = {parameter.name: value for parameter, value in zip(schema.arguments, args, strict=False)} | dict(kwargs)
    bound = {parameter.name: _argument(parameter, given) for parameter in parameters}
    kinds = {p.name: str(p.type) for p in parameters if bound[p.name] is not None and p.name not in _NEVER_PROMOTED}
    tensors = [name for name, kind in kinds.items() if kind in _TENSORS]
    scalars = [name for name, kind in kinds.items() if kind in _SCALARS]
    if promote == "common":
        common = _common_dtype([bound[name] for name in tensors], [bound[name] for name in scalars])
        bound |= {name: tb.cast(as_tensor(bound[name], common), common.wide) for name in tensors}
        bound |= {name: _rounded(bound[name], common) for name in scalars}
    elif promote == "result" and result:
        operands = tensors + [name for name in scalars if isinstance(bound[name], Value)]
        bound |= {name: as_tensor(bound[name], result.wide) for name in operands}
    else:
        numbers = [name for name in tensors if not isinstance(bound[name], Value | Complex | complex)]
        bound |= {name: as_tensor(bound[name], element_type(bound[name])) for name in numbers}
    return list(bound.values())


def _argument(parameter: Any, given: Mapping[str, Any]) -> Any:
    if parameter.name not in given and not parameter.has_default_value():
        raise ModelError(f"it lacks the argument {parameter.name!r}")
    value = given.get(parameter.name, parameter.default_value)
    if isinstance(value, torch.dtype):
        return dtype_of(value.to_real())
    if isinstance(value, int) and "ScalarType" in str(parameter.real_type):  # a schema holds its default as a number
        return dtype_of(torch._export.serde.serialize.deserialize_scalar_type(value + 1))
    if isinstance(value, int | Expr) and "List[int]" in str(parameter.type):
        return [value] * (parameter.N or 1)
    return value


def _rounded(scalar: Any, dtype: DType) -> Any:
    """A comparison sees a scalar as the tensor's type holds it."""
    is_exact = not isinstance(scalar, Value) and dtype is dtype.wide
    return scalar if is_exact else tb.cast(as_tensor(scalar, dtype), dtype.wide)


def _common_dtype(tensors: Sequence[Any], scalars: Sequence[Any]) -> DType:
    """Tensors with axes outrank those with none, and those outrank numbers, within each kind of type."""

    def stand_in(operand: Any) -> Any:
        if isinstance(operand, Value):
            return torch.empty((0,) * min(operand.rank, 1), dtype=torch_dtype(operand.dtype), device="meta")
        return 0 if isinstance(operand, Expr) else operand

    def join(a: Any, b: Any) -> Any:
        rank = max(getattr(a, "ndim", 0), getattr(b, "ndim", 0))
        return torch.empty((0,) * rank, dtype=torch.result_type(a, b), device="meta")

    operands: list[Any] = [*map(stand_in, tensors), *(0.0 if isinstance(s, Value) else stand_in(s) for s in scalars)]
    with torch._subclasses.fake_tensor.unset_fake_temporarily():
        return dtype_of(functools.reduce(join, operands, operands[0]).dtype)
