import math

import pytest

pytest.importorskip("torch")

import torch
from support.aten_tables import ENGINES, check_table, noise

aten = torch.ops.aten
AUTO = torch.export.Dim.DYNAMIC

TIES = torch.tensor([[1, math.nan, -0.0, 0, -math.inf, 1, math.nan], [2, -3, 2, -3, math.inf, 0, -1]])


@pytest.mark.slow
def test_reductions_of_any_size():
    def table(x):
        whole, truths = (x.tanh() * 120).to(torch.int8), x > 1
        return {
            "sum": (x.sum(), x.sum((0, -1), True), x.sum([]), whole.sum(1), truths.sum(), x.sum(1, dtype=torch.int32)),
            "mean": (x.mean(), x.mean(1), x.mean((1, 2), True), whole.mean(dtype=torch.float64)),
            "prod": (x.prod(), x.prod(1, True), whole.prod(0)),
            "extremes": (x.amax(), x.amin((0, 2)), x.max(), x.min(), *x.max(1), *x.min(-1, True), *truths.max(0)),
            "positions": (x.argmax(), x.argmin(1), x.argmax(keepdim=True), whole.argmin(-1, True)),
            "any": (truths.any(), truths.any(1), truths.any((0, 1), True), truths.any(()), whole.byte().any(0)),
            "all": (truths.all(), whole.all(1), whole.all((0, 2))),
            "var": (x.var(), x.var(1, False), aten.var.correction(x, [1, 2], correction=1.5, keepdim=True)),
            "std": (x.std(1), x.std(1, correction=0), *torch.var_mean(x, 2, correction=0)),
            "logsumexp": (x * 100).logsumexp((0, 1)),
            "norms": [torch.linalg.vector_norm(x, order, 1) for order in (0, 1, 2, 3, math.inf, -math.inf)],
            "running": (x.cumsum(1), truths.cumsum(0), whole.cumsum(-1), x.cumprod(2)),
            "sort": (*x.sort(), *x.sort(1, True), *x.topk(2, 1), *x.topk(x.shape[2] - 1, largest=False)),
            "cdist": [aten._cdist_forward(x, x[:, :2] + 1, order, None) for order in (0, 1, 2, 2.5, math.inf)],
            "pdist": aten._pdist_forward(x[0], 2),
        }

    check_table(table, noise(2, 4, 5), dynamic=[{1: AUTO, 2: AUTO}], also=[(noise(2, 6, 3),)], native=True)


@pytest.mark.parametrize("native", ENGINES)
def test_nan_ties_and_degenerate_shapes(native):
    def table(x, point, empty):
        return {
            "extremes": (x.amax(1), x.amin(1), x.argmax(1), x.argmin(1), *x.max(1), *x.min(1)),
            "up": (*x.sort(stable=True), *x.half().sort(stable=True), *x.double().sort(stable=True)),
            "down": (*x.sort(stable=True, descending=True), *(x > 0).sort(stable=True, descending=True)),
            "smallest": x.topk(3, largest=False).values,
            "rank 0": (point.sum(0), point.amax(-1), point.argmax(0), point.cumsum(0), *point.sort(), *point.max(0)),
            "empty": (empty.sum(1), empty.prod(1), empty.mean(1), empty.any(1), empty.all(1), empty.cumsum(1)),
        }

    check_table(table, TIES, torch.tensor(2.0), torch.zeros(2, 0), native=native)
