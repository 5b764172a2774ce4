"""Full integer operators, and those with quantized or sparse weights alone."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from support.tflite_cases.case import RANDOM, RELU, RELU6, SAME, TANH, VALID, case, normal, program, real, whole
from support.tflite_models import Op, Subgraph, Tensor, constant, fed, options, variable


def result(type, span, zero=-20):
    """Its codes cover a range of about `span`, and `zero` is as for int8."""
    zero = {"int8": zero, "uint8": zero + 128, "int16": 0}[type]
    return Tensor(type, scale=span / 2 ** np.iinfo(type).bits, zero=zero)


def codes(type, *shape, span=8, zero=7):
    like, limits = result(type, span, zero), np.iinfo(type)
    return fed(RANDOM.integers(limits.min, limits.max + 1, shape).astype(type), scale=like.scale, zero=like.zero)


def weighted(x, *shape, axis=0):
    """Weights and a bias. uint8 has one scale and a zero point, and the other types a scale for each channel."""
    if x.type == "uint8":
        weights = constant(RANDOM.integers(0, 256, shape).astype("uint8"), scale=0.004, zero=119)
    else:
        scales = RANDOM.uniform(0.002, 0.006, shape[axis]).astype("float32")
        weights = constant(RANDOM.integers(-127, 128, shape).astype("int8"), scale=scales, axis=axis)
    if x.type == "float32":
        return weights, constant(normal(shape[axis]))
    bias = RANDOM.integers(-9000, 9000, shape[axis]).astype("int64" if x.type == "int16" else "int32")
    return weights, constant(bias, scale=np.float32(x.scale) * np.float32(weights.scale))


for type in ("int8", "uint8", "int16"):
    for padding, fused, out in ((SAME, RELU6, result(type, 6, -128)), (VALID, RELU, result(type, 24))):
        x, window = codes(type, 2, 8, 9, 8), {"padding": padding, "strideH": 2, "strideW": 1}
        window["fusedActivationFunction"] = fused
        case("CONV_2D", x, *weighted(x, 6, 3, 3, 8), options=options("Conv2D", **window), out=out)
        case("CONV_2D", x, *weighted(x, 300, 1, 1, 8), options=options("Conv2D", **window), out=out)
        depthwise = options("DepthwiseConv2D", depthMultiplier=1, **window)
        case("DEPTHWISE_CONV_2D", x, *weighted(x, 1, 3, 3, 8, axis=3), options=depthwise, out=out)
        dense = options("FullyConnected", fusedActivationFunction=fused)
        case("FULLY_CONNECTED", x, *weighted(x, 5, 72), options=dense, out=out)
        for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D"):
            case(name, x, options=options("Pool2D", filterHeight=3, filterWidth=2, **window))
    x = codes(type, 1, 4, 5, 8)
    weights, bias = weighted(x, 6, 3, 3, 8)
    transposed = options("TransposeConv", strideH=2, strideW=2)
    case("TRANSPOSE_CONV", [1, 8, 10, 6], weights, x, bias, options=transposed, out=result(type, 20))

    other = codes(type, 8, span=5, zero=-30)
    for name in ("ADD", "SUB", "MUL"):
        settings = {} if name == "MUL" else {"potScaleInt16": False}
        case(name, x, other, options=options(name.title(), **settings), out=result(type, 14))
    for name in ("RELU", "RELU6"):
        case(name, x, out=result(type, 5, -128))
    case("LEAKY_RELU", x, options=options("LeakyRelu", alpha=0.2), out=result(type, 6))
    case("MEAN", x, [1, 2], options=options("Reducer", keepDims=True), out=result(type, 4))
    case("REDUCE_MAX", x, [1], options=options("Reducer"))
    case("MAXIMUM", x, codes(type, 8))
    case("PAD", x, [[0, 0], [1, 2], [0, 1], [0, 0]])
    case("RESIZE_NEAREST_NEIGHBOR", x, [8, 7], options=options("ResizeNearestNeighbor"))
    case("ARG_MAX", codes("int8", 4, 9), [1], options=options("ArgMax", outputType=2), out="int32")
    case("QUANTIZE", real(50), out=result(type, 4))
    case("QUANTIZE", x, out=result("int8", 5))
    case("DEQUANTIZE", x, out="float32")

for type in ("int8", "uint8"):
    x, other = codes(type, 2, 4, 5, 8), codes(type, 8, span=5, zero=-30)
    case("LOGISTIC", x, out=result(type, 1, -128))
    case("SOFTMAX", x, options=options("Softmax", beta=1), out=result(type, 1, -128))
    case("LOG_SOFTMAX", x, out=result(type, 16, 127))
    case("TANH", x, out=result(type, 2, 0))
    case("L2_NORMALIZATION", x, options=options("L2Norm"), out=result(type, 2, 0))
    case("HARD_SWISH", x, out=result(type, 5, -100))
    case("PRELU", x, other, out=result(type, 12))
    case("SUM", x, [1], options=options("Reducer"), out=result(type, 20))
    case("LESS", x, other, out="bool")
    case("RESIZE_BILINEAR", x, [8, 10], options=options("ResizeBilinear", halfPixelCenters=True))
joined = options("Concatenation", axis=1)
case("CONCATENATION", codes("uint8", 2, 9), codes("uint8", 2, 7, span=5), options=joined, out=result("uint8", 8, 7))
x = codes("int8", 2, 5, 8)
for name in ("ABS", "EXP", "GELU", "ELU"):
    case(name, x, out=result("int8", 9, -90))
case("RSQRT", fed(np.arange(-120, 128, dtype="int8"), scale=0.02, zero=-128), out=result("int8", 3, -128))
case("SQUARED_DIFFERENCE", x, codes("int8", 8, span=5), out=result("int8", 40, -128))
case("BATCH_MATMUL", x, codes("int8", 2, 8, 3, span=2), options=options("BatchMatMul"), out=result("int8", 30))

# LiteRT rounds these operators' float inputs to 8 bits, and tensorglass does not.
x, window = real(1, 6, 6, 16), {"strideH": 1, "strideW": 1}
case("CONV_2D", x, *weighted(x, 6, 3, 3, 16), options=options("Conv2D", **window), tolerance=0.02)
depthwise = options("DepthwiseConv2D", depthMultiplier=1, **window)
case("DEPTHWISE_CONV_2D", x, *weighted(x, 1, 3, 3, 16, axis=3), options=depthwise, tolerance=0.02)
case("FULLY_CONNECTED", x, *weighted(x, 5, 96), options=options("FullyConnected"), tolerance=0.02, optimised=True)
early = constant(RANDOM.integers(-127, 128, (5, 96)).astype("uint8"), scale=0.01)
case("FULLY_CONNECTED", x, early, None, options=options("FullyConnected"), tolerance=0.02, optimised=True)
nibbles = Tensor("int4", (5, 96), RANDOM.bytes(240), scale=0.1)
case("FULLY_CONNECTED", x, nibbles, None, options=options("FullyConnected"), tolerance=0.02, optimised=True)
for table in (weighted(x, 7, 4)[0], constant(RANDOM.integers(-127, 128, (7, 4)).astype("int8"), scale=0.1)):
    case("EMBEDDING_LOOKUP", whole(5, low=0, high=7), table, out="float32")

x = codes("int8", 2, 6, 3, span=2, zero=0)
matrices = [constant(RANDOM.integers(-127, 128, (4, n)).astype("int8"), scale=0.006) for n in (3,) * 4 + (4,) * 4]
biases = [constant(RANDOM.integers(-9000, 9000, 4).astype("int32"), scale=x.scale * 0.006) for _ in range(4)]
states = [variable(2, 4, type="int8", scale=1 / 128, zero=3), variable(2, 4, type="int16", scale=2**-12)]
lstm = Op(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    [x, *matrices, None, None, None, *biases, None, None, *states, None, None, None, None],
    [result("int8", 2, 3)],
    options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH),
    [*(Tensor("int16", scale=2**-12) for _ in range(4)), result("int8", 2, 3)],
)
program(lstm.type, Subgraph([lstm]))

x, by_time = codes("int8", 2, 3), constant(RANDOM.integers(-9000, 9000, (8, 5)).astype("int16"), scale=1e-4)
inputs = [x, constant(RANDOM.integers(-127, 128, (8, 3)).astype("int8"), scale=0.006), by_time]
inputs += [constant(np.int32([9, -7, 5, 3]) * 10**6, scale=1e-7), variable(2, 40, type="int16", scale=1e-3)]
case("SVDF", *inputs, options=options("SVDF", rank=2, fusedActivationFunction=RELU), out=result("int8", 6, -128))


def dense_level(size):
    return schema.DimensionMetadataT(0, size)


def sparse_level(segments, indices):
    return schema.DimensionMetadataT(1, 0, 1, schema.Int32VectorT(segments), 3, schema.Uint8VectorT(indices))


for count, sparsity in {
    5: ([0, 1], None, [dense_level(4), sparse_level([0, 2, 2, 3, 5], [0, 5, 1, 2, 3])]),
    3: ([1, 0], None, [sparse_level([0, 2], [1, 4]), sparse_level([0, 1, 3], [2, 0, 3])]),
    18: ([0, 1, 2, 3], [0, 1], [dense_level(2), sparse_level([0, 1, 3], [1, 0, 1]), dense_level(2), dense_level(3)]),
}.items():
    stored = Tensor("float32", (4, 6), normal(count), fields={"sparsity": schema.SparsityParametersT(*sparsity)})
    dense = Tensor()
    program("DENSIFY", Subgraph([Op("DENSIFY", [stored], [dense]), Op("ADD", [real(4, 6), dense], [Tensor()])]))


def _integer_network(type):
    """An inverted residual block, and a classifier."""

    def layer(kind, x, shape, settings, out, axis=0):
        return Op(kind, [x, *weighted(x, *shape, axis=axis)], [out], settings)

    x, window = codes(type, 1, 6, 6, 8, span=2), {"strideH": 1, "strideW": 1}
    relu = {"fusedActivationFunction": RELU6, **window}
    wide, mixed = (Tensor(type, scale=6 / 255, zero=np.iinfo(type).min) for _ in range(2))
    narrow, total, mean, scores = (result(type, span, 0) for span in (12, 14, 6, 8))
    wide.name, mixed.name, narrow.name, scores.name = "wide", "mixed", "narrow", "scores"
    steps = [
        layer("CONV_2D", x, (16, 1, 1, 8), options("Conv2D", **relu), wide),
        layer("DEPTHWISE_CONV_2D", wide, (1, 3, 3, 16), options("DepthwiseConv2D", **relu), mixed, axis=3),
        layer("CONV_2D", mixed, (8, 1, 1, 16), options("Conv2D", **window), narrow),
        Op("ADD", [narrow, x], [total], options("Add")),
        Op("MEAN", [total, constant([1, 2])], [mean], options("Reducer")),
        layer("FULLY_CONNECTED", mean, (5, 8), options("FullyConnected"), scores),
    ]
    return Subgraph(steps)


INTEGER_NETWORKS = {type: _integer_network(type) for type in ("int8", "uint8")}
