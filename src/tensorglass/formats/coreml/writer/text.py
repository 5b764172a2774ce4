"""A program as MIL text, in the spelling of Apple's recent compilers."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tensorglass.formats.coreml.program import Argument, Constant, MilBlock, MilContainerType, MilVariable, Type
from tensorglass.formats.coreml.writer.model import Range, Written
from tensorglass.formats.coreml.writer.weights import WeightFile
from tensorglass.version import __version__

_INDENT = "    "
_FLEXIBLE_SHAPES = (
    "tuple<tuple<string, dict<string, tensor<int32, [?]>>>, tuple<string, dict<string, list<tensor<int32, [2]>, ?>>>>"
)


def lines_of(written: Written, weights: WeightFile) -> Iterator[str]:
    body = written.function.body
    yield "program(1.3)"
    yield f'[buildInfo = dict<string, string>({{{{"tensorglass-version", "{__version__}"}}}})]'
    yield "{"
    yield f"{_INDENT}func main<ios{written.function.opset}>({_variables(body.inputs)}){_ranges(written.ranges)} {{"
    yield from _operations(body, weights, _INDENT * 2)
    yield f"{_INDENT}}} -> ({', '.join(body.outputs)});"
    yield "}"


def _ranges(ranges: Mapping[str, list[Range]]) -> str:
    defaults = ", ".join(f'{{"{name}", {[axis.default for axis in axes]}}}' for name, axes in ranges.items())
    bounds = ", ".join(f'{{"{name}", {[[axis.least, axis.most] for axis in axes]}}}' for name, axes in ranges.items())
    value = f'(("DefaultShapes", {{{defaults}}}), ("RangeDims", {{{bounds}}}))'
    return f" [FlexibleShapeInformation = {_FLEXIBLE_SHAPES}({value})]" if ranges else ""


def _operations(block: MilBlock, weights: WeightFile, indent: str) -> Iterator[str]:
    for op in block.operations:
        inputs = ", ".join(f"{name} = {_arguments(op.inputs[name], weights)}" for name in sorted(op.inputs))
        attributes = ", ".join(f"{name} = {_constant(value, weights)}" for name, value in op.attributes.items())
        results = f"{_variables(op.outputs)} = " if op.outputs else ""
        yield f"{indent}{results}{op.type}({inputs})[{attributes}]{'' if op.blocks else ';'}"
        for inner in op.blocks:
            yield f"{indent}{_INDENT}({_variables(inner.inputs)}) {{"
            yield from _operations(inner, weights, indent + _INDENT * 2)
            yield f"{indent}{_INDENT}}} -> ({', '.join(inner.outputs)}){';' if inner is op.blocks[-1] else ''}"


def _arguments(arguments: Sequence[Argument], weights: WeightFile) -> str:
    listed = ", ".join(x if isinstance(x, str) else _constant(x, weights) for x in arguments)
    return f"({listed})" if len(arguments) > 1 else listed


def _variables(variables: Sequence[MilVariable]) -> str:
    return ", ".join(f"{_type(variable.type)} {variable.name}" for variable in variables)


def _type(type: Type) -> str:
    if isinstance(type, MilContainerType):
        return f"{type.kind}<{', '.join(map(_type, type.parts))}>"
    assert type is not None
    sizes = ", ".join("?" if size is None else str(size) for size in type.shape or ())
    return f"tensor<{type.element}, [{sizes}]>" if sizes else type.element


def _constant(constant: Constant, weights: WeightFile) -> str:
    if blob := weights.store(constant):
        return f"{_type(constant.type)}(BLOBFILE(path = string({_literal(blob.path)}), offset = uint64({blob.offset})))"
    return f"{_type(constant.type)}({_literal(constant.content.tolist())})"


def _literal(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, float):
        return re.sub(r"\.?0*p", "p", value.hex()) if value else value.hex().replace(".0p", "p")
    return json.dumps(value, ensure_ascii=False)
