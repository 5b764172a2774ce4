"""The rules of matmuls, convolutions, pools, normalizations, reductions and pointwise operators."""

from __future__ import annotations

import math

from tensorglass.targets.coreml import operators
from tensorglass.targets.coreml.general import SIZE_LIMIT, is_too_large
from tensorglass.targets.coreml.settings import NETWORK, PROGRAM, Settings
from tensorglass.targets.coreml.table import (
    FOLD,
    PIN,
    USE_PROGRAM,
    Verdict,
    builder,
    changed,
    dynamic,
    first,
    integers,
    rank_outside,
    rows_for,
    rule,
    shape_of,
    variable,
)
from tensorglass.targets.view import Node

_CONV, _GEMM, _POOL, _NORM = builder("conv"), builder("gemm"), builder("pool"), builder("normalization")
_PRELU = builder("activation", "IsPReluOpSupported")
_CONVS = "Conv FusedConv"
_POOLS = "AveragePool MaxPool"
_NORMS = "GroupNormalization InstanceNormalization LayerNormalization"
_REDUCTIONS = "ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum"
_FOUR_AXES = "reshape the input to four axes"
_FUSED_ACTIVATIONS = ("Clip", "HardSigmoid", "LeakyRelu", "Relu", "Sigmoid", "Tanh")


@rule("non-constant-input", "NeuralNetwork needs constant weights for {op}", _CONV, USE_PROGRAM, "Conv", only=NETWORK)
def conv_weights(node: Node, settings: Settings) -> Verdict:
    return variable(node, 1)


@rule("non-constant-input", "the bias of {op} must be constant", _CONV, "add the bias in an Add of its own", _CONVS)
def conv_bias(node: Node, settings: Settings) -> Verdict:
    return variable(node, 2)


@rule("rank", "only 1-D and 2-D convolutions are taken", _CONV, "write it as a sum of 2-D convolutions", _CONVS)
def conv_rank(node: Node, settings: Settings) -> Verdict:
    return rank_outside(node, 3, 4, position=1)


@rule(
    "size-limit",
    f"a convolution has a size over {SIZE_LIMIT:,}",
    "builders/helper.cc: CheckShapeForConvMemoryLimit",
    "convolve in pieces, or pin a smaller size",
    f"{_CONVS} ConvTranspose",
    since=23,
)
def conv_size(node: Node, settings: Settings) -> Verdict:
    result = None if node.op_type == "ConvTranspose" else node.output()
    return first([*node.inputs[:2], result], is_too_large)


@rule(
    "attribute",
    "FusedConv is taken with a simple activation and no added input",
    _CONV,
    "start from the model as it was before ONNX Runtime optimised it",
    "FusedConv",
)
def fused_conv(node: Node, settings: Settings) -> Verdict:
    return node.input(3) is not None or node.attributes.get("activation") not in _FUSED_ACTIVATIONS


@rule(
    "non-constant-input",
    "the weights and bias of {op} must be constant",
    builder("convtranspose"),
    FOLD,
    "ConvTranspose",
)
def transposed_weights(node: Node, settings: Settings) -> Verdict:
    return variable(node, 1, 2)


@rule(
    "attribute",
    "ConvTranspose is taken with equal pads, and no SAME padding, output_shape or output_padding",
    builder("convtranspose"),
    "leave the padding out, and crop the result with a Slice",
    "ConvTranspose",
)
def transposed_padding(node: Node, settings: Settings) -> Verdict:
    stated = node.attributes
    return (
        stated.get("auto_pad", "").startswith("SAME")
        or len(set(stated.get("pads", ()))) > 1
        or "output_shape" in stated
        or any(stated.get("output_padding", ()))
    )


@rule("non-constant-input", "B and C of Gemm must be constant", _GEMM, "write it as MatMul and Add", "Gemm")
def gemm_weights(node: Node, settings: Settings) -> Verdict:
    return variable(node, 1, 2)


@rule("attribute", "Gemm is taken without transA, alpha or beta", _GEMM, "write it as MatMul, Mul and Add", "Gemm")
def gemm_attributes(node: Node, settings: Settings) -> Verdict:
    return changed(node, transA=0, alpha=1, beta=1)


@rule("attribute", "C of Gemm must be a scalar or one row", _GEMM, "add C in an Add of its own", "Gemm")
def gemm_bias(node: Node, settings: Settings) -> Verdict:
    weights = shape_of(node, 1)
    if len(weights) != 2:
        return False
    columns = weights[0 if node.attributes.get("transB") else 1]
    return first([node.input(2)], lambda bias: bias.shape not in (None, (), (1,), (columns,), (1, columns)))


@rule("non-constant-input", "NeuralNetwork multiplies only by a constant", _GEMM, USE_PROGRAM, "MatMul", only=NETWORK)
def matmul_weights(node: Node, settings: Settings) -> Verdict:
    return variable(node, 1)


@rule("rank", "NeuralNetwork multiplies only 2-D matrices", _GEMM, USE_PROGRAM, "MatMul", only=NETWORK)
def matmul_matrices(node: Node, settings: Settings) -> Verdict:
    return rank_outside(node, 2) or rank_outside(node, 2, position=1)


@rule(
    "rank",
    "a product of a vector and a matrix is refused",
    _GEMM,
    "give the vector a second axis",
    "MatMul",
    only=PROGRAM,
)
def matmul_vector(node: Node, settings: Settings) -> Verdict:
    lower, higher = sorted((len(shape_of(node, 0)), len(shape_of(node, 1))))
    return lower == 1 and higher > 1


@rule("rank", "only 2-D pools are taken", _POOL, _FOUR_AXES, f"{_POOLS} GlobalAveragePool GlobalMaxPool")
def pool_rank(node: Node, settings: Settings) -> Verdict:
    return rank_outside(node, 4)


@rule(
    "attribute",
    "{op} is taken without dilations, storage_order or indices",
    _POOL,
    "export the pool without them",
    _POOLS,
)
def pool_attributes(node: Node, settings: Settings) -> Verdict:
    dilated = any(step != 1 for step in node.attributes.get("dilations", ()))
    return changed(node, storage_order=0) or dilated or len(node.outputs) > 1


@rule("attribute", "NeuralNetwork has no ceil_mode", _POOL, USE_PROGRAM, _POOLS, only=NETWORK)
def pool_ceiling(node: Node, settings: Settings) -> Verdict:
    return changed(node, ceil_mode=0)


@rule("rank", "BatchNormalization needs four axes", builder("batch_norm"), _FOUR_AXES, "BatchNormalization")
def batch_norm_rank(node: Node, settings: Settings) -> Verdict:
    return rank_outside(node, 4)


@rule(
    "non-constant-input", "the parameters of {op} must be constant", builder("batch_norm"), FOLD, "BatchNormalization"
)
def batch_norm_parameters(node: Node, settings: Settings) -> Verdict:
    return variable(node, 1, 2, 3, 4)


@rule(
    "attribute",
    "BatchNormalization must be spatial, with one output",
    builder("batch_norm"),
    "export the model for inference",
    "BatchNormalization",
)
def batch_norm_training(node: Node, settings: Settings) -> Verdict:
    return changed(node, spatial=1) or len(node.outputs) > 1


@rule(
    "non-constant-input", "the scale and bias of {op} must be constant", _NORM, "apply them in a Mul and an Add", _NORMS
)
def norm_parameters(node: Node, settings: Settings) -> Verdict:
    return variable(node, 1, 2)


@rule("attribute", "{op} must have one output and stash_type 1", _NORM, "export the model for inference", _NORMS)
def norm_training(node: Node, settings: Settings) -> Verdict:
    return changed(node, stash_type=1) or len(node.outputs) > 1


@rule("rank", "LRN needs three or four axes", builder("LRN"), _FOUR_AXES, "LRN")
def lrn_rank(node: Node, settings: Settings) -> Verdict:
    return rank_outside(node, 3, 4)


@rule("non-constant-input", "the axes of {op} must be constant", builder("reduction"), FOLD, _REDUCTIONS)
def reduction_axes(node: Node, settings: Settings) -> Verdict:
    return variable(node, 1)


@rule(
    "attribute",
    "NeuralNetwork has no reduction over no axes",
    builder("reduction"),
    "remove the node",
    _REDUCTIONS,
    only=NETWORK,
)
def reduction_of_nothing(node: Node, settings: Settings) -> Verdict:
    return not integers(node, 1) and changed(node, noop_with_empty_axes=0)


@rule("symbolic-size", "Softmax needs a static shape", builder("softmax"), PIN, "Softmax")
def softmax_shape(node: Node, settings: Settings) -> Verdict:
    is_strict = settings.release < 23 or node.since_version < 13
    return is_strict and dynamic(node)


@rule("attribute", "ArgMax is taken without select_last_index", builder("argmax"), "reverse the axis first", "ArgMax")
def argmax_last(node: Node, settings: Settings) -> Verdict:
    return changed(node, select_last_index=0)


@rule(
    "attribute",
    "NeuralNetwork can't cast the result of ArgMax to int32 and also use it elsewhere",
    builder("argmax"),
    USE_PROGRAM,
    "ArgMax",
    only=NETWORK,
)
def argmax_shared(node: Node, settings: Settings) -> Verdict:
    users = [user for tensor in node.writes for user in tensor.consumers]
    return len(users) > 1 and any(map(_casts_to_int32, users))


def _casts_to_int32(node: Node) -> bool:
    return node.op_type == "Cast" and any(tensor.dtype == "int32" for tensor in node.writes)


@rule(
    "dtype",
    "NeuralNetwork casts only the result of ArgMax, to int32",
    builder("cast"),
    USE_PROGRAM,
    "Cast",
    only=NETWORK,
)
def cast_after_argmax(node: Node, settings: Settings) -> Verdict:
    producer = node.reads[0].producer
    if producer is None or producer.op_type != "ArgMax" or not _casts_to_int32(node):
        return True
    return any(row.check(producer, settings) for row in rows_for(producer.op_type, settings))


@rule(
    "attribute",
    "Cast must read the result of another node",
    builder("cast"),
    "declare the input with the type that it is cast to, or use ONNX Runtime 1.27 or later",
    "Cast",
    only=PROGRAM,
    until=26,
)
def cast_of_input(node: Node, settings: Settings) -> Verdict:
    return first(node.inputs, lambda tensor: tensor.producer is None)


@rule(
    "dtype",
    "the provider can't cast to this element type",
    builder("cast", "HasSupportedInputsImpl"),
    "cast to float32, float16, int32 or int64",
    "Cast",
    only=PROGRAM,
)
def cast_result(node: Node, settings: Settings) -> Verdict:
    return first(node.outputs, lambda tensor: tensor.dtype not in {*operators.dtypes("Cast", settings), "unknown"})


@rule(
    "dtype",
    "the inputs of Pow must have one type",
    builder("binary", "HasSupportedInputsImpl"),
    "cast the exponent",
    "Pow",
)
def pow_types(node: Node, settings: Settings) -> Verdict:
    return len({tensor.dtype for tensor in node.reads} - {"unknown"}) > 1


@rule("non-constant-input", "the bounds of Clip must be constant", builder("clip"), FOLD, "Clip")
def clip_bounds(node: Node, settings: Settings) -> Verdict:
    return variable(node, 1, 2)


@rule("attribute", "the bounds of Clip must differ", builder("clip"), "replace it with a constant", "Clip")
def clip_to_a_point(node: Node, settings: Settings) -> Verdict:
    def bound(position: int, name: str, default: float) -> float:
        value = node.constant(position)
        return float(node.attributes.get(name, default) if value is None or not value.size else value.flat[0])

    return bound(1, "min", -math.inf) == bound(2, "max", math.inf)


@rule("rank", "PRelu needs three or four axes", _PRELU, _FOUR_AXES, "PRelu")
def prelu_rank(node: Node, settings: Settings) -> Verdict:
    return rank_outside(node, 3, 4)


@rule("symbolic-size", "PRelu needs a static number of channels", _PRELU, PIN, "PRelu")
def prelu_channels(node: Node, settings: Settings) -> Verdict:
    return any(isinstance(size, str) for size in shape_of(node)[-3:-2]) and len(shape_of(node)) >= 3


@rule(
    "attribute",
    "the slope of PRelu must be a constant of shape [C, 1, 1], or one value for several channels",
    _PRELU,
    "reshape the slope to [C, 1, 1], or use LeakyRelu",
    "PRelu",
)
def prelu_slope(node: Node, settings: Settings) -> Verdict:
    slope = shape_of(node, 1)
    is_single = all(size == 1 for size in slope)
    fits = shape_of(node)[-3:-2] != (1,) if is_single else slope[1:] == (1, 1)
    return variable(node, 1) or not fits
