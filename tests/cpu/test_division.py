"""A kernel divides by a symbolic size through its reciprocal, which must be exact for any index."""

import numpy as np
import pytest
from support import native

from tensorglass.backends.cpu.backend import CpuBackend
from tensorglass.backends.cpu.kernel import Kernel
from tensorglass.ir import dims
from tensorglass.ir.dtypes import DType
from tensorglass.ir.layout import Layout
from tensorglass.schedule.scheduler import Scheduler
from tensorglass.schedule.steps import Schedule
from tensorglass.schedule.tensors import Buffer, Tensor

COUNT = 64


def integers(role, *shape):
    return Tensor(Buffer(8 * dims.product(shape), role), DType.I64, Layout.dense(shape))


@pytest.fixture(scope="module")
def divide():
    target, size = native.target_for(), dims.symbol("size")
    flat, empty, out = integers("input", COUNT), integers("input", size, 0), integers("output", COUNT, 2)
    k, scheduler = Kernel("divide", target), Scheduler(CpuBackend(target))
    with k.loop(0, COUNT) as i:
        for axis, index in enumerate(k.unflatten((k.pointer(flat) + i).load(), [2, size])):
            (k.pointer(out) + i * 2 + axis).store(index)
    scheduler.launch(k, out)
    program = native.load(Schedule({"flat": flat, "empty": empty}, [("out", out)], scheduler.steps), target)
    return lambda dividends, divisor: program.run([np.array(dividends), np.empty((divisor, 0), np.int64)])[0]


@pytest.mark.parametrize("divisor", [1, 2, 3, 7, 160, 2**31 - 1, 2**32, 2**32 + 1, 2**47 + 5])
def test_at_and_beside_multiples(divide, divisor):
    multiples = [top // divisor * divisor for top in range(2**63 - 2, 0, -(2**63) // 20)][:20]
    dividends = [0, 1, divisor, 2**63 - 1, *(multiple + step for multiple in multiples for step in (-1, 0, 1))]
    assert divide(dividends, divisor).tolist() == [list(divmod(n, divisor)) for n in dividends]
