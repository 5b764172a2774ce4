"""Brings a graph to the opset in which its replacements are written."""

from __future__ import annotations

from tensorglass.errors import UnsupportedError
from tensorglass.formats.onnx.editing.graph import OnnxGraph, OnnxNode, OnnxValue
from tensorglass.formats.onnx.schemas import find_schema
from tensorglass.targets.repair.candidate import Candidate, alone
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


def upgrade(graph: OnnxGraph, opset: int) -> None:
    """Nodes that mean the same in the new opset are left alone."""
    present, needed = graph.opset_imports[""], opset
    if opset <= present:
        return
    for node in graph.nodes:
        if any(_is_outdated(inner, present, opset) for inner in node.walk()):
            part = alone(node)
            if part is None or not (new := _respelled(part, opset)):
                raise UnsupportedError(
                    f"{node.op_type} node {node.name!r} can't be brought to opset {opset}, which repairs need; "
                    "export the model with that opset, or pass it through `tensorglass convert` first"
                )
            node.splice(new.graph)
            needed = max(needed, new.graph.opset_imports[""])
    graph.opset_imports[""] = opset
    graph.remove_dead_code()
    upgrade(graph, needed)


def _is_outdated(node: OnnxNode, present: int, opset: int) -> bool:
    old, new = (find_schema("", node.op_type, version) for version in (present, opset))
    if node.domain or not old or not new or old.definition.since_version == new.definition.since_version:
        return False
    return (
        new.definition.deprecated
        or any(name not in new.attributes for name in node.attributes)
        or any(present < version <= opset for version in _NEW_MEANINGS.get(node.op_type, ()))
        or (node.op_type == "Split" and present < 18 and len(node.inputs) == 1)
    )


def _respelled(part: OnnxGraph, opset: int) -> Candidate | None:
    def same_operator(p: Patch) -> list[OnnxValue]:
        op_type, p.opset = p.node.op_type, opset
        require(not p.node.bodies and not p.node.domain and len(p.outputs) == len(p.node.outputs))
        if op_type in ("Softmax", "LogSoftmax", "Hardmax"):
            require(p.axis(1) == p.rank(p.output) - 1)
            return p.again(p.inputs[0], axis=-1)
        require(op_type in ("Squeeze", "Unsqueeze", "Split") or op_type.startswith("Reduce"))
        if listed := p.attributes.pop("split" if op_type == "Split" else "axes", None):
            return p.again(p.inputs[0], listed)
        return p.again(p.inputs[0], **({"num_outputs": len(p.outputs)} if op_type == "Split" else {}))

    return Rewrite("", (), same_operator).apply(part) or LOWER.apply(part)
