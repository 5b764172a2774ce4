import ml_dtypes
import numpy as np
import pytest
from support.contrib_models import case, check, reals
from support.onnx_models import assert_same, run, run_onnxruntime

import tensorglass as tg


def packed(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def product(x, bits, zeros=None, bias=None, **options):
    depth = x.shape[-1]
    count = -(-depth // 32)
    points = {None: None, "packed": packed(5, -(-count * bits // 8)), "float": reals(5, count) + 2}[zeros]
    inputs = (x, packed(5, count, 4 * bits), reals(5, count), points, None, bias)
    return case("MatMulNBits", *inputs, K=depth, N=5, bits=bits, block_size=32, **options)


@pytest.mark.parametrize("depth", [64, 75])
@pytest.mark.parametrize(
    ("bits", "zeros"), [(2, None), (2, "packed"), (4, None), (4, "packed"), (4, "float"), (8, None), (8, "packed")]
)
def test_matmul(bits, zeros, depth):
    model, feeds = product(reals(2, 3, depth), bits, zeros, reals(5))
    assert_same(run(model, feeds), run_onnxruntime(model, feeds))


@pytest.mark.parametrize("bits", [2, 4])
def test_matmul_with_fed_weights(bits):
    model, feeds = product(reals(3, 96), bits, "packed", fed={1: (5, 3, 4 * bits), 3: (5, -(-3 * bits // 8))})
    assert_same(run(model, feeds), run_onnxruntime(model, feeds))


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("level", range(5))
def test_accuracy_levels(level, bits):
    x = reals(3, 96)
    x[1, 32:64] = 0
    blocks = x.reshape(3, 3, 32)
    scale = np.maximum(np.abs(blocks).max(-1, keepdims=True) / 127, 1e-30)
    seen = (np.rint(blocks / scale) * scale).reshape(x.shape) if level == 4 else x
    assert_same(run(*product(x, bits, accuracy_level=level)), run_onnxruntime(*product(seen, bits)))


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("with_zeros", [False, True])
def test_gather_from_bytes(bits, with_zeros):
    zeros = packed(6, -(-3 * bits // 8)) if with_zeros else None
    inputs = (packed(6, 6 * bits), np.int64([[0, -1, 3], [5, 5, -6]]), reals(6, 3), zeros)
    check("GatherBlockQuantized", *inputs, fed=1, bits=bits, block_size=16)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(("gathered", "blocked"), [(0, 2), (2, 0), (1, 1), (-1, 1)])
def test_gather_along_any_axes(dtype, gathered, blocked):
    shape = [18, 20, 34]
    codes = packed(*shape).astype(dtype)
    shape[blocked] = -(-shape[blocked] // 16)
    inputs = (codes, np.int32([[0, -1], [17, 3]]), reals(*shape), packed(*shape).astype(dtype))
    check("GatherBlockQuantized", *inputs, fed=1, gather_axis=gathered, quantize_axis=blocked, block_size=16)


def test_gather_gives_zeros_out_of_range():
    inputs = (np.full((2, 8), 0x99, np.uint8), np.int64([1, 2, -3]), np.float32([[2], [3]]))
    (y,) = run(*case("GatherBlockQuantized", *inputs, fed=1, block_size=16))
    np.testing.assert_array_equal(y, np.repeat([[3], [0], [0]], 16, 1))


@pytest.mark.parametrize(
    ("options", "message"), [({"bits": 3}, "bits"), ({"bits": 4, "weight_prepacked": 1}, "prepacked")]
)
def test_refusals(options, message):
    with pytest.raises(tg.Error, match=message):
        run(*product(reals(1, 32), **options))


@pytest.mark.parametrize("kind", [0, 1])
@pytest.mark.parametrize(("depth", "columns"), [(32, 4), (21, 3)])
def test_bitsandbytes_weights(kind, depth, columns):
    stored = (packed(-(-depth * columns // 2)), reals(-(-depth * columns // 16)))
    options = {"K": depth, "N": columns, "block_size": 16, "quant_type": kind}
    check("MatMulBnb4", reals(2, 3, depth), *stored, **options)
    # On a CPU, ONNX Runtime misreads the weights when `transB` is 0.
    (weights,) = run_onnxruntime(*case("MatMulBnb4", np.eye(depth, dtype=np.float32), *stored, **options))
    x = reals(3, columns)
    assert_same(run(*case("MatMulBnb4", x, *stored, transB=0, **options)), [x @ weights.T])
