import math

import pytest

pytest.importorskip("torch")

import torch
from support.aten_tables import ENGINES, check_table, noise

AUTO = torch.export.Dim.DYNAMIC
NAN, INF = math.nan, math.inf
TIES = torch.tensor([[1, NAN, -0.0, 0, -INF, 1, NAN], [2, -3, 2, -3, INF, 2, -1], [NAN] * 7])


@pytest.mark.parametrize("native", ENGINES)
def test_any_size(native):
    def table(x, edges):
        ordered, order = x.sort()
        return {
            "median": (x.median(), *x.median(1), *x.median(0, True), x.nanmedian()),
            "kthvalue": (*x.kthvalue(2), *x.kthvalue(1, 0, True)),
            "running": (*x.cummax(1), *x.cummin(0)),
            "searchsorted": (torch.searchsorted(ordered, x), torch.searchsorted(x, x, side="right", sorter=order)),
            "bucketize": (torch.bucketize(x, edges), torch.bucketize(x.round(), edges, right=True, out_int32=True)),
        }

    also = [(noise(2, 8), torch.arange(-4.0, 4)), (noise(5, 17), torch.tensor([0.0, 0]))]
    dynamic = [{0: AUTO, 1: AUTO}, {0: AUTO}]
    check_table(table, noise(3, 5), torch.arange(-1.0, 2), dynamic=dynamic, also=also, native=native)


@pytest.mark.slow
def test_nan_ties_types_and_degenerate_shapes():
    def table(x, whole, point, empty):
        edges = torch.tensor([-3, 0, 0, 1, 2])
        return {
            "median": (x.median(), *x.median(1), *whole.median(1), x[1].half().median(), empty.median()),
            "nanmedian": (x.nanmedian(), *x[:2].nanmedian(1), x.nanmedian(1).values, *whole.nanmedian(0)),
            "kthvalue": [x.kthvalue(k).values for k in (1, 5, 7)],
            "running": (*x.cummax(1), *x.cummin(1), *whole.cummax(-1), *(whole > 0).cummax(1), *empty.cummin(1)),
            "search": (torch.bucketize(x, edges), torch.bucketize(x, edges, right=True), torch.bucketize(whole, edges)),
            "a number": (torch.searchsorted(edges, 0.5), torch.bucketize(1, edges), torch.bucketize(x, empty[0])),
            "rank 0": (*point.median(0), *point.kthvalue(1), *point.cummax(0), torch.bucketize(point, edges)),
            "histc": (whole.float().histc(4, -3, 2), whole.float().histc(3), point.histc(3), empty.histc(2)),
        }

    whole = torch.tensor([[2, -3, 2, 0, -3, 2], [1, 1, 1, 5, 0, 5]])
    check_table(table, TIES, whole, torch.tensor(2.0), torch.zeros(2, 0), native=True)
