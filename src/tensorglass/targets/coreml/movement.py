"""The rules of the operators that move data without computing."""

from __future__ import annotations

from tensorglass.targets.coreml.general import RANK_LIMIT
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
    rule,
    shape_of,
    variable,
)
from tensorglass.targets.view import Node, Size

_RESHAPE, _GATHER, _PAD, _SPLIT = builder("reshape"), builder("gather"), builder("pad"), builder("split")
_TOO_MANY_AXES = f"the result of {{op}} has more than {RANK_LIMIT} axes"
_MERGE = "merge neighbouring axes"
_ONE_ELEMENT = "keep the scalar as a tensor of one element"


@rule("non-constant-input", "the new shape of Reshape must be constant", _RESHAPE, FOLD, "Reshape")
def reshape_shape(node: Node, settings: Settings) -> Verdict:
    return variable(node, 1)


@rule("symbolic-size", "Reshape needs a static input", _RESHAPE, PIN, "Reshape")
def reshape_input(node: Node, settings: Settings) -> Verdict:
    return dynamic(node)


@rule("rank", "Reshape neither takes nor gives a scalar", _RESHAPE, _ONE_ELEMENT, "Reshape")
def reshape_scalar(node: Node, settings: Settings) -> Verdict:
    return node.reads[0].rank == 0 or shape_of(node, 1) == (0,)


@rule("rank", _TOO_MANY_AXES, _RESHAPE, _MERGE, "Reshape")
def reshape_rank(node: Node, settings: Settings) -> Verdict:
    return len(integers(node, 1) or ()) > RANK_LIMIT


@rule("rank", "Flatten does not take a scalar", builder("flatten"), _ONE_ELEMENT, "Flatten")
def flatten_scalar(node: Node, settings: Settings) -> Verdict:
    return node.reads[0].rank == 0


@rule("non-constant-input", "the axes of {op} must be constant", builder("squeeze"), FOLD, "Squeeze Unsqueeze")
def squeeze_axes(node: Node, settings: Settings) -> Verdict:
    return variable(node, 1)


@rule("rank", _TOO_MANY_AXES, builder("squeeze"), _MERGE, "Unsqueeze")
def unsqueeze_rank(node: Node, settings: Settings) -> Verdict:
    return len(shape_of(node)) + len(integers(node, 1) or node.attributes.get("axes", ())) > RANK_LIMIT


@rule("attribute", "Concat needs two inputs or more", builder("concat"), "remove the node", "Concat")
def concat_of_one(node: Node, settings: Settings) -> Verdict:
    return len(node.inputs) < 2


@rule(
    "rank", "NeuralNetwork joins only the channels of four axes", builder("concat"), USE_PROGRAM, "Concat", only=NETWORK
)
def concat_channels(node: Node, settings: Settings) -> Verdict:
    return rank_outside(node, 4) or node.attributes.get("axis", 1) not in (1, -3)


@rule(
    "rank",
    "the index of Gather can't be a scalar",
    _GATHER,
    "gather with an index of one element and reshape, or use ONNX Runtime 1.27 or later",
    "Gather",
    until=26,
)
def gather_scalar(node: Node, settings: Settings) -> Verdict:
    return first([node.input(1)], lambda indices: indices.rank == 0)


@rule("symbolic-size", "Gather with a scalar index needs static data", _GATHER, PIN, "Gather", since=27)
def gather_scalar_shape(node: Node, settings: Settings) -> Verdict:
    return gather_scalar(node, settings) and dynamic(node)


@rule("rank", "Gather with a scalar index takes up to four axes", _GATHER, _MERGE, "Gather", since=27)
def gather_scalar_rank(node: Node, settings: Settings) -> Verdict:
    return gather_scalar(node, settings) and rank_outside(node, 1, 2, 3, 4)


@rule("rank", _TOO_MANY_AXES, _GATHER, _MERGE, "Gather")
def gather_rank(node: Node, settings: Settings) -> Verdict:
    return len(shape_of(node)) + len(shape_of(node, 1)) - 1 > RANK_LIMIT


@rule("non-constant-input", "the indices of GatherND must be constant", builder("gather_nd"), FOLD, "GatherND")
def gather_nd_indices(node: Node, settings: Settings) -> Verdict:
    return variable(node, 1)


@rule("attribute", "GatherND is taken without batch_dims", builder("gather_nd"), "index the batch too", "GatherND")
def gather_nd_batch(node: Node, settings: Settings) -> Verdict:
    return changed(node, batch_dims=0)


@rule("symbolic-size", "the axes that GatherND indexes must be static", builder("gather_nd"), PIN, "GatherND")
def gather_nd_shape(node: Node, settings: Settings) -> Verdict:
    depth = (0, *shape_of(node, 1))[-1]
    return isinstance(depth, int) and any(isinstance(size, str) for size in shape_of(node)[:depth])


@rule("symbolic-size", "Slice needs a static input", builder("slice"), PIN, "Slice")
def slice_input(node: Node, settings: Settings) -> Verdict:
    return dynamic(node)


@rule("non-constant-input", "the bounds, axes and steps of Slice must be constant", builder("slice"), FOLD, "Slice")
def slice_bounds(node: Node, settings: Settings) -> Verdict:
    return variable(node, 1, 2, 3, 4)


@rule(
    "empty-tensor",
    "the result of Slice is empty",
    builder("slice", "ValidateSliceComputeMetadataForCoreML"),
    "remove the node",
    "Slice",
)
def slice_of_nothing(node: Node, settings: Settings) -> Verdict:
    return first(node.outputs, lambda tensor: 0 in (tensor.shape or ()))


def _split_sizes(node: Node) -> list[int] | None:
    return integers(node, 1) or node.attributes.get("split")


def _split_size(node: Node) -> Size | None:
    shape, axis = shape_of(node), int(node.attributes.get("axis", 0))
    return shape[axis] if -len(shape) <= axis < len(shape) else None


@rule("non-constant-input", "the sizes of Split must be constant", _SPLIT, FOLD, "Split")
def split_sizes(node: Node, settings: Settings) -> Verdict:
    return variable(node, 1)


@rule("symbolic-size", "Split needs a static size on its axis", _SPLIT, PIN, "Split")
def split_axis(node: Node, settings: Settings) -> Verdict:
    is_checked = bool(_split_sizes(node)) or node.since_version >= 18 or settings.release >= 27
    return is_checked and isinstance(_split_size(node), str)


@rule("attribute", "Split must give two parts or more, none of them empty", _SPLIT, "use Slice", "Split")
def split_parts(node: Node, settings: Settings) -> Verdict:
    if sizes := _split_sizes(node):
        return len(sizes) < 2 or 0 in sizes
    return node.since_version >= 18 and len(node.outputs) < 2


@rule("attribute", "NeuralNetwork's Shape has no start or end", builder("shape"), USE_PROGRAM, "Shape", only=NETWORK)
def shape_range(node: Node, settings: Settings) -> Verdict:
    return changed(node, start=0, end=None)


@rule("empty-tensor", "the result of Shape is empty", builder("shape"), "remove the node", "Shape", only=PROGRAM)
def shape_of_nothing(node: Node, settings: Settings) -> Verdict:
    kept = shape_of(node)[node.attributes.get("start") : node.attributes.get("end")]
    return node.reads[0].shape is not None and not kept


@rule(
    "attribute",
    "NeuralNetwork has only the DCR mode",
    builder("depthtospace"),
    USE_PROGRAM,
    "DepthToSpace",
    only=NETWORK,
)
def depth_mode(node: Node, settings: Settings) -> Verdict:
    return changed(node, mode="DCR")


@rule("symbolic-size", "the CRD mode needs a static input", builder("depthtospace"), PIN, "DepthToSpace", only=PROGRAM)
def depth_shape(node: Node, settings: Settings) -> Verdict:
    return changed(node, mode="DCR") and dynamic(node)


@rule("non-constant-input", "NeuralNetwork needs constant repeats", builder("tile"), USE_PROGRAM, "Tile", only=NETWORK)
def tile_repeats(node: Node, settings: Settings) -> Verdict:
    return variable(node, 1)


@rule("empty-tensor", "the result of Tile is empty", builder("tile"), "remove the node", "Tile")
def tile_of_nothing(node: Node, settings: Settings) -> Verdict:
    return 0 in (integers(node, 1) or ())


def _pads(node: Node) -> list[tuple[int, int]]:
    """The larger pad of each axis, with the axis counted from the end."""
    rank, pads = len(shape_of(node)), integers(node, 1)
    if not rank or not pads:
        return []
    axes = integers(node, 3) or range(rank)
    return [(axis % rank - rank, max(ends)) for axis, *ends in zip(axes, pads, pads[len(axes) :], strict=False)]


@rule("non-constant-input", "the pads, value and axes of Pad must be constant", _PAD, FOLD, "Pad")
def pad_parameters(node: Node, settings: Settings) -> Verdict:
    return variable(node, 1, 2, 3)


@rule(
    "attribute", "Pad is taken in constant mode, and by MLProgram in reflect mode", _PAD, "use Slice and Concat", "Pad"
)
def pad_mode(node: Node, settings: Settings) -> Verdict:
    return not (settings.is_program and node.attributes.get("mode") == "reflect") and changed(node, mode="constant")


@rule("attribute", "NeuralNetwork's Pad needs its value as an input", _PAD, "give constant_value", "Pad", only=NETWORK)
def pad_value(node: Node, settings: Settings) -> Verdict:
    return node.input(2) is None


@rule("attribute", "Pad can't crop", _PAD, "use Slice for the negative pads", "Pad")
def pad_negative(node: Node, settings: Settings) -> Verdict:
    return min(integers(node, 1) or [0]) < 0


@rule("attribute", "this Pad is taken only on the last two of its axes", _PAD, "use Concat", "Pad")
def pad_axes(node: Node, settings: Settings) -> Verdict:
    if not settings.is_program and node.reads[0].rank in (0, 1):
        return True
    is_limited = not settings.is_program or changed(node, mode="constant")
    return is_limited and any(pad and axis < -2 for axis, pad in _pads(node))


@rule("attribute", "a reflection must be shorter than its axis", _PAD, "reflect in steps", "Pad", only=PROGRAM)
def pad_reflection(node: Node, settings: Settings) -> Verdict:
    sizes = ((shape_of(node)[axis], pad) for axis, pad in _pads(node))
    return node.attributes.get("mode") == "reflect" and any(
        isinstance(size, int) and pad >= size for size, pad in sizes
    )
