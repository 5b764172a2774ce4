"""The grounds on which the QNN provider refuses any node: its operator, shapes and types, and quantization."""

from __future__ import annotations

from tensorglass.targets.qnn import operators
from tensorglass.targets.qnn.patterns import FUSED, QUANTIZED
from tensorglass.targets.target import Rule
from tensorglass.targets.view import Node, ViewTensor

VALIDATOR = "the HTP's validator (backendValidateOpConfig), by experiment"

_READS_ONLY_ITS_FIRST = operators.REDUCTIONS | operators.names("Reshape Resize Squeeze Unsqueeze CastLike")


def _kind(node: Node) -> str:
    return node.unit.kind if node.unit else "single"


def _operands(node: Node) -> list[ViewTensor]:
    """The tensors that reach QNN. A target shape does not: the provider reads the output's shape instead."""
    return [*(node.reads[:1] if node.op_type in _READS_ONLY_ITS_FIRST else node.reads), *node.writes]


def _is_unsupported(node: Node) -> bool:
    return _kind(node) != FUSED and not operators.is_supported(node.op_type, node.domain)


def _open_shape(node: Node) -> str | None:
    tensors = [tensor for member in (node.unit.nodes if node.unit else (node,)) for tensor in _operands(member)]
    return next((repr(tensor) for tensor in tensors if not tensor.is_static), None)


def _empty_tensor(node: Node) -> str | None:
    tensors = node.writes if node.op_type == "Concat" else _operands(node)
    return next((repr(tensor) for tensor in tensors if 0 in (tensor.shape or ())), None)


def _rank_over(limit: int, node: Node) -> str | None:
    if _kind(node) == FUSED and node.op_type == "Transpose":
        return None
    return next((repr(tensor) for tensor in _operands(node) if (tensor.rank or 0) > limit), None)


def _wrong_type(node: Node) -> str | None:
    if _kind(node) == FUSED or node.op_type in ("Cast", "CastLike", "Shape") or not node.reads:
        return None
    data = {"Where": node.reads[1:], "Pow": node.reads}.get(node.op_type)
    for tensor in data or node.reads[:1]:
        is_exponent = node.op_type == "Pow" and tensor.is_constant
        takers = operators.TAKERS_OF_TYPE.get(tensor.dtype, ())
        if tensor.dtype not in (*operators.FLOATS, "unknown") and node.op_type not in takers and not is_exponent:
            return repr(tensor)
    return None


def _wrong_cast(node: Node) -> str | None:
    source, result = node.reads[0], node.writes[0]
    # Between two nodes, the provider holds int64 as int32.
    wanted = "int32" if result.dtype == "int64" and not result.is_output else result.dtype
    allowed = operators.CASTS.get(source.dtype)
    if "unknown" in (source.dtype, wanted) or (allowed and wanted in (*allowed, source.dtype)):
        return None
    return f"{source.dtype} to {result.dtype}"


def _varying_parameter(node: Node) -> str | None:
    positions = (1,) if node.op_type in operators.REDUCTIONS else operators.CONSTANT_INPUTS[node.op_type]
    given = filter(None, map(node.input, positions))
    return next((repr(tensor) for tensor in given if not _is_fixed(tensor) and tensor.shape != (0,)), None)


def _is_fixed(tensor: ViewTensor) -> bool:
    source = tensor.producer
    return tensor.is_constant or bool(source and source.op_type == "DequantizeLinear" and source.reads[0].is_constant)


def _has_many_scales(node: Node) -> bool:
    return len(node.reads) > 1 and node.reads[1].size > 1


def _activation_with_many_scales(node: Node) -> bool:
    members = node.unit.nodes if node.unit and _kind(node) == QUANTIZED else ()
    return any(other is not node and _has_many_scales(other) and not other.reads[0].is_constant for other in members)


def _converts_at_the_edge(node: Node) -> bool:
    return node.reads[0].is_input if node.op_type == "QuantizeLinear" else node.writes[0].is_output


_PROBED = operators.OPERATORS - operators.ANY_RANK

GENERAL_RULES = (
    Rule(
        "symbolic-size",
        "QNN needs every size to be known when the model is loaded",
        _open_shape,
        "qnn_model_wrapper.cc, GetOnnxShape",
        "export the model with fixed sizes",
        about_sizes=True,
    ),
    Rule(
        "unsupported-operator",
        "QNN has no {op} on the HTP",
        _is_unsupported,
        f"op_builder_factory.cc; for ReduceProd, IsInf and Asin, {VALIDATOR}",
        "write it with operators that QNN has",
    ),
    Rule(
        "opset",
        "ONNX Runtime can't change the layout of a model below opset 7, so it offers QNN none of it",
        lambda node: not node.domain and node.opset < 7,
        "graph_partitioner.cc, GetCapabilityForEP",
        "export the model with a later opset, or rewrite it with tensorglass convert",
    ),
    Rule(
        "rank",
        "the HTP takes tensors of at most 5 axes",
        lambda node: _rank_over(operators.MAX_RANK, node),
        VALIDATOR,
        "merge neighbouring axes",
        _PROBED - operators.UP_TO_RANK_4,
    ),
    Rule(
        "rank",
        "the HTP's {op} takes tensors of at most 4 axes",
        lambda node: _rank_over(4, node),
        VALIDATOR,
        "merge neighbouring axes",
        operators.UP_TO_RANK_4,
    ),
    Rule(
        "empty-tensor",
        "QNN has no tensors without elements",
        _empty_tensor,
        VALIDATOR,
        "pin the size to 1 or more, or remove the empty branch",
        operators.OPERATORS,
    ),
    Rule(
        "dtype",
        "the HTP's {op} does not take this element type",
        _wrong_type,
        VALIDATOR,
        "compute in float32, float16 or int32; narrow integers need QuantizeLinear and DequantizeLinear around them",
        operators.OPERATORS,
    ),
    Rule(
        "dtype",
        "the HTP can't cast between these types",
        _wrong_cast,
        f"cast_op_builder.cc; {VALIDATOR}",
        "cast by way of int32 or float32, and keep float64 and 8-bit floats out of the model",
        ("Cast", "CastLike"),
    ),
    Rule(
        "non-constant-input",
        "QNN needs the parameters of {op} to be constants",
        _varying_parameter,
        "IsConstantInput in the operator's builder",
        "export the model with constants for them",
        operators.REDUCTIONS | operators.CONSTANT_INPUTS.keys(),
    ),
    Rule(
        "quantization",
        "QNN takes a {op} with a scale for each channel only as the weights of a quantized operator",
        _has_many_scales,
        "simple_op_builder.cc, ExplicitOpCheck",
        "quantize the activations too, with tensorglass quantize --target qnn",
        ("QuantizeLinear", "DequantizeLinear"),
    ),
    Rule(
        "edge-quantization",
        "the provider leaves the {op} of a model's own input or output to the CPU",
        _converts_at_the_edge,
        "simple_op_builder.cc, ExplicitOpCheck",
        "none is needed; the provider option offload_graph_io_quantization=0 moves it to the HTP",
        ("QuantizeLinear", "DequantizeLinear"),
        harmless=True,
    ),
    Rule(
        "quantization",
        "QNN needs one scale for a whole activation",
        _activation_with_many_scales,
        "conv_op_builder.cc and matmul_op_builder.cc, ProcessInputs",
        "quantize the float model with tensorglass quantize --target qnn",
    ),
)

LONE_CONVERSION = Rule(
    "trivial-partition",
    "QNN drops a partition that holds only a {op}",
    lambda node: node.op_type in ("QuantizeLinear", "DequantizeLinear"),
    "qnn_execution_provider.cc, GetCapabilityImpl",
    "have the nodes next to it accepted",
)
