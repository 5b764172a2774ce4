"""Triton's interpreter, on the emulated GPU's memory, and corrected where it differs from a card.

Nearly all of its time goes into checking types, so a wave of programs runs in step: every value's data gets a first
axis that counts them. No kernel of ours branches or loops on its program's number. This changes Triton for the whole
process, so only the emulated GPU's child imports it.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.scalar import FUNCTIONS
from tensorglass.runtime.gpu.emulated import POISON

Locate = Callable[[Array, np.dtype[Any]], tuple[Array, Array]]

_builder, _numpy_type = interpreter.interpreter_builder, interpreter._get_np_dtype
_TF32_BITS = np.uint32(0xFFFFE000)


def install(locate: Locate) -> None:
    """`locate` gives the memory at some addresses, or raises."""
    for module in (tl, tl.core):  # Triton would do it again in every call
        interpreter._patch_lang(type("Function", (), {"__globals__": {"tl": module}}))
    interpreter.InterpretedFunction.__call__ = lambda self, *args, **kwargs: self.rewrite()(*args, **kwargs)
    tl.tensor.__bool__ = lambda _: True  # or a load would take a tile of one zero for no value at all
    tl.tensor.__index__ = lambda x: x.handle.data.item()
    _builder.options = dataclasses.replace(_builder.options, sanitize_overflow=False)

    _builder.create_make_range = lambda *bounds: TensorHandle(np.arange(*bounds[-2:], dtype=np.int32)[None], tl.int32)
    _builder.create_expand_dims = lambda x, axis: _like(x, np.expand_dims(x.data, axis + 1))
    _builder.create_trans = lambda x, order: _like(x, x.data.transpose(0, *(axis + 1 for axis in order)))
    _builder.create_reshape = lambda x, shape, _: _like(x, x.data.reshape(len(x.data), *map(int, shape)))
    _builder.create_broadcast = _broadcast
    _builder.create_splat = lambda block, x: _broadcast(
        _like(x, x.data.reshape(-1, *[1] * len(block.shape))), block.shape
    )
    tl.reduce = tl.core.reduce = _reduce
    tl.core.associative_scan, tl.range = _scan, _range

    _builder.create_masked_load = functools.partial(_load, locate)
    _builder.create_masked_store = functools.partial(_store, locate)
    _builder.create_atomic_rmw = functools.partial(_update, locate)
    _builder.cast_impl, _builder.create_dot = _cast, _dot
    tl.inline_asm_elementwise, tl.multiple_of = _assembly, _multiple_of
    for name in dir(libdevice):
        if isinstance(function := getattr(np, name, None), np.ufunc):
            setattr(libdevice, name, functools.partial(_in_float64, function))
    libdevice.erf = functools.partial(_in_float64, FUNCTIONS["erf"].numpy)


def run(kernel: Any, kinds: Iterable[str], arguments: Sequence[int], waves: Iterable[Array]) -> None:
    types = [tl.str_to_ty(kind, None) for kind in kinds]
    values = [_argument(value, kind) for value, kind in zip(arguments, types, strict=True)]
    try:
        for wave in waves:
            _builder.create_get_program_id = {0: TensorHandle(wave.astype(np.int32), tl.int32)}.get
            kernel(*values)
    except Exception as error:
        error.add_note(f"in {kernel.__name__}")
        raise


def _argument(value: int, kind: Any) -> Any:
    """NumPy refuses a size that does not fit its type. An empty tensor's address may be anything."""
    return tl.tensor(TensorHandle(np.array([value % 2**64 if kind.is_ptr() else value], _numpy_type(kind)), kind), kind)


def _like(x: Any, data: Array) -> Any:
    return TensorHandle(data, x.dtype.scalar)


def _broadcast(x: Any, shape: Sequence[int]) -> Any:
    return _like(x, np.broadcast_to(x.data, (len(x.data), *map(int, shape))))


def _tile(data: Array, element: Any) -> Any:
    return tl.tensor(TensorHandle(data, element), tl.block_type(element, list(data.shape[1:])))


def _range(*bounds: Any, **_: object) -> Iterator[Any]:
    return (tl.full((), position, tl.int32 if position < 2**31 else tl.int64) for position in range(*bounds))


def _reduce(x: Any, axis: int, combine: Any, keep_dims: bool = False, **_: object) -> Any:
    data = x.handle.data
    while data.shape[axis + 1] > 1:
        data = combine(*(_tile(half, x.dtype) for half in np.split(data, 2, axis + 1))).handle.data
    return _tile(data if keep_dims else data.squeeze(axis + 1), x.dtype)


def _scan(x: Any, axis: int, combine: Any, *_: object, **__: object) -> Any:
    function = {"_sum_combine": np.add, "_prod_combine": np.multiply}[combine.__name__]
    return _tile(function.accumulate(x.handle.data, axis + 1, x.handle.data.dtype), x.dtype)


def _lanes(mask: Any, *operands: Any) -> Sequence[Array]:
    """For all the programs. The interpreter may keep a comparison's result in its operands' type."""
    return np.broadcast_arrays(np.asarray(mask.data, bool), *(x.data for x in operands))


def _load(locate: Locate, pointers: Any, mask: Any, other: Any, *_: object) -> Any:
    """A masked lane that was given no other value holds poison."""
    element, (is_read, addresses) = pointers.get_element_ty(), _lanes(mask, pointers)
    dtype = _numpy_type(element)
    if is_read.all():
        memory, positions = locate(addresses, dtype)
        return TensorHandle(memory[positions], element)
    result = np.empty(is_read.shape, dtype)
    result[...] = np.full(dtype.itemsize, POISON, np.uint8).view(dtype) if other is None else other.data
    if is_read.any():
        memory, positions = locate(addresses[is_read], dtype)
        result[is_read] = memory[positions]
    return TensorHandle(result, element)


def _store(locate: Locate, pointers: Any, value: Any, mask: Any, *_: object, combine: Any = None) -> None:
    is_written, addresses, values = _lanes(mask, pointers, value)
    if is_written.any():
        memory, positions = locate(addresses[is_written], values.dtype)
        if combine:
            combine.at(memory, positions, values[is_written])
        else:
            memory[positions] = values[is_written]


def _update(locate: Locate, operation: Any, pointers: Any, value: Any, mask: Any, *_: object) -> Any:
    """Lanes that share an address all get the value from before any of them. No kernel reads such a result."""
    before = _load(locate, pointers, mask, None)
    _store(locate, pointers, value, mask, combine={"ADD": np.add, "FADD": np.add, "MAX": np.maximum}[operation.name])
    return before


def _assembly(text: str, constraints: str, operands: Sequence[Any], *_: object) -> Any:
    """The one instruction that `library` spells out."""
    assert text.startswith("ex2.approx.ftz.f32")
    return _in_float64(lambda x: np.where(x < -126, 0, np.exp2(x)), *operands)


def _multiple_of(x: Any, factor: int) -> Any:
    if (x.handle.data % int(factor)).any():
        raise ValueError(f"a kernel was promised a multiple of {factor}")
    return x


def _numbers(x: Any) -> Array:
    """Triton keeps bfloat16 as its bits."""
    return np.asarray(x.data.view(DType.BF16.numpy).astype(np.float32) if x.dtype.scalar == tl.bfloat16 else x.data)


def _cast(x: Any, to: Any) -> Any:
    is_bfloat16 = to.scalar == tl.bfloat16
    converted = _numbers(x).astype(DType.BF16.numpy if is_bfloat16 else _numpy_type(to.scalar))
    return TensorHandle(converted.view(np.uint16) if is_bfloat16 else converted, to.scalar)


def _dot(left: Any, right: Any, total: Any, precision: Any, *_: object) -> Any:
    """With the roundings of a tensor core, which drops what TF32 can't hold."""
    a, b = (_numbers(x).astype(total.data.dtype, order="C") for x in (left, right))
    mode = precision.name if left.dtype.scalar == tl.float32 else "IEEE"
    if mode == "TF32x3":
        high_a, high_b = (np.where(np.isfinite(x), _as_tf32(x, rounding=0x1000), x) for x in (a, b))
        correction = _as_tf32(a - high_a) @ high_b + high_a @ _as_tf32(b - high_b)
        result = high_a @ high_b + np.where(np.isnan(correction), 0, correction)
    else:
        result = _as_tf32(a) @ _as_tf32(b) if mode == "TF32" else a @ b
    return _like(total, result + total.data)


def _as_tf32(x: Array, rounding: int = 0) -> Array:
    return ((x.view(np.uint32) + np.uint32(rounding)) & _TF32_BITS).view(np.float32)


def _in_float64(function: Callable[..., Array], *operands: Any) -> Any:
    """Stands in for a function of libdevice, which the interpreter lacks."""
    x, *rest = tl.broadcast(*operands) if len(operands) == 2 else operands
    result = function(*(operand.handle.data.astype(np.float64) for operand in (x, *rest)))
    return tl.tensor(TensorHandle(result.astype(x.handle.data.dtype), x.dtype), x.type)
