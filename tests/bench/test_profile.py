from collections import namedtuple

import numpy as np
import pytest
from support.float_models import with_weights
from support.native import target_for
from support.onnx_graphs import floats

import tensorglass as tg
from tensorglass.backends.cpu.isa import INSTRUCTION_SETS, CpuTarget
from tensorglass.backends.cpu.kernels import dots, probes
from tensorglass.backends.cpu.llvm import codegen
from tensorglass.bench import Profile
from tensorglass.ir.dtypes import DType
from tensorglass.ir.layout import Layout
from tensorglass.schedule.tensors import Buffer, Tensor

Kernel = namedtuple("Kernel", "kernel layers seconds calls flops bytes")
FIRST, SECOND = (("a", "Conv"), ("b", "Relu")), (("c", "Conv"), ("d", "Relu"))
PROFILE = Profile(
    [
        Kernel("pack", FIRST, 1.0, 1, 0, 5),
        Kernel("conv", FIRST, 3.0, 1, 250, 10),
        Kernel("copy", (), 8.0, 2, 0, 20),
        Kernel("conv", SECOND, 0.0, 0, 0, 0),
    ],
    flops_per_second=100,
    bytes_per_second=10,
)


def test_kernels_of_the_same_layers_share_a_row_and_a_roofline():
    first, copy, idle = PROFILE.layers
    assert (first.kernels, first.seconds, first.bound) == (("pack", "conv"), 4, "compute")
    assert (first.flops_per_second, first.bytes_per_second) == (62.5, 3.75)
    assert first.share_of_limit == pytest.approx((0.5 + 2.5) / 4)
    assert (copy.share_of_limit, copy.bound) == (0.25, "memory")
    assert idle.share_of_limit == 0


def test_kinds_come_slowest_first():
    assert [(kind.op_types, kind.seconds) for kind in PROFILE.kinds] == [((), 8), (("Conv", "Relu"), 4)]
    assert PROFILE.to_json()["seconds"] == 12


def test_a_kernel_is_judged_by_the_rate_of_its_own_arithmetic_and_never_passes_the_limit():
    kernels = [Kernel("int8 conv", FIRST, 1.0, 1, 200, 0), Kernel("cached copy", SECOND, 1.0, 1, 0, 30)]
    assert [row.share_of_limit for row in Profile(kernels, 100, 10, {"int8": 400}).layers] == [0.5, 1]


@pytest.mark.slow
def test_a_winograd_kernel_counts_the_products_that_it_makes():
    model = with_weights(
        "m (float[1, 64, 50, 50] x) => (float[1, 64, 48, 48] y) { y = Conv(x, w) }", w=floats(64, 64, 3, 3)
    )
    (kernel,) = (k for k in tg.compile(model, threads=1).profile({"x": floats(1, 64, 50, 50)}, 1) if k.flops)
    # A tile of m by n outputs takes (m + 2)(n + 2) products for each pair of channels, instead of 9mn.
    tilings = [(m + 2) * (n + 2) * (48 // m) * (48 // n) for m in (2, 3, 4) for n in (2, 3, 4)]
    assert "winograd" in kernel.kernel and kernel.flops / (2 * 64 * 64) in tilings
    assert tg.inspect(model).flops == 2 * 64 * 64 * 9 * 48 * 48


@pytest.mark.slow
@pytest.mark.parametrize("isa", ["sse4", "avx2", "avx512_vnni", "avx512_bf16", "neon", "neon_dot"])
def test_the_probes_compile_for_other_processors(isa):
    target = CpuTarget(INSTRUCTION_SETS[isa], *target_for()[1:])
    out = Tensor(Buffer(16, "output"), DType.F32, Layout.dense((4,)))
    narrow = dots.choose(target.isa, np.zeros((4, 1), np.int8)), dots.pairs(target.isa)
    for dot in filter(None, (*narrow, dots.rounding(target.isa, DType.BF16))):
        k, operations = probes.multiply_add(target, out, dot)
        assert operations == probes.multiply_add(target, out, None)[1] * 4 // dot.weights.itemsize
        assert codegen.compile_object(k.source(), isa=target.isa)
