"""Measures the most arithmetic and the most memory traffic that this machine's threads can do together."""

from __future__ import annotations

import timeit

import numpy as np

from tensorglass.backends.cpu.isa import CpuTarget
from tensorglass.backends.cpu.kernel import Kernel
from tensorglass.backends.cpu.kernels import probes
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


def measure(backend: Backend[CpuTarget]) -> Limits:
    target = backend.target
    data = np.ones((_TILES, _ROW_ELEMENTS), np.float32)
    x = Tensor(Buffer(data.nbytes, "input"), DType.F32, Layout.dense(data.shape))
    out = Tensor(Buffer(4 * _TILES, "output"), DType.F32, Layout.dense((_TILES,)))

    def seconds(k: Kernel, inputs: list[Array]) -> float:
        scheduler = Scheduler(backend)
        scheduler.launch(k, out)
        plan = Schedule({"x": x}, [("out", out)], scheduler.steps)
        executable = CpuExecutable(*link_schedule(plan, backend, Cache(enabled=False)), target.threads)
        return min(timeit.repeat(lambda: executable.run(inputs), number=1, repeat=12))

    arithmetic, flops = probes.multiply_add(target, out)
    return Limits(flops / seconds(arithmetic, [data]), data.nbytes / seconds(probes.stream(target, x, out), [data]))
