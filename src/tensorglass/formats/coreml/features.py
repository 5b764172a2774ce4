"""What a model says of its inputs beyond their types: which sizes are flexible, and which inputs have a default."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from tensorglass.errors import ModelError
from tensorglass.formats.coreml.program import Feature, MilFunction, plain


def varying_axes(shapes: Iterable[Sequence[int]]) -> frozenset[int]:
    return frozenset(axis for axis, sizes in enumerate(zip(*shapes, strict=False)) if len(set(sizes)) > 1)


def from_attributes(function: MilFunction) -> Mapping[str, Feature]:
    """Apple's compiler moves these facts from the model's description into the text."""
    try:
        flexible = dict(plain(function.attributes.get("FlexibleShapeInformation")) or ())
        defaults = plain(function.attributes.get("CoreML_InputDefaultValues")) or {}
        features = {}
        for name, _ in function.body.inputs:
            ranges = flexible.get("RangeDims", {}).get(name, ())
            listed = [choice[name] for choice in flexible.get("EnumeratedShapes", {}).values() if name in choice]
            features[name] = Feature(
                tuple(map(int, flexible.get("DefaultShapes", {}).get(name, ()))),
                varying_axes(zip(*ranges, strict=True)) | varying_axes(listed),
                float(defaults[name]) if name in defaults else None,
            )
    except (AttributeError, OverflowError, TypeError, ValueError):
        raise ModelError("its FlexibleShapeInformation or CoreML_InputDefaultValues is malformed") from None
    return features
