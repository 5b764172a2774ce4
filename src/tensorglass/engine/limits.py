"""Measures the most arithmetic and the most memory traffic that this machine's threads can do together."""

from __future__ import annotations

import timeit
from typing import NamedTuple

import numpy as np

from tensorglass.cpu import backend
from tensorglass.cpu.kernel import Kernel
from tensorglass.cpu.kernels import probes
from tensorglass.cpu.schedule import Schedule
from tensorglass.cpu.scheduler import Scheduler
from tensorglass.cpu.tensors import Buffer, Tensor
from tensorglass.engine import compiler
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.layout import Layout
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.executable import Executable

_TILES = 256
_ROW_ELEMENTS = 1 << 18
"""With `_TILES` rows, 256 MiB: more than any cache holds."""


class Limits(NamedTuple):
    flops_per_second: float
    bytes_per_second: float


def measure_limits(threads: int) -> Limits:
    target = compiler.host_target(threads)
    data = np.ones((_TILES, _ROW_ELEMENTS), np.float32)
    x = Tensor(Buffer(data.nbytes, "input"), DType.F32, Layout.dense(data.shape))
    out = Tensor(Buffer(4 * _TILES, "output"), DType.F32, Layout.dense((_TILES,)))

    def seconds(k: Kernel, inputs: list[Array]) -> float:
        scheduler = Scheduler(target)
        scheduler.launch(k, out)
        plan = Schedule({"x": x}, [("out", out)], scheduler.steps)
        executable = Executable(*backend.build(plan, target.isa, Cache(enabled=False), lambda *_: None), threads)
        return min(timeit.repeat(lambda: executable.run(inputs), number=1, repeat=12))

    arithmetic, flops = probes.multiply_add(target, out)
    return Limits(flops / seconds(arithmetic, [data]), data.nbytes / seconds(probes.stream(target, x, out), [data]))
