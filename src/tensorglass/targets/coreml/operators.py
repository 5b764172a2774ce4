"""The operators that the provider has a builder for (builders/op_builder_factory.cc), and what each one takes.

The provider looks a builder up by op type alone, whatever the domain.
"""

from __future__ import annotations

from tensorglass.targets.coreml.settings import NETWORK, OLDEST, PROGRAM, Settings

# The first release in which each format has the operators.
_ADDED: dict[tuple[int | None, int | None], str] = {
    (OLDEST, OLDEST): """Add ArgMax AveragePool BatchNormalization Cast Clip Concat Conv DepthToSpace Div Gather Gemm
        GlobalAveragePool GlobalMaxPool LeakyRelu MatMul MaxPool Mul Pow PRelu Reciprocal ReduceMean ReduceSum Relu
        Reshape Resize Shape Sigmoid Slice Softmax Split Sqrt Squeeze Sub Tanh Transpose""",
    (OLDEST, None): "Flatten LRN",
    (OLDEST, 26): "Pad",
    (None, OLDEST): """ConvTranspose Erf Gelu GridSample GroupNormalization InstanceNormalization LayerNormalization Max
        ReduceMax ReduceMin ReduceProd Round Unsqueeze""",
    (None, 24): "Elu Exp Softplus",
    (26, 26): "HardSigmoid",
    (None, 26): "QuickGelu",
    (27, 27): "Identity Tile",
    (None, 27): "Ceil Cos FusedConv GatherND Sin",
    (None, 28): "And Where",
}
FIRST_RELEASE = {
    (op, model_format): release
    for releases, ops in _ADDED.items()
    for model_format, release in zip((NETWORK, PROGRAM), releases, strict=True)
    for op in ops.split()
    if release is not None
}
OPERATORS = frozenset(op for op, _ in FIRST_RELEASE)

TRIVIAL = frozenset({"Cast", "Ceil", "Flatten", "Identity", "Reshape", "Squeeze", "Tile", "Transpose", "Unsqueeze"})
"""From 1.27, these alone don't make a partition."""

_OLDEST_VERSION = {
    **dict.fromkeys(("Elu", "Gelu", "HardSigmoid", "LeakyRelu", "PRelu", "Relu", "Sigmoid", "Tanh"), 6),
    **dict.fromkeys(("Add", "BatchNormalization", "Div", "Max", "Mul", "Pow", "Sub"), 7),
    "Reshape": 5,
    "Slice": 10,
    "Pad": 11,
    "Resize": 11,
}


def supports(op: str, settings: Settings) -> bool:
    return settings.release >= FIRST_RELEASE.get((op, settings.model_format), settings.release + 1)


def versions(op: str, settings: Settings) -> range:
    """The versions of an operator's definition that its builder takes."""
    oldest = 13 if op == "Split" and settings.release < 27 else _OLDEST_VERSION.get(op, 1)
    return range(oldest, {22: 21, 23: 24}.get(settings.release, 25) + 1)


def dtypes(op: str, settings: Settings) -> set[str]:
    """The element types that a builder takes for its data, which is the first input except for Where."""
    floats = {"float32", "float16"} if settings.is_program else {"float32"}
    wide = {"int64"} if settings.is_program and settings.release >= 23 else set()
    match op:
        case "Cast" if settings.is_program:
            return floats | {"int32", "int64"} | ({"bool"} if settings.release >= 27 else set())
        case "Cast":
            return {"int64"}
        case "Gather":
            return (floats if settings.release >= 24 else {"float32"}) | {"int64"}
        case "Slice":
            return floats | {"int64"}
        case "Shape" if settings.is_program:
            return floats | wide | {"int32"}
        case "Tile" | "GatherND":
            return floats | {"int32", "int64", "bool"}
        case "And":
            return {"bool"}
        case "GroupNormalization" | "InstanceNormalization" | "LayerNormalization":
            return floats
        case "Clip" | "FusedConv" | "HardSigmoid" | "Where":
            return floats
    return floats | wide
