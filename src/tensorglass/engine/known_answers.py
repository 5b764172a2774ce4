"""Runs each kernel whose instructions differ between processors, and compares it with the NumPy interpreter."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorglass.engine import compiler
from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Graph, Value
from tensorglass.ir.interpreter import Interpreter
from tensorglass.ir.types import TensorType
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.device import NARROW_TYPES, Device, Gpu

F32, I32 = DType.F32, DType.I32
_ROWS, _DEPTH, _COLUMNS, _BLOCK = 7, 64, 19, 32
"""These sizes give whole tiles, and some rows and columns left over."""
_TALL, _DEEP, _WIDE = 39, 136, 51
"""These do so for a matrix unit."""
_MANY_ROWS = 8191
_TOLERANCE = 2e-5
_DECODING = "attention in a decoder"
_APPROXIMATED = ("exp", "expm1", "log", "log1p", "tanh", "erf", "sigmoid", "gelu", "gelu_tanh")


def wrong_kernels(device: Device) -> list[str]:
    """With narrow math, only those that it changes."""
    if device.platform.math in NARROW_TYPES:
        return [] if _is_right(_rounded_matmuls, _sixteenths(_TALL, _DEEP), device) else ["rounded matmul"]
    floats, codes = _normal(_ROWS, _DEPTH), _integers(DType.U8, _TALL, _DEEP)
    specials = np.array([np.nan, np.inf, -np.inf, 0, -1, 1e-3, 7, -7, *floats[0, :15]], np.float32)
    cases: dict[str, tuple[Callable[[Value], list[Value]], Array]] = {
        "float matmul": (_float_matmuls, floats),
        "integer matmul": (_integer_matmuls, codes),
        "weight-only matmul": (_weight_only_matmuls, floats),
        "depthwise convolution": (_depthwise, _normal(1, 6, 5, 5)),
        "attention": (_attention, _normal(11, 12)),
        "vector maths": (_vector_maths, specials),
    }
    if isinstance(device.platform.processor, Gpu):
        cases["convolution"] = _convolution, _normal(2, 16, 5, 7)
        cases["16-bit matmul"] = _narrow_matmuls, _integers(DType.I4, _ROWS, _DEPTH).astype(np.float32)
        cases["row reductions"] = _row_reductions, floats
        cases["one row"] = (lambda x: [*_float_matmuls(x), *_weight_only_matmuls(x)]), floats[:1]
        cases[_DECODING] = _attention, _normal(11, 12)
    return [name for name, (function, x) in cases.items() if not _is_right(function, x, device, name == _DECODING)]


def shares_work(device: Device) -> bool:
    """Whether a kernel that is large enough for many threads gives the right answer."""
    return _is_right(_float_matmuls, _normal(_MANY_ROWS, _DEPTH), device)


def _is_right(function: Callable[[Value], list[Value]], x: Array, device: Device, decodes: bool = False) -> bool:
    graph = Graph()
    with tb.Builder(graph):
        graph.exit.set_inputs(function(graph.add_input(TensorType(DType.of(x.dtype), x.shape))))
    graph.input_names, graph.output_names = ["x"], [f"y{i}" for i in range(len(graph.outputs))]
    wanted = Interpreter().run(graph, {"x": x}).values()
    backend = compiler.backend_for(device.platform, decodes=decodes)
    built = compiler.build(graph, backend, Cache(enabled=False), lambda *_: None)
    executable = device.load(built.program, built.weights)
    if decodes:  # the second run is a graph's
        executable.run([-x])
    results = executable.run([x])
    return all(_agree(got, want) for got, want in zip(results, wanted, strict=True))


def _agree(got: Array, want: Array) -> bool:
    allowed = _TOLERANCE * np.abs(want[np.isfinite(want)]).max(initial=1) if want.dtype == np.float32 else 0
    return bool(np.allclose(got, want, rtol=0, atol=allowed, equal_nan=True))


def _normal(*shape: int) -> Array:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _integers(dtype: DType, *shape: int) -> Array:
    low, high = map(int, dtype.finite_range)
    return np.random.default_rng(shape).integers(low, high + 1, shape).astype(dtype.numpy)


def _sixteenths(*shape: int) -> Array:
    """Both 16-bit floats hold these exactly."""
    return _integers(DType.I8, *shape).astype(np.float32) / 16


def _rounded_matmuls(x: Value) -> list[Value]:
    """Coarse weights would not be rounded, so these are small. The shorter sum does not suit a matrix unit."""
    return [tb.matmul(part, tb.constant(_sixteenths(n, _WIDE) / 64)) for part, n in _long_and_short(x, 6)]


def _long_and_short(x: Value, short: int) -> list[tuple[Value, int]]:
    return [(x, _DEEP), (tb.slice_axis(x, 1, 0, short), short)]


def _float_matmuls(x: Value) -> list[Value]:
    weights = _normal(_DEPTH, _COLUMNS)
    return [tb.matmul(x, tb.cast(tb.constant(weights, dtype), F32)) for dtype in (F32, DType.F16)]


def _integer_matmuls(x: Value) -> list[Value]:
    """Weights of nine bits do not fit the 8-bit instructions, and take the 16-bit ones."""
    weights = _integers(DType.I8, _DEEP, _WIDE).astype(np.int32)
    narrow = [tb.matmul(tb.cast(part, I32), tb.constant(weights[:n])) for part, n in _long_and_short(x, 12)]
    return [*narrow, tb.matmul(tb.cast(x, I32), tb.constant(2 * weights[:, :_COLUMNS] + 1))]


def _weight_only_matmuls(x: Value) -> list[Value]:
    count = _DEPTH // _BLOCK
    codes, scales = _integers(DType.U4, count, _BLOCK, _COLUMNS), _normal(count, 1, _COLUMNS)
    weights = tb.apply("dequantize", tb.constant(codes), tb.constant(scales), tb.constant(8, DType.U4))
    blocks, zero = tb.reshape(x, (x.shape[0], count, _BLOCK)), tb.constant(0, DType.I8)
    step = tb.reduce("max", tb.absolute(blocks), [-1]) / 128
    rounded = tb.apply("dequantize", tb.apply("quantize", blocks, step, zero), step, zero)
    return [tb.matmul(left, tb.reshape(weights, (_DEPTH, _COLUMNS))) for left in (x, tb.reshape(rounded, x.shape))]


def _depthwise(x: Value) -> list[Value]:
    return [tb.conv(x, tb.constant(_normal(6, 1, 3, 3)), ops.Window((1, 1), (1, 1), (1, 1), (1, 1)), groups=6)]


def _convolution(x: Value) -> list[Value]:
    return [tb.conv(x, tb.constant(_normal(_COLUMNS, 16, 3, 3)), ops.Window((1, 1), (1, 1), (1, 1), (1, 1)))]


def _narrow_matmuls(x: Value) -> list[Value]:
    """The sums are small whole numbers, which both types hold exactly."""
    weights = np.sign(_normal(_DEPTH, _COLUMNS))
    return [tb.cast(tb.matmul(tb.cast(x, t), tb.constant(weights, t)), F32) for t in (DType.F16, DType.BF16)]


def _row_reductions(x: Value) -> list[Value]:
    return [tb.softmax(x, 1), tb.norm(x, [1], 1e-5, centered=True), tb.top_indices(x, 1, 3, True)]


def _attention(x: Value) -> list[Value]:
    return [tb.matmul(tb.softmax(tb.matmul(x, tb.swap_last_axes(x)) * 0.125, -1), x)]


def _vector_maths(x: Value) -> list[Value]:
    narrowed = [tb.cast(tb.cast(x, dtype), F32) for dtype in (DType.F16, DType.I8)]
    return [*(tb.apply(name, x) for name in (*_APPROXIMATED, "sqrt", "round", "sin")), *narrowed]
