"""A model's graph and the functions that it calls, with all that can be checked before any type is known."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import onnx

import tensorglass.formats.onnx.operators  # noqa: F401  (fills the registry)
from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.layers import describe_unknown, list_names
from tensorglass.formats.onnx.blocks import Block, Step, check_nesting, function_block, text_of
from tensorglass.formats.onnx.registry import OPERATORS
from tensorglass.formats.onnx.schemas import check_opset, domain_of, find_schema, opsets_of
from tensorglass.ir.printer import quote

MAX_NODES = 1_000_000
"""With every call replaced by its function's body. A few functions that call each other twice can ask for billions."""

_Key = tuple[str, str, str]


class UnknownOperatorError(UnsupportedError):
    """The model is sound as far as that can be told without these operators."""


class OnnxFunction(NamedTuple):
    block: Block
    opsets: Mapping[str, int]
    defaults: Mapping[str, onnx.AttributeProto]


class OnnxProgram:
    def __init__(self, model: onnx.ModelProto, main: Block) -> None:
        self.main = main
        self.opsets = opsets_of(model.opset_import)
        self._declared = {(domain_of(f.domain), f.name, f.overload): f for f in model.functions}
        self._functions: dict[_Key, OnnxFunction] = {}
        self._sizes: dict[_Key, int] = {}
        self._unknown: dict[str, list[str]] = {}
        self.size = self._survey(self.main, self.opsets, 0)
        """The number of nodes, with every call replaced by its function's body."""
        if self.size > MAX_NODES:
            raise UnsupportedError(f"with its functions expanded, it is past the limit of {MAX_NODES:,} nodes")
        if self._unknown:
            listed = {name: list_names("node", nodes) for name, nodes in sorted(self._unknown.items())}
            raise UnknownOperatorError(describe_unknown(listed))

    def function(self, node: onnx.NodeProto) -> OnnxFunction | None:
        """The model's own function that this node calls."""
        return self._functions.get(_key(node)) if self._functions else None

    def _survey(self, block: Block, opsets: Mapping[str, int], depth: int) -> int:
        check_nesting(depth)
        size = len(block.steps)
        for step in block.steps:
            key = _key(step.proto)
            if key in self._declared:
                size += self._survey_function(key, depth + 1)
            else:
                self._survey_operator(step, key[0], opsets)
            size += sum(self._survey(body, opsets, depth + 1) for body in step.bodies.values())
        return size

    def _survey_operator(self, step: Step, domain: str, opsets: Mapping[str, int]) -> None:
        op_type = step.layer.op_type
        if not domain:
            check_opset(op_type, opsets.get(""))
        if (domain, op_type) not in OPERATORS:
            schema = find_schema(domain, op_type, opsets.get(domain, 1))
            if not (schema and schema.has_body):
                name = quote(f"{text_of(domain)}.{op_type}" if domain else op_type)
                self._unknown.setdefault(name, []).append(step.layer.name)

    def _survey_function(self, key: _Key, depth: int) -> int:
        if key not in self._sizes:
            proto = self._declared[key]
            if key in self._functions:
                raise ModelError(f"the function {proto.name!r} is recursive, which ONNX does not allow")
            try:
                block = function_block(proto, proto.output)
            except ModelError as error:
                raise type(error)(f"in the function {proto.name!r}, {error}") from None
            opsets = self.opsets | opsets_of(proto.opset_import)
            self._functions[key] = OnnxFunction(block, opsets, {a.name: a for a in proto.attribute_proto})
            self._sizes[key] = self._survey(block, opsets, depth)
        return self._sizes[key]


def _key(node: onnx.NodeProto) -> _Key:
    return domain_of(node.domain), node.op_type, node.overload
