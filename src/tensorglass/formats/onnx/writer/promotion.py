"""Type promotion. Every op of the IR takes every type, but ONNX's operators and runtimes take only some."""

from __future__ import annotations

from tensorglass.ir.dtypes import DType

_COMMON = (DType.F16, DType.F32, DType.F64, DType.I32, DType.I64)
_BYTES = (DType.I8, DType.U8)
_INTEGERS = (*_BYTES, DType.I16, DType.U16, DType.U32, DType.U64)
_STORED = (*_INTEGERS, DType.BOOL, DType.BF16)

_ALSO_TAKES = {
    **dict.fromkeys(("Concat", "Gather", "Reshape", "Slice", "Squeeze", "Unsqueeze", "Transpose"), _STORED),
    **dict.fromkeys(("Expand", "ScatterND"), (*_INTEGERS, DType.BOOL)),
    **dict.fromkeys(("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot", "Abs", "Sign", "Mod"), _INTEGERS),
    # No other type can hold a uint64 and keep its order.
    **dict.fromkeys(("Less", "LessOrEqual", "Div", "Min", "Max", "ReduceMin", "ReduceMax"), (DType.U64,)),
    **dict.fromkeys(("ArgMin", "ArgMax", "TopK", "Unique", "ScatterElements"), (DType.U64,)),
    "MaxPool": _BYTES,
    "Pad": (*_BYTES, DType.BOOL),
}


def promoted_type(op_type: str, dtype: DType) -> DType:
    """The type in which to run an operator on `dtype`. Casting back wraps an integer as its own arithmetic would."""
    if dtype in _COMMON or dtype in _ALSO_TAKES.get(op_type, ()):
        return dtype
    if dtype.is_float:
        return DType.F32
    return DType.I32 if dtype.bits < 32 else DType.I64
