"""The rules of Resize and GridSample."""

from __future__ import annotations

from tensorglass.targets.coreml.settings import Settings
from tensorglass.targets.coreml.table import (
    FOLD,
    PIN,
    Verdict,
    builder,
    changed,
    dynamic,
    integers,
    rank_outside,
    rule,
    shape_of,
    variable,
)
from tensorglass.targets.view import Node

_RESIZE, _GRID = builder("resize"), builder("gridsample")
_RETRAIN = "export it in a mode that is taken; that changes the results"


def _has_sizes(node: Node) -> bool:
    return node.input(3) is not None


def _scales(node: Node) -> dict[int, float]:
    """The known scales, by axis counted from the end."""
    shape, given = shape_of(node), node.constant(3 if _has_sizes(node) else 2)
    if given is None or not shape:
        return {}
    axes = [axis % len(shape) - len(shape) for axis in node.attributes.get("axes") or range(len(shape))]
    stated = dict(zip(axes, map(float, given.flat), strict=False))
    if not _has_sizes(node):
        return stated
    return {axis: new / old for axis, new in stated.items() if isinstance(old := shape[axis], int) and old}


@rule(
    "rank", "Resize needs four axes, or three to five in MLProgram", _RESIZE, "reshape the input to four axes", "Resize"
)
def resize_rank(node: Node, settings: Settings) -> Verdict:
    return rank_outside(node, 3, 4, 5) if settings.is_program else rank_outside(node, 4)


@rule("non-constant-input", "the scales or sizes of Resize must be constant", _RESIZE, FOLD, "Resize")
def resize_parameters(node: Node, settings: Settings) -> Verdict:
    return variable(node, 3 if _has_sizes(node) else 2)


@rule("symbolic-size", "this Resize needs static sizes", _RESIZE, PIN, "Resize")
def resize_shape(node: Node, settings: Settings) -> Verdict:
    if not _has_sizes(node):
        return any(isinstance(size, str) for size in shape_of(node)[-2:])
    if not settings.is_program:
        return dynamic(node)
    kept = shape_of(node)[: len(integers(node, 3) or ()) - 2] if node.constant(3) is not None else ()
    return any(isinstance(size, str) for size in kept)


@rule(
    "attribute",
    "Resize is taken in linear mode, or nearest with floor, without antialias, exclude_outside or an aspect ratio",
    _RESIZE,
    _RETRAIN,
    "Resize",
)
def resize_mode(node: Node, settings: Settings) -> Verdict:
    mode, rounding = node.attributes.get("mode", "nearest"), node.attributes.get("nearest_mode", "round_prefer_floor")
    if mode == "nearest" and rounding != "floor":
        return f"nearest_mode is {rounding!r}"
    if mode not in ("nearest", "linear"):
        return f"mode is {mode!r}"
    return changed(node, antialias=0, exclude_outside=0, keep_aspect_ratio_policy="stretch")


@rule("attribute", "the provider's Resize lacks this coordinate_transformation_mode", _RESIZE, _RETRAIN, "Resize")
def resize_coordinates(node: Node, settings: Settings) -> Verdict:
    stated = node.attributes.get("coordinate_transformation_mode", "half_pixel")
    taken = {"asymmetric"}
    if settings.is_program and node.attributes.get("mode", "nearest") != "nearest":
        taken = {"half_pixel", "align_corners"} | (taken if _has_sizes(node) else set())
        if not any(1 in (tensor.shape or ())[-2:] for tensor in node.writes):
            taken.add("pytorch_half_pixel")
    return stated not in taken and f"it is {stated!r}"


@rule(
    "attribute",
    "Resize changes only the last two axes",
    builder("resize", "GetValidatedResizeScales"),
    "transpose the axes to the end",
    "Resize",
)
def resize_axes(node: Node, settings: Settings) -> Verdict:
    return any(axis < -2 and scale != 1 for axis, scale in _scales(node).items())


@rule(
    "attribute",
    "Resize must enlarge by whole factors, or in MLProgram shrink by whole factors of the size",
    _RESIZE,
    "give sizes instead of scales, and use MLProgram",
    "Resize",
)
def resize_factors(node: Node, settings: Settings) -> Verdict:
    if settings.is_program and _has_sizes(node):
        return False
    scales = {axis: scale for axis, scale in _scales(node).items() if axis >= -2}
    if all(scale >= 1 for scale in scales.values()):
        return not all(scale.is_integer() for scale in scales.values())

    def divides(axis: int, scale: float) -> bool:
        size = shape_of(node)[axis]
        is_whole = 0 < scale < 1 and abs(1 / scale - round(1 / scale)) < 1e-4
        return is_whole and (isinstance(size, str) or size % round(1 / scale) == 0)

    return not (settings.is_program and all(divides(*item) for item in scales.items()))


@rule("rank", "GridSample needs four axes", _GRID, "sample each plane by itself", "GridSample")
def grid_rank(node: Node, settings: Settings) -> Verdict:
    return rank_outside(node, 4)


@rule("attribute", "GridSample must be linear, and reflects only with align_corners", _GRID, _RETRAIN, "GridSample")
def grid_mode(node: Node, settings: Settings) -> Verdict:
    stated = node.attributes
    reflects = stated.get("padding_mode") == "reflection" and not stated.get("align_corners")
    return reflects or stated.get("mode", "linear") not in ("linear", "bilinear")
