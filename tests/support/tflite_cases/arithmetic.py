import numpy as np

from support.tflite_cases.case import RELU, RELU6, RELU_N1_TO_1, case, normal, positive, program, real, truths, whole
from support.tflite_models import Op, Subgraph, Tensor, constant, fed, options

for name in ("ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "HARD_SWISH", "LOGISTIC", "NEG", "SIN", "SQUARE", "TANH"):
    case(name, fed(normal(3, 5) * 4))
for name in ("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "ROUND", "SIGN"):
    case(name, fed([-7.5, -2.5, -0.5, 0, 0.3, 0.5, 1.5, 6.5]), optimised=name in ("RELU_0_TO_1", "SIGN"))
for name in ("LOG", "SQRT", "RSQRT"):
    case(name, positive(3, 5))
for approximate in (False, True):
    case("GELU", real(3, 5), options=options("Gelu", approximate=approximate))
case("LEAKY_RELU", real(3, 5), options=options("LeakyRelu", alpha=0.3))
case("PRELU", real(1, 4, 5, 3), normal(1, 1, 3))

for name, fused in {"ADD": RELU, "SUB": RELU6, "MUL": RELU_N1_TO_1, "DIV": RELU}.items():
    case(name, real(2, 1, 5), real(3, 1), options=options(name.title(), fusedActivationFunction=fused))
    case(name, whole(3, 5), [2, -3, 4, 5, -7], options=options(name.title()))
for name in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD"):
    case(name, real(2, 3, 5), real(5))
    case(name, whole(3, 5), [2, -3, 4, 5, -7])
for name in ("ATAN2", "STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM"):
    case(name, real(3, 5), real(3, 5), optimised=True)
for name in ("BITWISE_XOR", "STABLEHLO_AND"):
    case(name, whole(3, 5), whole(3, 5), optimised=True)
case("RIGHT_SHIFT", whole(3, 5, low=-99, high=99), [0, 1, 3, 40, -1], optimised=True)
case("STABLEHLO_SHIFT_LEFT", whole(5), [0, 1, 3, 4, 9], optimised=True)
case("POW", positive(3, 5), real(5))
case("ADD_N", real(3, 5), real(3, 5), real(3, 5))
for name in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
    case(name, whole(6, 5, low=0, high=3), whole(5, low=0, high=3), out="bool")
for name in ("LOGICAL_AND", "LOGICAL_OR"):
    case(name, truths(4, 5), truths(5))
case("LOGICAL_NOT", truths(4, 5))
case("SELECT", fed([True, False, True]), real(3, 3), real(3, 3), out="float32")
case("SELECT_V2", fed([True, False, True]), real(3, 3), real(3, 1), out="float32")

for type in ("int32", "bool", "int64"):
    case("CAST", fed([-2.7, 0, 0.4, 3.9]), out=type)
case("CAST", whole(5, low=0, high=255, type="uint8"), out="float32")
case("BITCAST", real(3, 2), out="int32", optimised=True)
case("BITCAST", real(3, 2), out="int8", optimised=True)
case("BITCAST", whole(3, 2, type="int16"), out="uint32", optimised=True)
case("DEQUANTIZE", fed(normal(7).astype("float16")), out="float32")
case("FAKE_QUANT", real(40), options=options("FakeQuant", min=-0.9, max=1.3, numBits=4))
case("BUCKETIZE", fed([-3, 0, 0.5, 1, 9]), options=options("Bucketize", boundaries=[0, 1, 2]), out="int32")

for name in ("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"):
    case(name, real(2, 3, 4, 5), [1, -2, 1], options=options("Reducer", keepDims=True))
    case(name, whole(2, 3, 4), 2, options=options("Reducer"))
for name in ("REDUCE_ANY", "REDUCE_ALL"):
    case(name, truths(9, 2), [1], options=options("Reducer"))
case("ARG_MAX", whole(6, 9, low=0, high=3), [-1], options=options("ArgMax", outputType=4), out="int64")
case("ARG_MIN", real(6, 9), [0], options=options("ArgMin", outputType=2), out="int32")
case("TOPK_V2", whole(3, 9, low=0, high=4), 4, out=["int32", "int32"])
case("TOPK_V2", real(3, 9), fed(2), out=["float32", "int32"])
for flag in (False, True):
    case("CUMSUM", real(3, 5), 1, options=options("Cumsum", exclusive=flag, reverse=flag))
case("SOFTMAX", real(2, 3, 5), options=options("Softmax", beta=0.7))
case("LOG_SOFTMAX", real(3, 5))
case("L2_NORMALIZATION", fed(normal(3, 5) * np.float32([[1], [0], [1e-8]])), options=options("L2Norm"))

for name, lengths in {"REAL": [4, 8], "IMAG": [8, 4], "COMPLEX_ABS": [1, 16]}.items():
    spectrum, moved = Tensor("complex64"), Tensor("complex64")
    steps = [
        Op("RFFT2D", [real(2, 5, 6), constant(lengths)], [spectrum]),
        Op("RESHAPE", [spectrum, constant([2, -1])], [moved]),
        Op(name, [moved], [Tensor()]),
    ]
    program(name, Subgraph(steps))
