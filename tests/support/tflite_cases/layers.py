import numpy as np
from flatbuffers import flexbuffers

from support.tflite_cases.case import RANDOM, RELU, RELU6, SAME, TANH, VALID, case, normal, real
from support.tflite_models import constant, fed, options, variable

for padding in (SAME, VALID):
    strided = {"padding": padding, "strideH": 2, "strideW": 3, "fusedActivationFunction": RELU6}
    dilated = {"padding": padding, "strideH": 1, "strideW": 1, "dilationHFactor": 2, "dilationWFactor": 3}
    for window in (strided, dilated):
        case("CONV_2D", real(2, 8, 9, 3), normal(4, 3, 2, 3), normal(4), options=options("Conv2D", **window))
        depthwise = options("DepthwiseConv2D", depthMultiplier=2, **window)
        case("DEPTHWISE_CONV_2D", real(2, 8, 9, 3), normal(1, 3, 2, 6), normal(6), options=depthwise)
        volume = options("Conv3D", strideD=2, **window)
        case("CONV_3D", real(1, 5, 8, 9, 2), normal(2, 3, 2, 2, 4), normal(4), options=volume)
    for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"):
        case(name, real(2, 8, 9, 3), options=options("Pool2D", filterHeight=3, filterWidth=4, **strided))
    for size in ([8, 9], [7, 8]) if padding == SAME else ([9, 8], [10, 10]):
        transposed = options("TransposeConv", **strided)
        case("TRANSPOSE_CONV", [2, *size, 5], normal(5, 3, 2, 3), real(2, 4, 3, 3), normal(5), options=transposed)
    size, volume = [4, 8, 9] if padding == SAME else [4, 9, 8], options("Conv3D", strideD=2, **strided)
    case("CONV_3D_TRANSPOSE", [1, *size, 5], normal(2, 3, 2, 5, 3), real(1, 2, 4, 3, 3), normal(5), options=volume)
case("CONV_2D", real(1, 5, 5, 6), normal(4, 3, 3, 3), normal(4), options=options("Conv2D", strideH=1, strideW=1))
damping = options("LocalResponseNormalization", radius=2, bias=1.5, alpha=0.3, beta=0.75)
# The reference kernel leaves out the last channel of its window. TensorFlow and the optimised kernel do not.
case("LOCAL_RESPONSE_NORMALIZATION", real(1, 2, 3, 7), options=damping, optimised=True)
for flags in ({}, {"alignCorners": True}, {"halfPixelCenters": True}):
    for size in ([28, 12], [46, 4], [1, 9]):
        case("RESIZE_BILINEAR", real(1, 14, 6, 2), size, options=options("ResizeBilinear", **flags))
        case("RESIZE_NEAREST_NEIGHBOR", real(1, 14, 6, 2), size, options=options("ResizeNearestNeighbor", **flags))

for keep in (False, True):
    dense = options("FullyConnected", fusedActivationFunction=RELU, keepNumDims=keep)
    case("FULLY_CONNECTED", real(2, 3, 6), normal(5, 6), normal(5) if keep else None, options=dense)
case("BATCH_MATMUL", real(2, 1, 3, 4), real(5, 4, 6), options=options("BatchMatMul"))
case("BATCH_MATMUL", real(2, 4, 3), normal(6, 4), options=options("BatchMatMul", adjX=True, adjY=True))


def plain_weights():
    return [normal(4, 3), normal(4, 4), normal(4), variable(2, 4)]


def lstm_weights(coupled=False, peepholes=False, projected=False):
    """For 3 features and 4 units, which may be projected to 2."""

    def gates(*shape, count=4):
        return [None if coupled else normal(*shape), *(normal(*shape) for _ in range(count - 1))]

    matrices = [*gates(4, 3), *gates(4, 2 if projected else 4)]
    projection = [normal(2, 4), normal(2)] if projected else [None, None]
    return [*matrices, *(gates(4, count=3) if peepholes else [None] * 3), *gates(4), *projection]


def lstm_states(width=4):
    return [variable(2, width), variable(2, 4)]


tanh = {"fusedActivationFunction": TANH}
case("RNN", real(2, 3), *plain_weights(), options=options("RNN", **tanh))
case("LSTM", real(2, 3), *lstm_weights(), *lstm_states(), options=options("LSTM", **tanh))
for time_major in (False, True):
    shape, settings = (5, 2, 3) if time_major else (2, 5, 3), {"timeMajor": time_major, **tanh}
    case("UNIDIRECTIONAL_SEQUENCE_RNN", real(*shape), *plain_weights(), options=options("SequenceRNN", **settings))
    inputs = [real(*shape), *lstm_weights(), *lstm_states()]
    case("UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs, options=options("UnidirectionalSequenceLSTM", **settings))

    settings, out = {"mergeOutputs": time_major, **settings}, ["float32"] * (1 if time_major else 2)
    inputs = [real(*shape), *plain_weights(), *plain_weights(), None, None, None]
    case("BIDIRECTIONAL_SEQUENCE_RNN", *inputs, options=options("BidirectionalSequenceRNN", **settings), out=out)
    inputs = [real(*shape), *lstm_weights(), *lstm_weights(peepholes=True), *lstm_states(), *lstm_states(), *[None] * 9]
    case("BIDIRECTIONAL_SEQUENCE_LSTM", *inputs, options=options("BidirectionalSequenceLSTM", **settings), out=out)
clipped = options("UnidirectionalSequenceLSTM", cellClip=0.8, projClip=0.9, **tanh)
case("UNIDIRECTIONAL_SEQUENCE_LSTM", real(2, 5, 3), *lstm_weights(True, True, True), *lstm_states(2), options=clipped)
norms = [normal(4) for _ in range(4)]
inputs = [real(2, 5, 3), *lstm_weights(peepholes=True), *lstm_states(), *norms]
case("UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs, options=clipped)
filtering = options("SVDF", rank=2, fusedActivationFunction=RELU)
case("SVDF", real(2, 3), normal(8, 3), normal(8, 5), normal(4), variable(2, 40), options=filtering)

corners = RANDOM.random((30, 2), np.float32)
boxes, scores = np.concatenate([corners, corners + 0.4], 1), np.linspace(0, 1, 30, dtype="float32")
for limit, least in ((4, 0.1), (25, scores[20])):
    inputs = [fed(boxes), fed(scores), limit, 0.3, least]
    case("NON_MAX_SUPPRESSION_V4", *inputs, out=["int32", "int32"])
    case("NON_MAX_SUPPRESSION_V5", *inputs, 0.0, out=["int32", "float32", "int32"])
for settings in (
    {},
    {"max_classes_per_detection": 2},
    {"use_regular_nms": True, "detections_per_class": 2},
    {"use_regular_nms": True, "nms_score_threshold": 1.0, "max_detections": 40},
):
    scales = {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
    usual = {"max_detections": 5, "max_classes_per_detection": 1, "num_classes": 3, **scales}
    encoded = flexbuffers.Dumps({**usual, "nms_score_threshold": 0.2, "nms_iou_threshold": 0.4, **settings})
    anchors = constant(np.concatenate([corners, np.full_like(corners, 0.4)], 1))
    inputs = [real(1, 30, 4), fed(np.minimum(RANDOM.random((1, 30, 4), np.float32), 0.999) * 1.1), anchors]
    case("TFLite_Detection_PostProcess", *inputs, options=encoded, out=["float32"] * 4, optimised=True)
