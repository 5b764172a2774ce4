import pytest

pytest.importorskip("torch")

import torch
from support.aten_tables import ENGINES, check_table, noise
from support.torch_programs import export, run

aten = torch.ops.aten
AUTO = torch.export.Dim.DYNAMIC


@pytest.mark.parametrize("native", ENGINES)
def test_factories(native):
    def table(x):
        n = x.shape[0]
        return {
            "arange": (torch.arange(n), torch.arange(2, n), torch.arange(n, -3, -2), torch.arange(n, dtype=x.dtype)),
            "arange of floats": (torch.arange(0, 1, 0.1), torch.arange(0.5, n), torch.arange(1.0, 4.0)),
            "full": (torch.full((n, 2), 1.5), torch.full((2,), n), torch.full((), True), aten.fill(x, 3)),
            "like": (torch.full_like(x, 2.5, dtype=torch.int32), torch.zeros_like(x), torch.ones_like(x > 0)),
            "constants": (torch.zeros(n, 2), torch.ones(n, dtype=torch.int64), x.new_ones(n, dtype=torch.bool)),
            "scalar": (torch.scalar_tensor(2), torch.scalar_tensor(n, dtype=torch.int64)),
            "empty": [aten.fill(y, 1) for y in (torch.empty(n), torch.empty_like(x), aten.empty_strided([n], [2]))],
        }

    check_table(table, noise(4, 3), dynamic=[{0: AUTO}], also=[(noise(7, 3),)], native=native)


def test_random_numbers_have_their_distributions():
    def draw(x):
        return torch.rand(x.shape), torch.rand_like(x.half()), torch.randn(x.shape), torch.randperm(x.shape[0])

    x = torch.zeros(40_000)
    uniform, narrow, normal, order = run(export(draw, x), x)
    for draws in (uniform, narrow.astype(float)):
        assert 0 <= draws.min() <= draws.max() < 1
        assert draws.mean() == pytest.approx(0.5, abs=0.02)
    assert (normal.mean(), normal.std()) == pytest.approx((0, 1), abs=0.05)
    assert order.tolist() != sorted(order) == list(range(len(x)))
