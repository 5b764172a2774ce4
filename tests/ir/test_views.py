"""Slices and layouts, held to Python and NumPy."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from support.ir_graphs import tensor, trace

from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dtypes import DType
from tensorglass.ir.interpreter import Interpreter
from tensorglass.ir.layout import Layout, pointwise_order

positions = st.integers(-9, 9) | st.sampled_from([dims.INT64_MIN, dims.INT64_MAX, 2**31 - 1, -(2**31)])


@settings(max_examples=300)
@given(st.integers(0, 7), positions, positions, positions.filter(bool), st.booleans(), st.booleans())
def test_slice_axis_is_python_slicing(length, start, stop, step, symbolic_length, bounds_are_data):
    def sliced(x, ends):
        return tb.slice_axis(x, 0, *(tb.dims_of(ends) if bounds_are_data else (start, stop)), step)

    graph = trace(sliced, tensor("n" if symbolic_length else length, dtype=DType.I64), tensor(2, dtype=DType.I64))
    got = Interpreter().run(graph, {"x0": np.arange(length), "x1": np.array([start, stop])})["y0"]
    assert got.tolist() == list(range(length))[start:stop:step]


def addresses(layout):
    grids = np.indices(layout.shape, sparse=True)
    return np.broadcast_to(layout.offset + sum(map(np.multiply, grids, layout.strides)), layout.shape)


@settings(max_examples=300)
@given(st.randoms(use_true_random=True))
def test_views_address_what_numpys_do(random):
    shape = tuple(random.choice([1, 2, 3, 4, 6]) for _ in range(random.randint(0, 4)))
    layout, array = Layout.dense(shape), np.arange(dims.product(shape)).reshape(shape)
    for view in random.choices(["transpose", "slice", "broadcast", "reshape"], k=5):
        if view == "transpose":
            order = random.sample(range(array.ndim), array.ndim)
            layout, array = layout.transposed(order), array.transpose(order)
        elif view == "slice":
            starts, steps = [random.randrange(n) for n in array.shape], random.choices([1, 2, -1], k=array.ndim)
            array = array[(*(slice(start, None, step) for start, step in zip(starts, steps, strict=True)), ...)]
            layout = layout.sliced(starts, array.shape, steps)
        elif view == "broadcast":
            shape = (2, *(random.choice([1, 3]) if n == 1 else n for n in array.shape))
            layout, array = layout.broadcast(shape), np.broadcast_to(array, shape)
        else:
            shape = regrouped(array.size, random)
            reshaped, viewed = layout.reshaped(shape), array.reshape(shape)
            assert (reshaped is not None) == np.shares_memory(viewed, array)
            if reshaped is not None:
                layout, array = reshaped, viewed
        np.testing.assert_array_equal(addresses(layout), array)


def regrouped(size, random):
    shape = []
    for _ in range(random.randint(0, 3)):
        shape.append(random.choice([n for n in range(1, size + 1) if size % n == 0]))
        size //= shape[-1]
    return (*shape, size)


def test_heads_split_off_symbolic_sizes_as_a_view():
    batch, length = dims.symbol("batch"), dims.symbol("length")
    heads = Layout.dense((batch, length, 384)).reshaped((batch, length, 12, 32))
    assert heads.strides == (384 * length, 384, 32, 1)
    assert heads.transposed([0, 2, 1, 3]).reshaped((batch * 12, length, 32)) is None


def test_broadcast_operands_do_not_decide_the_order():
    x, y, z = (Layout((2, 3), strides) for strides in ((1, 2), (1, 0), (0, 1)))
    assert pointwise_order((2, 3), [y, z, x]) == (1, 0)
