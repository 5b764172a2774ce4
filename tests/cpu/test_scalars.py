"""Every scalar function and every cast, on the values at which they go wrong."""

import itertools

import numpy as np
import pytest
from support import gpu, native
from support.ir_graphs import tensor, trace

from tensorglass.backends.cpu.isa import INSTRUCTION_SETS, CpuTarget
from tensorglass.engine import compiler
from tensorglass.engine.devices import gpu_platform
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType
from tensorglass.ir.scalar import FUNCTIONS
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.gpu.code import kernels_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

APPROXIMATE = {name for name, function in FUNCTIONS.items() if function.cost > 5} - {"mod", "fmod"}
COMMON = (DType.F32, DType.F16, DType.I64, DType.I8, DType.U8, DType.BOOL)
SCALAR_SETS = ("sse4", "avx2", "avx512", "neon")
"""The others add only a dot product, which no scalar function uses."""
HERE_AND_ON_A_GPU = pytest.mark.parametrize("isa", [native.HOST, pytest.param(gpu.GPU, marks=gpu.needs_triton)])


def on_each_target(quick_dtypes):
    def marks(dtype, isa):
        is_quick = (isa == native.HOST and dtype in quick_dtypes) or (isa == "sse4" and dtype in COMMON[:2])
        return () if is_quick else pytest.mark.slow

    pairs = [*itertools.product(DType, dict.fromkeys([native.HOST, *SCALAR_SETS]))]
    pairs += [(dtype, "cortex-a53") for dtype in quick_dtypes]
    on_gpu = [pytest.param(dtype, gpu.GPU, marks=[pytest.mark.slow, gpu.needs_triton]) for dtype in DType]
    return pytest.mark.parametrize(("dtype", "isa"), [*(pytest.param(*p, marks=marks(*p)) for p in pairs), *on_gpu])


def edges(dtype):
    low, high = dtype.finite_range
    if dtype.is_float:
        sizes = [0, 1e-42, 1e-7, 0.3, 0.5, 1, 1.5, 2, 2.5, 3, 7, 100, 2**31, high, np.inf]
        return np.array([*sizes, *(-float(size) for size in sizes), np.nan]).astype(dtype.numpy)
    numbers = {low, low + 1, -7, -2, -1, 0, 1, 2, 3, 7, dtype.bits - 1, dtype.bits, high // 2 + 1, high - 1, high}
    return np.array(sorted(n for n in numbers if low <= n <= high), dtype.wide.numpy).astype(dtype.numpy)


def many_values(dtype):
    """Every value of a small type. For a large one, the ties and limits of the smaller types, and their neighbours."""
    if dtype.bits <= 16 and dtype is not DType.BOOL:
        return np.arange(2**dtype.bits, dtype=f"u{dtype.itemsize}").view(dtype.numpy)
    if not dtype.is_float:
        near = (sign * 2**power + step for sign in (1, -1) for power in range(65) for step in (-1, 0, 1))
        return np.array([n for n in near if dtype.finite_range[0] <= n <= dtype.finite_range[1]], dtype.numpy)
    fractions = np.concatenate([np.arange(32) / 32, [2**-8, 3 * 2**-8, 2**-11, 3 * 2**-11, 1 - 2**-11]])
    ties = np.ldexp(1 + fractions[:, None], np.arange(-150, 129)).ravel().astype(dtype.numpy)
    near = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    return np.concatenate([near, -near, edges(dtype)])


def compare(function, arrays, isa, labels):
    graph = trace(function, *(tensor(*x.shape, dtype=DType.of(x.dtype)) for x in arrays))
    wanted = native.interpret(graph, *arrays)
    run = gpu.compile_guarded(graph) if isa == gpu.GPU else native.compile_graph(graph, native.target_for(isa))
    results = run(*arrays)
    faults = []
    for label, got, want in zip(labels, results, wanted, strict=True):
        assert got.dtype == want.dtype
        dtype = DType.of(want.dtype)
        got, want = got.astype(dtype.wide.numpy), want.astype(dtype.wide.numpy)
        right = got == want
        if dtype.is_float and label in APPROXIMATE:
            relative = {64: 1e-14, 32: 1e-6}.get(dtype.bits, 2**-10 if dtype is DType.F16 else 2**-7)
            right = np.isclose(got, want, relative, 1e-15 if dtype.bits == 64 else 1e-7, equal_nan=True)
        elif dtype.is_float:
            # A type that lacks NaN turns it into zero, and NaN's sign means nothing.
            any_zero = label in ("min", "max") or (dtype.bits < 8 and (label in FUNCTIONS or arrays[0] != arrays[0]))
            right = (right & (any_zero | (np.signbit(got) == np.signbit(want)))) | (np.isnan(got) & np.isnan(want))
        faults += [f"{label}{[x[i] for x in arrays]} is {got[i]}, not {want[i]}" for i in np.flatnonzero(~right)[:3]]
    assert not faults, "\n".join(faults)


def functions_of(dtype):
    return [name for name, f in FUNCTIONS.items() if dtype.kind in f.kinds and f.result != "converted"]


def apply_each(x, y, condition):
    operands = {1: [x], 2: [x, y], 3: [condition, x, y]}
    return [tb.apply(name, *operands[FUNCTIONS[name].arity]) for name in functions_of(x.dtype)]


def cast_to_each(x):
    return [tb.cast(x, to) for to in DType]


@on_each_target((*COMMON, DType.F64, DType.I32, DType.U64, DType.I4))
def test_functions(dtype, isa):
    x, y = (grid.ravel() for grid in np.meshgrid(edges(dtype), edges(dtype)))
    compare(apply_each, [x, y, np.arange(len(x)) % 3 == 0], isa, functions_of(dtype))


@on_each_target((DType.F32, DType.I8))
def test_functions_of_a_constant(dtype, isa):
    numbers = (0.5, -0.5, 2, -1, -0.0, np.nan) if dtype.is_float else (0, 1, 2, dtype.finite_range[0], -1)
    names = [name for name in ("add", "sub", "div", "mod", "pow", "min", "max") if name in functions_of(dtype)]
    pairs = list(itertools.product(names, numbers))
    compare(lambda x: [tb.apply(name, x, n) for name, n in pairs], [edges(dtype)], isa, [name for name, _ in pairs])


@on_each_target((*COMMON, DType.F64, DType.BF16, DType.F8E4M3, DType.U64))
def test_casts(dtype, isa):
    compare(cast_to_each, [many_values(dtype)], isa, [f"cast to {to}" for to in DType])


@pytest.mark.parametrize("isa", dict.fromkeys([native.HOST, "sse4"]))
def test_narrow_types_widen_exactly(isa):
    for dtype in DType:
        if dtype.wide is not dtype:
            compare(lambda x: tb.cast(x, DType.F32), [many_values(dtype)], isa, [f"widen {dtype}"])


@pytest.mark.parametrize("stored", [DType.I8, DType.U8, DType.I4, DType.U16, DType.F8E4M3, DType.F8E5M2UZ])
@HERE_AND_ON_A_GPU
def test_quantization(stored, isa):
    def there_and_back(x):
        scale, zero = tb.constant(0.25, DType.F32), tb.constant(3 * stored.is_integer, stored)
        quantized = tb.apply("quantize", x, scale, zero)
        return quantized, tb.apply("dequantize", quantized, scale, zero)

    compare(there_and_back, [many_values(DType.F32)], isa, ["to integers", "back"])


@HERE_AND_ON_A_GPU
def test_bitcasts(isa):
    pairs = {DType.F32: DType.I32, DType.U16: DType.F16, DType.U8: DType.F8E4M3, DType.I64: DType.F64}
    for source, to in pairs.items():
        compare(lambda x, to=to: tb.apply("bitcast", x, to=to), [edges(source)], isa, ["bitcast"])


@pytest.mark.parametrize("isa", SCALAR_SETS)
@pytest.mark.parametrize("dtype", [pytest.param(d, marks=() if d is DType.F16 else pytest.mark.slow) for d in DType])
def test_no_function_needs_a_compilers_library(dtype, isa):
    x, condition = tensor(67, dtype=dtype), tensor(67, dtype=DType.BOOL)
    graph = trace(lambda x, y, c: apply_each(x, y, c) + cast_to_each(x), x, x, condition)
    target = CpuTarget(INSTRUCTION_SETS[isa], 32 << 10, 1 << 20, threads=1)
    program = native.build(graph, target).program
    assert not [name for _, name in program.symbols["imports"] if name.startswith("_")]


@gpu.needs_triton
@pytest.mark.slow
@pytest.mark.parametrize("dtypes", [[*DType][start::4] for start in range(4)])
def test_every_function_compiles_for_a_gpu(dtypes):
    """Triton's interpreter accepts some code that its compiler does not. A sum fuses many results into one kernel."""

    def totals(condition, *operands):
        results = (apply_each(x, tb.flip(x, 0), condition) + cast_to_each(x) for x in operands)
        return [sum(tb.cast(y, DType.F32) for y in group) for group in results]

    graph = trace(totals, *(tensor(67, dtype=dtype) for dtype in (DType.BOOL, *dtypes)))
    backend = compiler.backend_for(gpu_platform("cuda", "sm_80", "default"))
    program = compiler.build(graph, backend, Cache(enabled=False), native.silent).program
    assert {kernel.binary[:4] for kernel in kernels_of(program)} == {b"\x7fELF"}


@pytest.mark.parametrize("scale", [0.1, 1 / 3, 0.0408283, 2 - 2**-23, 1 + 2**-23, 3e-18, 7e17, 1e-40, 3e38])
@pytest.mark.parametrize(("dtype", "zero"), [(DType.U8, 131), (DType.I16, -7)])
def test_quantizing_by_a_constant_rounds_as_a_division_does(scale, dtype, zero):
    """Every input is at or beside a tie between two codes."""
    scale, (low, high) = np.float32(scale), dtype.finite_range
    with np.errstate(over="ignore"):
        ties = ((np.arange(low - 2, high + 2) - zero + 0.5) * scale).astype(np.float32)
        near = (ties.view(np.int32) + np.arange(-2, 3, dtype=np.int32)[:, None]).view(np.float32)
        x = np.append(near[~np.isnan(near)], np.float32([np.inf, -np.inf, 0, 1e-45, 3e38]))
        want = np.clip(np.rint(x / scale) + zero, low, high)
    graph = trace(lambda x: tb.apply("quantize", x, tb.constant(scale), tb.constant(zero, dtype)), tensor("n"))
    target = native.target_for()
    target = target._replace(isa=target.isa._replace(divides_slowly=target.isa.converts_float16))
    np.testing.assert_array_equal(native.compile_graph(graph, target)(x)[0], want)
