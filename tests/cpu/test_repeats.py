"""A kernel that a model repeats is written once."""

from unittest import mock

import numpy as np
import pytest
from support import native

from tensorglass.backends.cpu.kernel import Kernel
from tensorglass.ir.dtypes import DType
from tensorglass.schedule.repeats import remembering_kernels, written_once
from tensorglass.schedule.steps import Address
from tensorglass.schedule.tensors import Tensor


def vector(size=4, dtype=DType.F32):
    return Tensor.temporary(dtype, [size])


@pytest.fixture
def write():
    def add(operands, bias=0.0):
        k, out = Kernel("add", native.target_for()), vector()
        k.pointer(out).store(sum((k.pointer(x).load().to(DType.F32) for x in operands), k.constant(bias, DType.F32)))
        return k, out

    with remembering_kernels():
        yield written_once(counted := mock.Mock(wraps=add)), counted


def test_a_repeat_has_its_own_operands_and_results(write):
    once, counted = write
    calls = [[vector(), Tensor.constant(np.full(4, number, np.float32))] for number in range(3)]
    results = list(map(once, calls))
    assert counted.call_count == 1
    assert len({out.buffer for _, out in results}) == 3
    for operands, (k, out) in zip(calls, results, strict=True):
        assert k.arguments == list(map(Address.of, [out, *operands]))
        assert k.source() == counted(operands)[0].source()


def test_any_other_difference_is_written_anew(write):
    once, counted = write
    x, y = vector(), vector()
    shifted = y.with_layout(y.layout._replace(offset=1))
    for other in (y, x, vector(5), vector(dtype=DType.I32), shifted, Tensor.constant(np.ones(4, np.float32))):
        once([x, other])
    for bias in (0.0, -0.0, np.array(1.0), np.array(2.0)):
        once([x, y], bias=bias)
    assert counted.call_count == 10


def test_a_constant_cannot_be_read():
    with remembering_kernels(), pytest.raises(TypeError, match="can't read a constant"):
        written_once(Tensor.array)(Tensor.constant(np.ones(4)))
