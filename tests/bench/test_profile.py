from collections import namedtuple

import pytest

from tensorglass.bench import Profile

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
