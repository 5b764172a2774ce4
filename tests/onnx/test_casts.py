import numpy as np
import pytest
from onnx import TensorProto
from support.single_nodes import compute

from tensorglass.errors import ModelError


@pytest.mark.parametrize(("opset", "infinity"), [(21, np.nan), (24, 240)])
def test_saturation_of_infinity_follows_the_opset(opset, infinity):
    (y,) = compute("Cast", np.float32([np.inf, 1e6, -1e6, np.nan]), to=TensorProto.FLOAT8E4M3FNUZ, opset=opset)
    np.testing.assert_array_equal(y.astype(np.float32), [infinity, 240, -240, np.nan])


@pytest.mark.parametrize(("mode", "want"), [("up", [1, 2, 2, 4]), ("down", [1, 1, 1, 2]), ("nearest", [1, 1, 2, 2])])
@pytest.mark.parametrize("unit", [1, 2.0**-127])
def test_rounding_to_a_power_of_two(mode, want, unit):
    x = np.float64([1, 1.25, 1.5, 2.5]) * unit
    (y,) = compute("Cast", x, to=TensorProto.FLOAT8E8M0, round_mode=mode, opset=24)
    np.testing.assert_array_equal(y.astype(np.float64) / unit, want)


@pytest.mark.parametrize(("saturate", "codes"), [(1, [0, 0, 254, 255]), (0, [255] * 4)])
def test_powers_of_two_out_of_range(saturate, codes):
    x = np.float32([0, 1e-44, np.inf, np.nan])
    (y,) = compute("Cast", x, to=TensorProto.FLOAT8E8M0, saturate=saturate, opset=24)
    assert y.view(np.uint8).tolist() == codes


def test_bit_cast_needs_equal_widths():
    with pytest.raises(ModelError, match="bits"):
        compute("BitCast", np.uint8([1]), to=TensorProto.INT4, opset=26)
