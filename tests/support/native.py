"""Runs graphs as native code, and holds random ones to the interpreter."""

import contextlib
from unittest import mock

import numpy as np
import pytest

from support.ir_graphs import finish
from tensorglass.backends.cpu import kernel
from tensorglass.backends.cpu.backend import CpuBackend
from tensorglass.backends.cpu.isa import INSTRUCTION_SETS, CpuTarget
from tensorglass.backends.objects import link_schedule
from tensorglass.engine import compiler
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Graph
from tensorglass.ir.interpreter import Interpreter
from tensorglass.ir.printer import format_graph
from tensorglass.ir.types import TensorType
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.cpu import CpuExecutable
from tensorglass.runtime.cpus import cpu_named
from tensorglass.runtime.host import instruction_sets, this_cpu

HOST = this_cpu().instruction_set
NATIVE = instruction_sets()
EMULATED = {"cortex-a53": INSTRUCTION_SETS["neon"], "cortex-a76": INSTRUCTION_SETS["neon_dot"]}
"""The plainest processor for each instruction set, so that a stray instruction faults."""
MATRIX_UNITS = {"neon_fp16": INSTRUCTION_SETS["neon_fp16"], "neoverse-v1": INSTRUCTION_SETS["neon_i8mm"]}
"""These are emulated too, but differ from cortex-a76 only in their matmuls."""
VECTOR_SETS = [name for name, isa in INSTRUCTION_SETS.items() if not (isa.bfloat16_dot or isa.float16_dot)]
SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 31, 33)


def runnable_isa(name):
    """The instruction set itself where this processor has it, and else its shapes in the host's instructions."""
    wanted, host = INSTRUCTION_SETS[name], INSTRUCTION_SETS[HOST]
    if name in NATIVE:
        return wanted
    return host._replace(
        **{shape: getattr(wanted, shape) for shape in ("vector_bytes", "registers", "tiles", "multiplies_by_lane")},
        integer_dot=host.integer_dot if wanted.vector_bytes == host.vector_bytes else None,
        matrix_unit=None,
    )


def target_for(isa=HOST, threads=1):
    """A processor's name gives its real instructions, which run under qemu if they must."""
    if isa in EMULATED | MATRIX_UNITS:
        return CpuTarget.of(cpu_named(isa), threads)
    return CpuTarget.of(this_cpu(), threads)._replace(isa=runnable_isa(isa))


def isas(*quick, slow=()):
    """The host's and `quick` in the quick tier. The slow tier adds every other that this processor can execute."""
    names = dict.fromkeys([HOST, *quick, *NATIVE, *slow])
    marked = [pytest.param(name, marks=() if name in (HOST, *quick) else pytest.mark.slow) for name in names]
    return pytest.mark.parametrize("isa", marked)


def silent(*_):
    pass


def schedule(graph, target=None):
    return compiler.schedule(graph, CpuBackend(target or target_for()), silent).schedule


def build(graph, target):
    return compiler.build(graph, CpuBackend(target), Cache(False), silent)


def compile_graph(graph, target=None):
    """A function from the graph's inputs to its outputs. Threads share every kernel, however small."""
    target = target or target_for()
    with mock.patch.object(kernel, "_SHARED_CYCLES", 0):
        executable = load(schedule(graph, target), target)
    return lambda *arrays: executable.run([np.asarray(x, order="C") for x in arrays])


def load(plan, target):
    if target.isa.architecture == INSTRUCTION_SETS[HOST].architecture:
        return CpuExecutable(*link_schedule(plan, CpuBackend(target), Cache(False)), target.threads)
    from support.emulated import EmulatedProgram

    cpu = next(name for name, isa in (EMULATED | MATRIX_UNITS).items() if isa == target.isa)
    return EmulatedProgram(plan, cpu, target.threads)


def interpret(graph, *arrays):
    return list(Interpreter().run(graph, dict(zip(graph.input_names, arrays, strict=True))).values())


def assert_close(got, want, tolerance=0.0):
    """Floats to `tolerance` of the largest finite value, or of 1, and a narrow type to one more rounding."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    dtype = DType.of(want.dtype)
    if not dtype.is_float:
        np.testing.assert_array_equal(got.astype(dtype.wide.numpy), want.astype(dtype.wide.numpy))
        return
    with np.errstate(invalid="ignore"):
        got, want = got.astype(np.float64), want.astype(np.float64)
    rounding = {DType.F16: 2**-10, DType.BF16: 2**-7}.get(dtype, 0) if tolerance else 0
    scale = np.abs(want[np.isfinite(want)]).max(initial=1) * (1e-8 if dtype is DType.F64 else 1)
    np.testing.assert_allclose(got, want, rtol=rounding, atol=tolerance * scale)


class Trial:
    """One random graph. Each symbolic size has a value for each of the runs that share one compilation."""

    RUNS = 3

    def __init__(self, seed):
        self.graph = Graph()
        self.feeds = [[] for _ in range(self.RUNS)]
        self._sizes = [{} for _ in range(self.RUNS)]
        self.reseed(seed)

    def reseed(self, seed):
        self.rng = np.random.default_rng(seed)
        self._symbolic = self.chance(0.5)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def size(self, choices=SIZES, empty=True):
        symbolic = self._symbolic and self.chance(0.6)
        values = [0 if empty and self.chance(0.1 if symbolic else 0.03) else self.pick(*choices) for _ in self.feeds]
        if not symbolic:
            return values[0]
        symbol = dims.symbol(f"n{len(self._sizes[0])}")
        for sizes, value in zip(self._sizes, values, strict=True):
            sizes[dims.as_symbol(symbol)] = value
        self.dense([symbol], DType.BOOL)  # a symbol gets its value from an input's shape
        return symbol

    def shape(self, least_rank=1, empty=True):
        rank = int(self.rng.integers(least_rank, 5))
        long_axis = self.rng.integers(max(rank, 1))
        longer = (*SIZES, 64, 100, 257, 2500)
        return [self.size(longer if axis == long_axis else SIZES[: 14 - 2 * rank], empty) for axis in range(rank)]

    def least(self, dim):
        return min(dims.substitute(dim, sizes) for sizes in self._sizes)

    def numbers(self, shape, dtype):
        if dtype.is_float:
            return self.rng.standard_normal(shape).astype(dtype.numpy)
        low, high = dtype.finite_range
        return self.rng.integers(max(low, -99), min(high, 99) + 1, shape).astype(dtype.numpy)

    def dense(self, shape, dtype=DType.F32, numbers=None):
        for feeds, sizes in zip(self.feeds, self._sizes, strict=True):
            actual = [dims.substitute(size, sizes) for size in shape]
            feeds.append(np.asarray(numbers(actual) if numbers else self.numbers(actual, dtype)).astype(dtype.numpy))
        declared = [n if isinstance(n, int) or dims.as_symbol(n) else tb.fresh_symbol() for n in shape]
        return tb.assume_shape(self.graph.add_input(TensorType(dtype, tuple(declared))), shape)

    def input(self, shape, dtype=DType.F32, numbers=None):
        """Often a view: transposed, reversed, broadcast, or every other element of something larger."""
        rank = len(shape)
        order = self.rng.permutation(rank).tolist() if self.chance(0.4) else list(range(rank))
        stored = [1 if self.chance(0.04) else shape[axis] for axis in order]
        if self.chance(0.2):
            axis = self.pick(rank, int(self.rng.integers(rank + 1)))
            x = tb.index_axis(self.dense([*stored[:axis], 2, *stored[axis:]], dtype, numbers), axis, 1)
        else:
            x = self.dense(stored, dtype, numbers)
        x = tb.flip(x, *(axis for axis in range(rank) if self.chance(0.07)))
        return tb.broadcast_to(tb.transpose(x, np.argsort(order).tolist()), shape)

    def operand(self, shape, dtype=DType.F32):
        """A constant or an input."""
        is_constant = dims.is_static(shape) and self.chance(0.6)
        return tb.constant(self.numbers(shape, dtype)) if is_constant else self.input(shape, dtype)

    def beside(self, x):
        """An operand that broadcasts against `x`."""
        return self.operand([self.pick(size, 1) for size in x.shape[self.rng.integers(x.rank + 1) :]], x.dtype)

    def epilogue(self, y):
        """What may follow a kernel and change how it stores its result."""
        if y.dtype is not DType.BOOL and self.chance(0.5):
            y = tb.maximum(y + self.beside(y), 0)
            y = tb.apply("gelu", y) if y.dtype.is_float and self.chance(0.3) else y
        if y.rank and self.chance(0.2):
            y = tb.concat([self.input(y.shape, y.dtype), y], int(self.rng.integers(y.rank)))
        return tb.transpose(y, self.rng.permutation(y.rank).tolist()) if self.chance(0.25) else y


def trial_of(case, seed):
    trial = Trial([seed, *case.__name__.encode()])
    with tb.Builder(trial.graph):
        finish(trial.graph, case(trial))
    return trial


def trial_of_all(cases, seed):
    """One graph for all the cases, as a program under qemu is slow to make. Also gives each result's case."""
    trial, results, sources = Trial(seed), [], []
    with tb.Builder(trial.graph):
        for case in cases:
            trial.reseed([seed, *case.__name__.encode()])
            made = case(trial)
            results += made if isinstance(made, list | tuple) else [made]
            sources += [case] * (len(results) - len(sources))
        finish(trial.graph, results)
    return trial, sources


def seeds(quick):
    """Twelve seeds in a row meet every pair of an instruction set and a thread count."""
    slow = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick, 3 * quick)]
    return pytest.mark.parametrize("seed", [*range(quick), *slow])


def check(case, seed, tolerance=0.0):
    """`case` builds a graph's results from a `Trial`."""
    trial = trial_of(case, seed)
    target = target_for(VECTOR_SETS[seed % len(VECTOR_SETS)], (1, 2, 5)[seed % 3])
    if trial.chance(0.3):
        target = target._replace(l1_bytes=4 << 10, l2_bytes=16 << 10)  # so that small problems are cut into blocks
    with explaining(f"{format_graph(trial.graph)}\n{target}"):
        wanted = [interpret(trial.graph, *feeds) for feeds in trial.feeds]
        run = compile_graph(trial.graph, target)
        for feeds, want in zip(trial.feeds, wanted, strict=True):
            with explaining(f"inputs: {[x.shape for x in feeds]}"):
                for a, b in zip(run(*feeds), want, strict=True):
                    assert_close(a, b, tolerance)


@contextlib.contextmanager
def explaining(note):
    try:
        yield
    except Exception as error:
        error.add_note(note)
        raise
