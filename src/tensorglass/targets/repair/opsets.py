"""Brings a draft to the opset in which its replacements are written."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import onnx

from tensorglass.errors import UnsupportedError
from tensorglass.formats.onnx.blocks import walk_nodes
from tensorglass.formats.onnx.schemas import domain_of, find_schema
from tensorglass.targets.repair.draft import Draft, bodies_of
from tensorglass.targets.repair.patch import Patch, Rewrite, require
from tensorglass.targets.repair.rewrites.lowering import LOWER

_NEW_MEANINGS = {
    "BatchNormalization": (9,),
    "Clip": (11,),
    "DFT": (20,),
    "GridSample": (20,),
    "GroupNormalization": (21,),
    "Hardmax": (13,),
    "LogSoftmax": (13,),
    "Resize": (11,),
    "RoiAlign": (16,),
    "Scan": (9,),
    "Softmax": (13,),
}
"""The versions at which an operator's meaning changed, though its attributes may look the same."""


def upgraded(draft: Draft, opset: int) -> Draft:
    """Nodes that mean the same there are left alone."""
    if opset <= draft.opset:
        return draft
    replacements = {}
    for node in draft.nodes:
        if any(_is_outdated(draft, inner, opset) for inner in walk_nodes([node])):
            alone = draft.alone(node)
            if not (new := alone and _respelled(alone, opset)):
                raise UnsupportedError(
                    f"{node.op_type} node {node.name!r} can't be brought to opset {opset}, which repairs need; "
                    "export the model with that opset, or pass it through `tensorglass convert` first"
                )
            replacements[node.name] = replace(new, changes=Counter())
    result = replace(draft.spliced(replacements), opset=opset).pruned()
    needed = max((part.opset for part in replacements.values()), default=opset)
    return upgraded(result, needed) if needed > opset else result


def _is_outdated(draft: Draft, node: onnx.NodeProto, opset: int) -> bool:
    old, new = (find_schema("", node.op_type, version) for version in (draft.opset, opset))
    if domain_of(node.domain) or not old or not new or old.definition.since_version == new.definition.since_version:
        return False
    return (
        new.definition.deprecated
        or any(attribute.name not in new.attributes for attribute in node.attribute)
        or any(draft.opset < version <= opset for version in _NEW_MEANINGS.get(node.op_type, ()))
        or (node.op_type == "Split" and draft.opset < 18 and len(node.input) == 1)
    )


def _respelled(alone: Draft, opset: int) -> Draft | None:
    def same_operator(p: Patch) -> list[str]:
        op_type, p.opset = p.node.op_type, opset
        require(not bodies_of(p.node) and not domain_of(p.node.domain) and all(p.node.output))
        if op_type in ("Softmax", "LogSoftmax", "Hardmax"):
            require(p.axis(1) == p.rank(p.output) - 1)
            return p.again(p.inputs[0], axis=-1)
        require(op_type in ("Squeeze", "Unsqueeze", "Split") or op_type.startswith("Reduce"))
        if listed := p.attributes.pop("split" if op_type == "Split" else "axes", None):
            return p.again(p.inputs[0], listed)
        return p.again(p.inputs[0], **({"num_outputs": len(p.node.output)} if op_type == "Split" else {}))

    return Rewrite("", (), same_operator).apply(alone) or LOWER.apply(alone)
