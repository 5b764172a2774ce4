"""The rules that every node must pass."""

from __future__ import annotations

from tensorglass.targets.coreml import operators
from tensorglass.targets.coreml.settings import NETWORK, NEWEST, PROGRAM, Settings
from tensorglass.targets.coreml.table import PIN, USE_PROGRAM, Verdict, builder, first, rule
from tensorglass.targets.view import Node, ViewTensor

SIZE_LIMIT = 16384
RANK_LIMIT = 5

_INPUT = "builders/helper.cc: IsInputSupported"
_FACTORY = "builders/op_builder_factory.cc: CreateOpBuilderRegistrations"
_SUPPORTED = " ".join(operators.OPERATORS)
_CONTROL_FLOW = ("If", "Loop", "Scan")


def is_too_large(tensor: ViewTensor) -> bool:
    return any(isinstance(size, int) and size > SIZE_LIMIT for size in tensor.shape or ())


def _in_other_format(op: str, settings: Settings) -> bool:
    other = settings._replace(model_format=NETWORK if settings.is_program else PROGRAM)
    return operators.supports(op, other) and not operators.supports(op, settings)


@rule(
    "unsupported-operator",
    "the provider has no {op}",
    _FACTORY,
    "write it with operators that the provider has",
)
def no_builder(node: Node, settings: Settings) -> Verdict:
    op = node.op_type
    if op in _CONTROL_FLOW or operators.supports(op, settings) or _in_other_format(op, settings):
        return False
    added = (operators.FIRST_RELEASE.get((op, name), NEWEST + 1) for name in (settings.model_format, PROGRAM))
    release = min(added)
    return release > NEWEST or f"ONNX Runtime 1.{release} adds it"


@rule("unsupported-operator", "only MLProgram has {op}", builder("base", "IsOpSupported"), USE_PROGRAM, only=NETWORK)
def program_only(node: Node, settings: Settings) -> Verdict:
    return _in_other_format(node.op_type, settings)


@rule(
    "unsupported-operator",
    "only NeuralNetwork has {op}",
    builder("base", "IsOpSupported"),
    "write it with operators that MLProgram has",
    only=PROGRAM,
)
def network_only(node: Node, settings: Settings) -> Verdict:
    return _in_other_format(node.op_type, settings)


@rule(
    "subgraph",
    "the provider has no {op}, and skips the nodes inside it unless EnableOnSubgraphs is set",
    "coreml_execution_provider.cc: GetCapability",
    "export the model without control flow",
)
def control_flow(node: Node, settings: Settings) -> Verdict:
    return node.op_type in _CONTROL_FLOW


@rule(
    "opset",
    "the provider does not take this version of {op}",
    builder("base", "HasSupportedOpSet"),
    "export the model at an opset from 13 to 21",
    _SUPPORTED,
)
def operator_version(node: Node, settings: Settings) -> Verdict:
    taken = operators.versions(node.op_type, settings)
    return node.since_version not in taken and f"version {node.since_version}, not {taken[0]} to {taken[-1]}"


@rule("symbolic-size", "ONNX Runtime can't infer the rank of an input", _INPUT, PIN)
def unknown_rank(node: Node, settings: Settings) -> Verdict:
    return first(node.inputs, lambda tensor: tensor.shape is None)


@rule("symbolic-size", "static shapes are required, and an input has a symbolic size", _INPUT, PIN)
def static_required(node: Node, settings: Settings) -> Verdict:
    return settings.static_shapes and first(node.inputs, lambda given: given.shape is not None and not given.is_static)


@rule(
    "size-limit",
    f"an input has a size over {SIZE_LIMIT:,}",
    _INPUT,
    "use ONNX Runtime 1.23 or later, which limits only convolutions, or split the tensor",
    until=22,
)
def input_size(node: Node, settings: Settings) -> Verdict:
    return first(node.inputs, is_too_large)


@rule("empty-tensor", "an input has a size of 0", _INPUT, "leave the empty input out, or pin its size above 0")
def empty_input(node: Node, settings: Settings) -> Verdict:
    return first(node.inputs, lambda tensor: 0 in (tensor.shape or ()))


@rule("rank", f"an input has more than {RANK_LIMIT} axes", _INPUT, "merge neighbouring axes")
def input_rank(node: Node, settings: Settings) -> Verdict:
    return first(node.inputs, lambda tensor: (tensor.rank or 0) > RANK_LIMIT)


@rule(
    "external-data",
    "a weight is stored outside the model's file",
    builder("base", "HasExternalInitializer"),
    "use ONNX Runtime 1.23 or later, or save the model as one file if it is under 2 GB",
    until=22,
)
def external_weight(node: Node, settings: Settings) -> Verdict:
    return first(node.inputs, lambda tensor: tensor.is_external)


@rule(
    "dtype",
    "the provider's {op} does not take this element type",
    builder("base", "HasSupportedInputsImpl"),
    "compute it in float32; MLProgram also takes float16, and int64 from ONNX Runtime 1.23",
    _SUPPORTED,
)
def element_type(node: Node, settings: Settings) -> Verdict:
    taken = operators.dtypes(node.op_type, settings) | {"unknown"}
    return first([node.input(1 if node.op_type == "Where" else 0)], lambda tensor: tensor.dtype not in taken)
