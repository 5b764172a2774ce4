"""A long reduction with few results is split into parts, whatever the number of threads."""

import numpy as np
import pytest
from support import kernel_cases, native
from support.ir_graphs import tensor, trace
from support.weights import normal

from tensorglass.backends.cpu.kernels import reductions
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType


def kernels(function, *types):
    return [(launch.name, launch.tiles) for launch in native.schedule(trace(function, *types)).launches()]


@pytest.mark.parametrize(("shape", "axes"), [((1 << 22,), [0]), ((3, 1 << 20), [1]), ((1, 200, 200, 72), [1, 2])])
def test_few_results_get_many_tiles(shape, axes):
    (name, tiles), (merge, _) = kernels(lambda x: tb.reduce("mean", x, axes), tensor(*shape))
    assert (name, merge) == ("reduce mean", "reduce mean merge") and tiles >= 64


@pytest.mark.parametrize("shape", [(64, 1 << 20), (3, 1000), ("batch", 1000), (100, "n")])
def test_others_take_one_kernel(shape):
    assert len(kernels(lambda x: tb.reduce("sum", x, [1]), tensor(*shape))) == 1


@native.isas("sse4", slow=["cortex-a53"])
def test_a_sum_keeps_its_digits_and_is_the_same_on_any_threads(isa):
    def totals(x):
        return [tb.reduce("sum", x, [0, 1]), tb.reduce("mean", x, [0]) * 2, tb.reduce("max", x, [0, 1])]

    runs = [native.compile_graph(trace(totals, tensor("n", 5)), native.target_for(isa, n)) for n in (1, 3)]
    for rows in (7, 100_003):
        x = normal(rows, 5)
        x[1, 0], x[-2, 0] = (1e9, -1e9) if rows > 7 else (0, 0)
        alone, shared = (run(x) for run in runs)
        assert [y.tobytes() for y in alone] == [y.tobytes() for y in shared]
        for got, want in zip(alone, (x.sum(dtype="f8"), 2 * x.mean(0, dtype="f8"), x.max()), strict=True):
            np.testing.assert_allclose(got.squeeze(), want, rtol=1e-5)


@pytest.mark.parametrize("dtype", [DType.BOOL, DType.U8, DType.I64])
def test_the_last_element_counts(dtype):
    x = np.zeros(1_000_003, dtype.numpy)
    run = native.compile_graph(trace(lambda x: tb.reduce("max", x, [0]), tensor(len(x), dtype=dtype)))
    assert not run(x)[0].any()
    x[-1] = 1
    assert run(x)[0].all()


@native.seeds(12)
@pytest.mark.parametrize("case", [kernel_cases.reduce, kernel_cases.reduce_special_values])
def test_random_reductions_in_tiny_parts(monkeypatch, case, seed):
    monkeypatch.setattr(reductions, "_STEPS_IN_A_PART", 1)
    monkeypatch.setattr(reductions, "FEWEST_PARTS", 2)
    native.check(case, seed, tolerance=2e-5)
