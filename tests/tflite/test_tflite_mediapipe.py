"""LiteRT lacks MediaPipe's operators, so each is compared with what its definition gives for a plain case."""

import numpy as np
import pytest
from flatbuffers import flexbuffers
from support.tflite_cases.case import VALID, normal
from support.tflite_models import LiteRt, Op, Subgraph, Tensor, build, constant, fed, interpreted, options

import tensorglass as tg

SAME_IN_C, VALID_IN_C = 1, 2


def run(type, inputs, settings, outputs=1):
    encoded = flexbuffers.Dumps(settings) if isinstance(settings, dict) else np.int32(settings).tobytes()
    subgraph = Subgraph([Op(type, list(map(fed, inputs)), [Tensor() for _ in range(outputs)], encoded)])
    return interpreted(build(subgraph), *inputs)


def test_a_transposed_convolution_is_cropped_by_its_input_s_padding():
    x, w, bias = normal(1, 4, 5, 3), normal(2, 3, 4, 3), normal(2)
    inputs = [constant([1, 9, 12, 2]), constant(w), fed(x), constant(bias)]
    built_in = Op("TRANSPOSE_CONV", inputs, [Tensor()], options("TransposeConv", padding=VALID, strideH=2, strideW=2))
    (whole,) = LiteRt(build(Subgraph([built_in]))).run(x)
    for padding, expected in ((VALID_IN_C, whole), (SAME_IN_C, whole[:, :-1, 1:-2])):
        (got,) = run("Convolution2DTransposeBias", [x, w, bias], [padding, 2, 2])
        np.testing.assert_allclose(got, expected, atol=1e-5)


def test_unpooling_puts_each_maximum_back():
    x, settings = normal(1, 4, 6, 3), [SAME_IN_C, 3, 2, 3, 2]
    blocks = x.reshape(1, 2, 2, 2, 3, 3)
    pooled, places = run("MaxPoolingWithArgmax2D", [x], settings, outputs=2)
    np.testing.assert_array_equal(pooled, blocks.max((2, 4)))
    np.testing.assert_allclose(places, blocks.swapaxes(2, 3).reshape(1, 2, 2, 6, 3).argmax(3) + 0.1, 1e-6)
    (restored,) = run("MaxUnpooling2D", [pooled, places], settings)
    np.testing.assert_array_equal(restored, (blocks * (blocks == blocks.max((2, 4), keepdims=True))).reshape(x.shape))


def test_a_crop_is_fitted_to_a_tilted_box_of_landmarks():
    corners = np.float32([[[1, 2, 7], [9, 8, 7], [6, 12, 7], [-2, 6, 7]]])
    settings = {"left_rotation_idx": 0, "right_rotation_idx": 1, "subset_idxs": [0, 1, 2, 3], "scale_x": 2.0}
    settings |= {"scale_y": 1.0, "output_width": 16, "output_height": 8, "target_rotation_radians": 0.0}
    (matrix,) = run("Landmarks2TransformMatrix", [corners], settings)
    (moved,) = run("TransformLandmarks", [np.float32([[[4, 0, 7], [12, 0, 7], [12, 8, 7], [4, 8, 7]]]), matrix], {})
    np.testing.assert_allclose(moved, corners, atol=1e-5)


def test_a_crop_is_interpolated_and_is_zero_outside_the_image():
    image, matrix = normal(1, 4, 5, 2), np.eye(4, dtype="float32")[None]
    matrix[0, :2, 3] = 0.25, 1
    (got,) = run("TransformTensorBilinear", [image, matrix], {"output_height": 4, "output_width": 5})
    inside = 0.75 * image[:, 1:, :-1] + 0.25 * image[:, 1:, 1:]
    np.testing.assert_allclose(got, np.pad(inside, [(0, 0), (0, 1), (0, 1), (0, 0)]), atol=1e-6)


def test_a_missing_option_is_named():
    with pytest.raises(tg.ModelError, match="the option 'output_height' is required"):
        run("TransformTensorBilinear", [normal(1, 4, 5, 2), normal(1, 4, 4)], {"output_width": 5})
