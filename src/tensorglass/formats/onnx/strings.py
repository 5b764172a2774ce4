"""What the standard operators do when they are given strings."""

from __future__ import annotations

from typing import Any

from tensorglass.errors import UnsupportedError
from tensorglass.formats.composite import strings
from tensorglass.formats.composite.operands import flat
from tensorglass.formats.composite.strings import Strings
from tensorglass.formats.onnx.node import OnnxNode
from tensorglass.formats.onnx.registry import Convert
from tensorglass.ir import build as tb

MOVING = frozenset(
    [
        "ArrayFeatureExtractor",
        "Compress",
        "Concat",
        "ConcatFromSequence",
        "DepthToSpace",
        "Expand",
        "Flatten",
        "Gather",
        "GatherElements",
        "GatherND",
        "OneHot",
        "Optional",
        "OptionalGetElement",
        "Pad",
        "Reshape",
        "ReverseSequence",
        "Scatter",
        "ScatterElements",
        "ScatterND",
        "SequenceAt",
        "SequenceConstruct",
        "SequenceErase",
        "SequenceInsert",
        "Slice",
        "SpaceToDepth",
        "Split",
        "SplitToSequence",
        "Squeeze",
        "Tile",
        "Transpose",
        "Trilu",
        "Unsqueeze",
        "Where",
    ]
)
"""These only move elements, so they work on the codes."""
_FILLING = ("Pad", "Trilu")
"""These add zeros, so the first word must be the empty string."""
_MEASURING = ("OptionalHasElement", "SequenceLength", "Shape", "Size")


def convert_any(convert: Convert, node: OnnxNode) -> Any:
    """Calls an operator's function, with numbers in place of strings where those serve as well."""
    given = {position: x for position, x in enumerate(node.operands) if isinstance(x, Strings)}
    if not given or node.op_type not in (*MOVING, *_MEASURING, "Equal", "Unique"):
        return convert(node)
    if node.text("reduction", "none") != "none":
        raise UnsupportedError("strings can't be reduced")
    first = [strings.of("")] if node.op_type in _FILLING else []
    codes, words = strings.with_shared_words([*first, *given.values()])
    for position, own in zip(given, codes[len(first) :], strict=True):
        node.operands[position] = strings.ranks(Strings(own, words)) if node.op_type in ("Equal", "Unique") else own
    if node.op_type == "Unique":
        return _unique(convert, node, given[0])
    results = convert(node)
    if node.op_type not in MOVING:
        return results
    return [Strings(result, words) for result in (results if isinstance(results, list | tuple) else [results])]


def _unique(convert: Convert, node: OnnxNode, x: Strings) -> list[Any]:
    _, firsts, *rest = convert(node)
    codes = x.tensor if node.has("axis") else flat(x.tensor)
    return [Strings(tb.gather(codes, firsts, node.integer("axis", 0)), x.words), firsts, *rest]
