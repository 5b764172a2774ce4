import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support.onnx_models import assert_same, run
from support.single_nodes import check_node, compute, noise, single_node

from tensorglass.errors import Error, ModelError
from tensorglass.formats.composite import gguf


def scales(*shape):
    return np.abs(noise(*shape)) / 50 + np.float32(0.01)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(("length", "block"), [(8, 4), (7, 3), (3, 2**40), (0, 2)])
def test_blocks_may_be_ragged(length, block, symbolic):
    count = -(-length // block)
    x, scale, zero = noise(2, length, 3), scales(2, count, 3), noise(2, count, 3, dtype=np.int8)
    each_scale, each_zero = (p[:, np.arange(length) // block].astype(np.float32) for p in (scale, zero))
    q = np.clip(np.rint(x / each_scale) + each_zero, -128, 127).astype(np.int8)
    options = {"axis": -2, "block_size": block, "symbolic": symbolic}
    assert_same(compute("QuantizeLinear", x, scale, zero, **options), [q])
    assert_same(compute("DequantizeLinear", q, scale, zero, **options), [(q - each_zero) * each_scale])


def test_scales_must_match_their_axis():
    with pytest.raises(Error):
        compute("DequantizeLinear", noise(2, 3, dtype=np.int8), scales(2), axis=1)


@pytest.mark.parametrize("x", [noise(4, 50), np.abs(noise(9)), -np.abs(noise(9)), np.zeros(3, np.float32)])
def test_dynamic_quantization(x):
    check_node("DynamicQuantizeLinear", x, outputs=3)


def test_zero_points_of_rows_and_columns():
    a, b, rows, columns = (noise(*shape, dtype=np.uint8) for shape in [(3, 4), (4, 3), (3,), (1, 3)])
    want = (a.astype(np.int32) - rows[:, None]) @ (b.astype(np.int32) - columns)
    assert_same(compute("MatMulInteger", a, b, rows, columns), [want])


def test_quantized_matmul_with_a_scale_for_each_column():
    a = noise(2, 5, 16, dtype=np.uint8), np.float32(0.02), np.uint8(120)
    b = noise(16, 6, dtype=np.uint8), scales(6), noise(6, dtype=np.uint8)
    check_node("QLinearMatMul", *a, *b, np.float32(0.5), np.uint8(100))


def test_quantized_conv_pads_with_the_zero_point():
    x = noise(2, 4, 7, 6, dtype=np.uint8), np.float32(0.02), np.uint8(120)
    w = noise(6, 2, 3, 3, dtype=np.uint8), scales(6), np.full(6, 130, np.uint8)
    rest = np.float32(0.3), np.uint8(100), noise(6, dtype=np.int16).astype(np.int32)
    options = {"group": 2, "strides": [2, 1], "auto_pad": "SAME_LOWER", "symbolic": False}
    check_node("QLinearConv", *x, *w, *rest, **options)


@pytest.mark.parametrize("name", gguf.FORMATS)
def test_packed_formats_decode_any_bytes(name):
    elements, nbytes, _ = gguf.FORMATS[name]
    model, feeds = single_node(
        "DequantizePacked",
        noise(300 * nbytes, dtype=np.uint8),
        format=f"gguf:{name}",
        shape=[150, 2 * elements],
        opset=29,
    )
    with np.errstate(all="ignore"):
        (want,) = ReferenceEvaluator(model).run(None, feeds)
    np.testing.assert_array_equal(run(model, feeds)[0], want)


@pytest.mark.parametrize(("name", "shape"), [("q4_0", [64]), ("q4_0", [2, 16]), ("q4_0", [-1, -32]), ("q9", [32])])
def test_packed_data_must_fit(name, shape):
    with pytest.raises(ModelError):
        compute(
            "DequantizePacked", noise(18, dtype=np.uint8), format=f"gguf:{name}", shape=shape, opset=29, symbolic=False
        )
