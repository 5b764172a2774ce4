"""int64 as int32: in one node between casts, and then at the model's inputs and outputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from tensorglass.formats.onnx.schemas import domain_of, find_schema
from tensorglass.formats.onnx.writer.draft import code_of
from tensorglass.ir.dtypes import DType
from tensorglass.ir.types import TensorType
from tensorglass.targets.repair.draft import Change, Draft, bodies_of, renamed
from tensorglass.targets.repair.patch import InapplicableError, Patch, Rewrite, require

_GIVES_UP = "its integers must fit in 32 bits"


def _narrow(p: Patch) -> list[str]:
    schema = find_schema(domain_of(p.node.domain), p.node.op_type, p.opset)
    if schema is None or bodies_of(p.node) or not all(p.node.output):
        raise InapplicableError
    inputs, outputs = _formals(schema.definition.inputs, p.inputs), _formals(schema.definition.outputs, p.node.output)
    # The operands of one type parameter change together.
    wide = defaultdict(list)
    for name, formal in (*inputs, *outputs):
        if name and p.dtype(name) is DType.I64 and "tensor(int32)" in formal.types:
            wide[formal.type_str].append(name)
    narrowed = {parameter for parameter, names in wide.items() if all(_fits(p, name) for name in names)}
    require(narrowed)
    if any(name in p.source.inputs for parameter in narrowed for name in wide[parameter]) or p.node.op_type == "Cast":
        p.gives_up = _GIVES_UP
    operands = [p.seam(p.cast(x, DType.I32)) if x and f.type_str in narrowed else x for x, f in inputs]
    is_widening = p.node.op_type == "Cast" and outputs[0][1].type_str in narrowed
    results = p.again(*operands, **({"to": code_of(DType.I32)} if is_widening else {}))
    pairs = zip(results, outputs, strict=True)
    return [p.seam(p.cast(y, DType.I64)) if formal.type_str in narrowed else y for y, (_, formal) in pairs]


def _formals(formals: Sequence[Any], names: Sequence[str]) -> list[tuple[str, Any]]:
    """The last formal parameter may stand for many."""
    return [(name, formals[min(position, len(formals) - 1)]) for position, name in enumerate(names)]


def _fits(p: Patch, name: str) -> bool:
    data = p.source.constants.get(name)
    return data is None or np.array_equal(data.astype(np.int32), data)


NARROW = Rewrite("narrowed {op} from int64 to int32", (), _narrow)


def narrow_interface(draft: Draft, rejected: Collection[str]) -> Draft:
    """An input that is only narrowed, or an output that is only widened, becomes int32 if its cast is refused."""
    users: dict[str, list[onnx.NodeProto]] = defaultdict(list)
    for node in draft.nodes:
        for name in draft.reads(node):
            users[name].append(node)
    types, changes, nodes = dict(draft.types), draft.changes.copy(), []

    def narrow(name: str, role: str) -> None:
        types[name] = TensorType(DType.I32, types[name].shape)
        changes[Change(f"made the {role} {name!r} int32", "the caller must use int32 in place of int64")] += 1

    def is_refused_cast(node: onnx.NodeProto, old: DType, new: DType) -> bool:
        is_cast = node.op_type == "Cast" and node.name in rejected
        return is_cast and [draft.types[name].dtype for name in (node.input[0], node.output[0])] == [old, new]

    for name in draft.inputs:
        is_only_narrowed = users[name] and all(is_refused_cast(user, DType.I64, DType.I32) for user in users[name])
        if is_only_narrowed and name not in draft.outputs:
            narrow(name, "input")
    for node in draft.nodes:
        if (
            is_refused_cast(node, DType.I32, DType.I64)
            and node.output[0] in draft.outputs
            and not users[node.output[0]]
        ):
            narrow(node.output[0], "output")
            node = renamed(node, {})
            next(attribute for attribute in node.attribute if attribute.name == "to").i = code_of(DType.I32)
        nodes.append(node)
    return replace(draft, nodes=nodes, types=types, changes=changes)
