import numpy as np
import pytest
from support.onnx_graphs import parse
from support.onnx_models import assert_same, read, run, run_onnxruntime
from support.single_nodes import check_node, noise, single_node

from tensorglass.errors import ModelError

PADDINGS = [{"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}, {"auto_pad": "VALID"}, {"pads": [2, 0, 1, 1]}]


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("strides", [(1, 2), (2, 3)])
def test_conv(padding, strides):
    check_node("Conv", noise(2, 4, 8, 7), noise(6, 2, 3, 2), noise(6), group=2, strides=strides, **padding)


@pytest.mark.parametrize(
    "attributes",
    [*PADDINGS, {"output_shape": [8, 7]}, {"pads": [1, 0, 1, 0], "output_padding": [1, 1], "dilations": [2, 1]}],
)
def test_conv_transpose(attributes):
    check_node("ConvTranspose", noise(2, 4, 4, 3), noise(4, 3, 3, 4), noise(6), group=2, strides=[2, 2], **attributes)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(
    ("kernel", "strides", "dilations", "pads"),
    [
        ((3, 3), (1, 1), (1, 1), (1, 1, 1, 1)),
        ((2, 4), (3, 2), (1, 1), (0, 3, 2, 0)),
        ((3, 2), (2, 2), (2, 5), (4, 0, 0, 1)),
        ((8, 1), (1, 4), (1, 1), (0, 0, 0, 0)),
    ],
)
def test_col2im(kernel, strides, dilations, pads, symbolic):
    image, (top, left) = np.array([9, 7]), pads[:2]
    padded = image + np.add(pads[:2], pads[2:])
    counts = (padded - (np.array(kernel) - 1) * dilations - 1) // strides + 1
    columns = noise(2, 3, *kernel, *counts)
    columns.flat[40] = np.inf
    want = np.zeros((2, 3, *padded), np.float32)
    for i, j, y, x in np.ndindex(columns.shape[2:]):
        want[..., y * strides[0] + i * dilations[0], x * strides[1] + j * dilations[1]] += columns[..., i, j, y, x]
    attributes = {"strides": strides, "dilations": dilations, "pads": pads, "symbolic": symbolic}
    model = single_node("Col2Im", columns.reshape(2, -1, counts.prod()), image, np.array(kernel), **attributes)
    assert_same(run(*model), [want[..., top : top + 9, left : left + 7]])


def test_deform_conv_with_whole_offsets_is_a_shifted_conv():
    x, w, attributes = noise(2, 4, 6, 7), noise(6, 2, 3, 2), {"group": 2, "strides": [1, 2], "dilations": [2, 1]}
    want = run(*single_node("Conv", x, w, pads=[0, 1, 2, 1], **attributes))
    offsets = np.zeros((2, 2 * 6, 2, 4, 4), np.float32)
    offsets[:, :, 0] = 1
    model = single_node("DeformConv", x, w, offsets.reshape(2, 24, 4, 4), pads=[1] * 4, offset_group=2, **attributes)
    assert_same(run(*model), want)


@pytest.mark.parametrize(
    "attributes",
    [{"strides": [0, 1]}, {"pads": [1, 1]}, {"pads": [-1, 0, 0, 0]}, {"kernel_shape": [2, 2]}, {"group": 0}],
)
@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
def test_invalid_attributes(op_type, attributes):
    with pytest.raises(ModelError):
        read(*single_node(op_type, noise(1, 2, 5, 5), noise(2, 2, 3, 3), **attributes))


def test_causal_conv_in_two_chunks_equals_one_padded_conv():
    x, w = noise(2, 3, 9), noise(3, 1, 3)
    options = {"dilation": 2, "opset": 29, "outputs": 2, "symbolic": True}
    head, state = run(*single_node("CausalConvWithState", x[..., :2], w, **options))
    tail, _ = run(*single_node("CausalConvWithState", x[..., 2:], w, None, state, **options))
    want = run(*single_node("Conv", x, w, group=3, dilations=[2], pads=[4, 0]))
    assert_same([np.concatenate([head, tail], 2)], want)


@pytest.mark.parametrize("kept", [0, 2, 4])
@pytest.mark.parametrize(
    ("op", "axis", "shape", "attributes"),
    [
        ("Conv", 0, (4, 4, 1, 1), ""),
        ("Conv", 0, (4, 2, 3, 2), "<group = 2, strides = [2, 1], dilations = [1, 2], pads = [1, 0, 2, 1]>"),
        ("ConvTranspose", 1, (4, 4, 3, 2), "<group = 2, strides = [2, 3], dilations = [2, 1], pads = [1, 0, 2, 1]>"),
    ],
)
def test_the_count_of_filters_may_depend_on_data(kept, op, axis, shape, attributes):
    model = parse(f"""g (float[2, 4, h, 5] x, float{list(shape)} all, bool[4] keep) => (y) {{
        w = Compress<axis = {axis}>(all, keep)  y = {op}{attributes}(x, w) }}""")
    feeds = {"x": noise(2, 4, 6, 5), "all": noise(*shape), "keep": np.arange(4) < max(kept, 2)}
    (want,) = run_onnxruntime(model, feeds)
    assert_same(run(model, feeds | {"keep": np.arange(4) < kept}), [want if kept else want[:, :0]])
