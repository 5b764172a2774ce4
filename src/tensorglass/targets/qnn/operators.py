"""The operators that the HTP has, with the ranks and element types that its validator lets through.

The names are those of `op_builder_factory.cc` in onnxruntime-qnn 2.7. Ranks and types were found by offering each
operator to the validator for an SM8650.
"""

from __future__ import annotations


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


MAX_RANK = 5

UP_TO_RANK_4 = names(
    """And ArgMax ArgMin Atan BatchNormalization Ceil Cos CumSum DepthToSpace Elu Floor GatherElements GatherND
    GridSample HardSigmoid HardSwish InstanceNormalization LayerNormalization Log LogSoftmax LpNormalization LRN Max
    MaxPool GlobalMaxPool Min Mod Neg Not Or ReduceL2 ReduceMax ReduceMin RMSNormalization Round ScatterElements Selu
    SimplifiedLayerNormalization Sin Softplus SpaceToDepth Sqrt Tanh TopK Xor"""
)
ANY_RANK = names("IsNaN Reciprocal Shape Sign Tan")

_EXPANDED = names("Mish NegativeLogLikelihoodLoss SwiGLU Swish")
"""Functions that ONNX Runtime replaces with their bodies, all of whose operators QNN has."""

OPERATORS = (
    UP_TO_RANK_4
    | _EXPANDED
    | ANY_RANK
    | names(
        """Abs Add Attention AveragePool Cast CastLike Clip Concat Conv ConvTranspose DequantizeLinear Div Einsum Equal
        Exp Expand Flatten FusedMatMul Gather Gelu Gemm GlobalAveragePool Greater GreaterOrEqual GroupNormalization GRU
        Identity If Inverse LeakyRelu Less LessOrEqual LpPool LSTM MatMul MatMulNBits MaxRoiPool Mean Mul
        NonMaxSuppression NonZero OneHot Pad Pow PRelu QLinearConv QLinearMatMul QuantizeLinear QuickGelu
        RandomNormalLike RandomUniformLike Range ReduceLogSumExp ReduceMean ReduceSum Relu Reshape Resize RoiAlign
        RotaryEmbedding ScatterND Sigmoid Slice Softmax Split Squeeze STFT Sub Sum ThresholdedRelu Tile Transpose
        Unsqueeze Upsample Where"""
    )
)
CONTRIBUTED = names("DequantizeLinear FusedMatMul Gelu Inverse MatMulNBits QuantizeLinear QuickGelu")
"""Those that may also come from the domain com.microsoft."""

FLOATS = names("float32 float16")

_TAKERS_OF_INT64 = names(
    """Abs Add ArgMax ArgMin Clip Concat CumSum Div Equal Expand Flatten Gather GatherElements Greater GreaterOrEqual
    Identity Less LessOrEqual Max Min Mod Mul NonZero OneHot Range ReduceMax ReduceMin ReduceSum Reshape ScatterElements
    ScatterND Slice Split Squeeze Sub Tile TopK Unsqueeze Where"""
)
_RESHAPES = names("Flatten Reshape Squeeze Unsqueeze")
_QUANTIZED = names("DequantizeLinear QLinearConv QLinearMatMul")

TAKERS_OF_TYPE = {
    "int64": _TAKERS_OF_INT64,
    "int32": _TAKERS_OF_INT64 | names("DequantizeLinear GatherND Transpose"),
    "uint32": _RESHAPES | names("ArgMax ArgMin Concat Expand Gather Identity Max Min Mod Mul ScatterND Transpose"),
    "int16": names("DequantizeLinear Mod"),
    "uint16": names("DequantizeLinear Mod"),
    "int8": _QUANTIZED | {"Mod"},
    "uint8": _QUANTIZED | _RESHAPES | names("Mod ScatterElements Slice"),
    "bool": _RESHAPES
    | names(
        """And Concat Expand Gather GatherElements Identity If NonZero Not Or ScatterND Slice Split Tile Transpose
        Xor"""
    ),
}
"""The operators whose data may have each type. All take floats."""

CASTS = {
    "float32": names("float16 int32 uint32 uint8 bool"),
    "float16": names("float32 int32"),
    "int32": names("float32 float16 int64 uint32 uint8 bool"),
    "int64": names("float32 float16 int32 uint32 uint8 bool"),
    "uint32": names("float32 int32 int64 uint8 bool"),
    "uint8": names("float32 float16 int32 uint32 bool"),
    "int16": names("int32"),
    "bool": names("float32 float16 int32 uint32 uint8"),
}

CONSTANT_INPUTS = {
    "BatchNormalization": (1, 2, 3, 4),
    "Clip": (1, 2),
    "CumSum": (1,),
    "DequantizeLinear": (1, 2),
    "Expand": (1,),
    "GRU": (4,),
    "LSTM": (4,),
    "MaxRoiPool": (1,),
    "NonMaxSuppression": (2, 3, 4),
    "OneHot": (1, 2),
    "Pad": (1, 2),
    "QLinearConv": (1, 2, 3, 4, 5, 6, 7, 8),
    "QLinearMatMul": (1, 2, 4, 5, 6, 7),
    "QuantizeLinear": (1, 2),
    "Range": (0, 1, 2),
    "Slice": (1, 2, 3, 4),
    "Split": (1,),
    "Tile": (1,),
    "TopK": (1,),
    "Upsample": (1,),
}
"""The positions of the inputs that QNN takes as parameters."""

REDUCTIONS = frozenset(name for name in OPERATORS if name.startswith("Reduce"))


def is_supported(op_type: str, domain: str = "") -> bool:
    if domain == "com.microsoft":
        return op_type in CONTRIBUTED
    return not domain and op_type in OPERATORS
