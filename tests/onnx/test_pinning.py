"""The reader asks for an input's value only where that makes an operand constant."""

import pytest
from support.onnx_graphs import parse

from tensorglass.errors import UnsupportedError
from tensorglass.formats.onnx import OnnxModel
from tensorglass.ir import dims
from tensorglass.ir.signature import NeedsInputValuesError
from tensorglass.ir.types import TensorType


def read_with_nothing_pinned(nodes):
    inputs = "float[n, 64, 64] x, int64[1] k, int64[1] other, bool p"
    source = OnnxModel(parse(f"g ({inputs}) => (y) <int64[1] one = {{1}}, int64 two = {{2}}> {{ {nodes} }}"))
    types = {
        spec.name: TensorType(spec.element, tuple(dims.symbol(d) if isinstance(d, str) else d for d in spec.shape))
        for spec in source.signature().inputs
    }
    return source.read(types, {})


def in_loop(nodes):
    return f'a, y = Loop(two, "", k) <body = b (int64 i, bool c, carried) => (c, carried, z) {{ {nodes} }}>'


def chosen(first, second):
    return f"""axes = If(p) <then_branch = a () => (t) {{ t = Identity({first}) }},
                             else_branch = b () => (e) {{ e = Identity({second}) }}>"""


@pytest.mark.parametrize(
    ("nodes", "names"),
    [
        ("axes = Add(k, one)  y = Unsqueeze(x, axes)", ["k"]),
        (in_loop("axes = Add(other, one)  z = Unsqueeze(x, axes)"), ["other"]),
        (chosen("k", "one") + " y = Unsqueeze(x, axes)", ["k", "p"]),
        ("s = Shape<start = 1, end = 2>(x)  axes = Mod(s, k)  y = Unsqueeze(x, axes)", ["k"]),
        ("e = Expand(one, k)  axes = Shape(e)  y = Unsqueeze(x, axes)", ["k"]),
    ],
)
def test_asks_for_the_inputs_behind_an_operand(nodes, names):
    with pytest.raises(NeedsInputValuesError) as caught:
        read_with_nothing_pinned(nodes)
    assert caught.value.names == names


@pytest.mark.parametrize(
    "nodes",
    [
        in_loop("axes = Add(carried, other)  z = Unsqueeze(x, axes)"),
        in_loop("axes = Add(i, other)  z = Unsqueeze(x, axes)"),
        "r = RandomUniform<shape = [1]>()  j = Cast<to = 7>(r)  axes = Add(j, k)  y = Unsqueeze(x, axes)",
        "u = Unique(k)  axes = Shape(u)  y = Unsqueeze(x, axes)",
        "m = ReduceMax<keepdims = 0>(x)  j = Cast<to = 7>(m)  axes = Add(j, one)  y = Unsqueeze(x, axes)",
    ],
)
def test_refuses_where_pinning_cannot_help(nodes):
    with pytest.raises(UnsupportedError, match="must be known before the model runs"):
        read_with_nothing_pinned(nodes)


def test_asks_for_a_shape_and_not_for_the_tensor_that_has_it():
    with pytest.raises(UnsupportedError, match="shape of 'x'; pin the inputs with --shape"):
        read_with_nothing_pinned("axes = Shape<end = 1>(x)  y = Unsqueeze(x, axes)")


def test_a_constant_stays_constant_in_a_body_and_through_branches_that_agree():
    read_with_nothing_pinned(chosen("one", "one") + in_loop("more = Add(axes, one)  z = Unsqueeze(x, more)"))
