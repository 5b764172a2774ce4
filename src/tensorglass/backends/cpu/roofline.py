"""Measures the most arithmetic and the most memory traffic that this machine's threads can do together."""

from __future__ import annotations

import timeit
from collections.abc import Callable, Collection

import numpy as np

from tensorglass.backends.cpu.isa import CpuTarget
from tensorglass.backends.cpu.kernel import Kernel
from tensorglass.backends.cpu.kernels import dots, probes
from tensorglass.backends.cpu.kernels.dots import Dot
from tensorglass.backends.objects import link_schedule
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.layout import Layout
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.cpu import CpuExecutable
from tensorglass.runtime.device import Limits
from tensorglass.schedule.backend import Backend
from tensorglass.schedule.scheduler import Scheduler
from tensorglass.schedule.steps import Schedule
from tensorglass.schedule.tensors import Buffer, Tensor

_TILES = 256
_ROW_ELEMENTS = 1 << 18
"""With `_TILES` rows, 256 MiB: more than any cache holds."""
_ARITHMETIC_RUNS, _MEMORY_RUNS = 120, 12
"""The best run counts. Those of arithmetic take a millisecond or two, so some finish undisturbed on a busy machine."""
_OUT = Tensor(Buffer(4 * _TILES, "output"), DType.F32, Layout.dense((_TILES,)))
_UNIT_WORDS = {"amx": 8, "mmla": 2}
"""The words that a matrix unit multiplies at its peak, for each of float32's elements."""

_measured: dict[tuple[CpuTarget, str], float] = {}


def measure(backend: Backend[CpuTarget], kernels: Collection[str]) -> Limits:
    """With a rate for each kind of multiplication that starts the name of one of `kernels`."""
    isa = backend.target.isa

    def once(name: str, probe: Callable[..., float], *arguments: Dot | None) -> float:
        if (backend.target, name) not in _measured:
            _measured[backend.target, name] = probe(backend, *arguments)
        return _measured[backend.target, name]

    def rate_of(dot: Dot) -> float:
        if isa.matrix_unit and dot.weights in (DType.I8, DType.BF16):
            return float32 * _UNIT_WORDS[isa.matrix_unit] * dot.group
        return once(dot.name, _arithmetic, dot)

    def is_used(kind: str) -> bool:
        return any(name.startswith(f"{kind} ") for name in kernels)

    float32, quads = once("float32", _arithmetic, None), dots.choose(isa, np.zeros((4, 1), np.int8))
    narrow = {"int8": quads, "4-bit integer": quads, "8-bit integer": quads, "int16": dots.pairs(isa)}
    narrow |= {dot.name: dot for dtype in (DType.BF16, DType.F16) if (dot := dots.rounding(isa, dtype))}
    rates = {kind: rate_of(dot) for kind, dot in narrow.items() if is_used(kind)}
    if is_used("paired"):
        rates["paired"] = float32 * 3 / 2  # three terms take two multiplications
    return Limits(float32, once("memory", _bandwidth), rates)


def _arithmetic(backend: Backend[CpuTarget], dot: Dot | None) -> float:
    k, operations = probes.multiply_add(backend.target, _OUT, dot)
    return operations / _seconds(backend, k, {}, [], _ARITHMETIC_RUNS)


def _bandwidth(backend: Backend[CpuTarget]) -> float:
    data = np.ones((_TILES, _ROW_ELEMENTS), np.float32)
    x = Tensor(Buffer(data.nbytes, "input"), DType.F32, Layout.dense(data.shape))
    return data.nbytes / _seconds(backend, probes.stream(backend.target, x, _OUT), {"x": x}, [data], _MEMORY_RUNS)


def _seconds(backend: Backend[CpuTarget], k: Kernel, inputs: dict[str, Tensor], data: list[Array], runs: int) -> float:
    scheduler = Scheduler(backend)
    scheduler.launch(k, _OUT)
    plan = Schedule(inputs, [("out", _OUT)], scheduler.steps)
    executable = CpuExecutable(*link_schedule(plan, backend, Cache(enabled=False)), backend.target.threads)
    return min(timeit.repeat(lambda: executable.run(data), number=1, repeat=runs))
