"""Scalar regions as Triton expressions, with exactly the interpreter's meaning."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorglass.backends.gpu.kernel import Index, Kernel, raw_type
from tensorglass.backends.minifloats import MINIFLOATS
from tensorglass.ir.dtypes import DType
from tensorglass.ir.scalar import Region, RegionStep
from tensorglass.schedule.formulas import Formula, Sink
from tensorglass.schedule.tensors import Tensor

_OPERATORS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "abs": "tl.abs({})",
    "floor": "tl.floor({})",
    "ceil": "tl.ceil({})",
    "round": "libdevice.rint({})",
    "equal": "{} == {}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "isnan": "{0} != {0}",
    "not": "~{}",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "select": "tl.where({}, {}, {})",
}
_IN_LIBRARY = {"div", "mod", "fmod", "pow", "min", "max", "sign", "sqrt", "sigmoid", "gelu", "gelu_tanh"}
_IN_LIBRARY |= {"shift_left", "shift_right"}
"""Any other function is libdevice's of the same name."""


def type_name(dtype: DType) -> str:
    return "tl.int1" if dtype is DType.BOOL else f"tl.{dtype.label}"


def filled(shape: tuple[int, ...], number: float, dtype: DType) -> str:
    if dtype.is_float and number == 0 and math.copysign(1, number) < 0:  # Triton would drop the sign
        bits = -(1 << dtype.bits - 1)
        return f"tl.full({shape}, {bits}, tl.int{dtype.bits}).to({type_name(dtype)}, bitcast=True)"
    if dtype.is_float:
        with np.errstate(over="ignore"):
            number = dtype.numpy.type(number).item()
    return f"tl.full({shape}, {number if math.isfinite(number) else f'float({str(number)!r})'}, {type_name(dtype)})"


def constant(k: Kernel, number: float, dtype: DType) -> str:
    return k.let(filled((), number, dtype), "c")


def read(k: Kernel, tensor: Tensor, at: Sequence[Index], hint: str = "x") -> str:
    """Loads elements, and converts them to the tensor's wide type."""
    return decode(k, k.load(tensor, at, hint), tensor.dtype)


def read_operand(k: Kernel, tensor: Tensor, at: Sequence[Index], dtype: DType, hint: str) -> str:
    """A whole tile for a product, which is zero where the tensor ends."""
    raw = k.load(tensor, at, hint, zero_outside=True)
    return raw if tensor.dtype is dtype else convert(k, decode(k, raw, tensor.dtype), tensor.dtype.wide, dtype)


def write(k: Kernel, tensor: Tensor, at: Sequence[Index], value: str) -> None:
    k.store(tensor, at, encode(k, value, tensor.dtype))


def evaluate(k: Kernel, formula: Formula, at: Sequence[Index], *supplied: str) -> str:
    return emit_region(k, formula.region, [*supplied, *(read(k, tensor, at) for tensor in formula.operands)])


def finish(k: Kernel, sink: Sink, at: Sequence[Index], value: str) -> None:
    write(k, sink.tensor, at, evaluate(k, sink.epilogue, at, value))


def emit_region(k: Kernel, region: Region, inputs: Sequence[str]) -> str:
    values: list[str] = []
    for step in region.steps:
        if step.function == "input":
            values.append(inputs[int(step.number)])
        elif step.function == "constant":
            values.append(constant(k, step.number, step.dtype.wide))
        else:
            values.append(
                _emit_step(k, step, [region.steps[a].dtype for a in step.args], [values[a] for a in step.args])
            )
    return values[-1]


def _emit_step(k: Kernel, step: RegionStep, types: Sequence[DType], args: Sequence[str]) -> str:
    x, source, to = args[0], types[0].wide, step.dtype
    match step.function:
        case "cast":
            return cast(k, x, source, to)
        case "bitcast":
            return decode(k, k.let(f"{encode(k, x, types[0])}.to({type_name(raw_type(to))}, bitcast=True)"), to)
        case "quantize":
            scaled = apply(k, "div", source, x, args[1])
            scaled = apply(k, "round", source, scaled) if to.is_integer else scaled
            low, high = (constant(k, bound, source) for bound in to.finite_range)
            shifted = f"{scaled} + {convert(k, args[2], to.wide, source)}"
            return cast(k, k.let(f"lib.min(lib.max({shifted}, {low}), {high})"), source, to)
        case "dequantize":
            exact = DType.I32 if source.is_integer else to.wide
            steps = k.let(f"{convert(k, x, source, exact)} - {convert(k, args[2], source, exact)}")
            return k.let(f"{convert(k, steps, exact, to.wide)} * {args[1]}")
    result = apply(k, step.function, source, *args)
    return cast(k, result, to.wide, to) if to.is_integer and to.bits < 8 else result


def apply(k: Kernel, name: str, dtype: DType, *args: str) -> str:
    """A function of values of the wide type `dtype`."""
    if dtype is DType.BOOL:
        name = {"min": "and", "max": "or"}.get(name, name)
    if name == "neg":  # some versions of Triton subtract from zero, which loses a zero's sign
        return k.let(f"{args[0]} * -1.0" if dtype.is_float else f"0 - {args[0]}")
    if name == "gelu" and dtype is DType.F32:  # a third of the instructions that erf takes
        tail = exp2(k, f"lib.log2_normal_tail({args[0]})")
        return k.let(f"{args[0]} * tl.where({args[0]} < 0, {tail}, 1 - {tail})")
    if name in _OPERATORS:
        return k.let(_OPERATORS[name].format(*args))
    return k.let(f"{'lib' if name in _IN_LIBRARY else 'libdevice'}.{name}({', '.join(args)})")


def exp2(k: Kernel, x: str, hint: str = "t") -> str:
    """Of a float32. A subnormal result may be zero."""
    return k.let(f"{'tl.exp2' if k.target.architecture.device == 'rocm' else 'lib.flushing_exp2'}({x})", hint)


def convert(k: Kernel, x: str, source: DType, to: DType) -> str:
    """Triton's own conversion, between types that it has."""
    return x if source is to else k.let(f"{x}.to({type_name(to)})")


def cast(k: Kernel, x: str, source: DType, to: DType) -> str:
    """Rounds to `to`, and gives its wide type."""
    if to is DType.BOOL:
        return x if source is to else k.let(f"{x} != 0")
    if source.is_float and to.is_integer:
        low, high = (constant(k, bound, to.wide) for bound in to.wide.finite_range)
        x, source = k.let(f"lib.saturate({x}, {low}, {high})"), to.wide
    wide = convert(k, x, source, to.wide)
    return wide if to.wide is to else decode(k, encode(k, wide, to), to)


def decode(k: Kernel, raw: str, dtype: DType) -> str:
    if raw_type(dtype) is dtype:
        return convert(k, raw, dtype, dtype.wide)
    if dtype is DType.BOOL:
        return k.let(f"{raw} != 0")
    if dtype.is_integer:
        return k.let(f"{convert(k, raw, DType.U8, dtype.wide)} << {8 - dtype.bits} >> {8 - dtype.bits}")
    return k.let(f"lib.decode_{_minifloat_call(raw, dtype)}")


def encode(k: Kernel, x: str, dtype: DType) -> str:
    if raw_type(dtype) is dtype or dtype is DType.BOOL:
        return convert(k, x, dtype.wide, raw_type(dtype))
    if dtype.is_integer:
        return k.let(f"{convert(k, x, dtype.wide, DType.U8)} & {(1 << dtype.bits) - 1}")
    return k.let(f"lib.encode_{_minifloat_call(x, dtype)}")


def _minifloat_call(x: str, dtype: DType) -> str:
    if dtype is DType.F8E8M0:
        return f"exponent({x})"
    return f"minifloat({x}, {dtype.bits}, {', '.join(map(str, MINIFLOATS[dtype]))})"
