"""Removes what replacements leave between them: reshapes and casts that cancel, and equal nodes."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper

from tensorglass.ir.dtypes import DType
from tensorglass.targets.repair.draft import Draft, renamed, type_of
from tensorglass.targets.repair.folding import QUANTIZERS

VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
_NEVER_MERGED = (*QUANTIZERS, "Bernoulli", "Dropout", "If", "Loop", "Multinomial", "Scan")


def tidied(draft: Draft, settled: Collection[str] = ()) -> Draft:
    """A `settled` node changes only to merge with one that is not."""
    constants, types = dict(draft.constants), dict(draft.types)
    producers: dict[str, onnx.NodeProto] = {}
    aliases: dict[str, str] = {}
    seen: dict[tuple[object, ...], str] = {}
    nodes = []
    for node in draft.nodes:
        if any(name in aliases for name in draft.reads(node)):
            node = renamed(node, aliases)
        x, y = next(iter(node.input), ""), node.output[0]
        before = producers.get(x)
        is_open = node.name not in settled
        if before and (is_open or before.name not in settled):
            shape = draft.static_shape(y)
            if node.op_type in VIEWS and before.op_type in VIEWS and shape is not None and 0 not in shape:
                sizes = np.array(shape, np.int64)
                name = draft.context.name_constant(sizes, f"{node.name}/shape")
                constants[name], types[name] = sizes, type_of(sizes)
                node, is_open = helper.make_node("Reshape", [before.input[0], name], [y], node.name), True
            elif node.op_type == before.op_type == "Cast" and _widens_int32(draft, before):
                node, is_open = renamed(node, {x: before.input[0]}), True
        if is_open and len(node.output) == 1:
            if _does_nothing(draft, node):
                if y not in draft.outputs:
                    aliases[y] = node.input[0]
                    continue
                node = helper.make_node("Identity", node.input[:1], [y], node.name)
            elif node.op_type not in _NEVER_MERGED and not node.op_type.startswith("Random"):
                key = (node.domain, node.op_type, *node.input, *(a.SerializeToString() for a in node.attribute))
                if seen.setdefault(key, y) != y and y not in draft.outputs:
                    aliases[y] = seen[key]
                    continue
        producers[y] = node
        nodes.append(node)
    return _without_final_copies(replace(draft, nodes=nodes, constants=constants, types=types).pruned(), settled)


def _widens_int32(draft: Draft, cast: onnx.NodeProto) -> bool:
    return (draft.types[cast.input[0]].dtype, draft.types[cast.output[0]].dtype) == (DType.I32, DType.I64)


def _does_nothing(draft: Draft, node: onnx.NodeProto) -> bool:
    if node.op_type not in ("Identity", "Cast", "Expand", *VIEWS) or node.output[0] not in draft.types:
        return False
    return draft.types.get(node.input[0]) == draft.types[node.output[0]]


def _without_final_copies(draft: Draft, settled: Collection[str]) -> Draft:
    """The producer of what an Identity copies to an output writes that output itself."""
    made = {name for node in draft.nodes for name in node.output} - set(draft.outputs)
    names: dict[str, str] = {}
    nodes = []
    for node in draft.nodes:
        is_final = node.op_type == "Identity" and node.output[0] in draft.outputs and node.name not in settled
        if is_final and node.input[0] in made and node.input[0] not in names:
            names[node.input[0]] = node.output[0]
        else:
            nodes.append(node)
    return replace(draft, nodes=[renamed(node, names) for node in nodes]) if names else draft
