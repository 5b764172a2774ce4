"""What a node of an FX graph calls, and where it came from."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import PureWindowsPath
from typing import Any

import torch
from torch.fx import GraphModule, Node

from tensorglass.formats.torch import operators  # noqa: F401
from tensorglass.formats.torch.registry import Operator, find
from tensorglass.formats.writing import Names
from tensorglass.ir.graph import Layer

_FRAME = re.compile(r'File "([^"\n]+)", line (\d+)[^\n]*(?:\n(?!\s*File ")[ \t]+([^\n]*))?')
_TORCH_FILE = re.compile(r"[/\\]torch[/\\]|^<")
_DYNAMO_ROOT = re.compile(r"^[LG]\['[^']*'\]\.?|_modules(?=\[)")
_SUBSCRIPT = re.compile(r"\.?\['?([^]']*)'?\]")


def calls(module: GraphModule) -> Iterator[Node]:
    """Every call, including those inside branches and loops."""
    for part in module.modules():
        if isinstance(part, GraphModule):
            yield from (node for node in part.graph.nodes if node.op == "call_function")


def schema_of(target: Any) -> Any:
    """None for a Python function or a higher-order operator. ExecuTorch wraps each operator, as `_op`."""
    return getattr(getattr(target, "_op", None), "_schema", None) or getattr(target, "_schema", None)


def name_of(target: Any) -> str:
    """As in "aten::add.Tensor", "higher_order::cond" and "python::floordiv"."""
    if schema := schema_of(target):
        return f"{schema.name}.{schema.overload_name or 'default'}"
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order::{target.name()}"
    if isinstance(target, str):  # what loading leaves of an operator that this process has not registered
        return target.removeprefix("torch.ops.").replace(".", "::", 1)
    is_plain = getattr(target, "__module__", None) in ("_operator", "operator", "math", "builtins", "torch")
    return f"{'python' if is_plain else 'function'}::{getattr(target, '__name__', target)}"


def op_type(node: Node) -> str:
    return name_of(node.target).partition(".")[0].removeprefix("aten::").removeprefix("higher_order::")


def operator_for(target: Any) -> Operator | None:
    twin = twin_of(target)
    return None if twin is None else find(name_of(twin))


def twin_of(target: Any) -> Any:
    """The out-of-place form of an in-place operator, which `preparation` makes safe to use. Others are unchanged."""
    schema = schema_of(target)
    if schema is None or not schema.is_mutable:
        return target
    namespace, _, name = schema.name.partition("::")
    twins = getattr(getattr(torch.ops, namespace), name[:-1], None) if name.endswith("_") else None
    for twin in (getattr(twins, overload) for overload in twins.overloads()) if twins else ():
        if _parameters(twin._schema) == _parameters(schema):
            return twin
    return None


def _parameters(schema: Any) -> list[tuple[str, str]]:
    return [(argument.name, str(argument.type)) for argument in schema.arguments]


def layers_of(module: GraphModule) -> dict[Node, Layer]:
    """A layer is named by its module's path, followed by the node's name if the module makes more than one call."""
    paths = {node: _module_path(node) for node in calls(module)}
    members: dict[str, list[Node]] = {}
    for node, path in paths.items():
        if name_of(node.target) != "python::getitem":
            members.setdefault(path, []).append(node)
    layers, names = {}, Names()
    for node, path in paths.items():
        name = path if path and members.get(path) == [node] else f"{path}/{node.name}".removeprefix("/")
        layers[node] = Layer(names.claim(name), op_type(node), _source_line(node), path)
    return layers


def _module_path(node: Node) -> str:
    stack = list((node.meta.get("nn_module_stack") or {}).values())
    path = str(stack[-1][0]) if stack else ""
    return _SUBSCRIPT.sub(r".\1", _DYNAMO_ROOT.sub("", path)).strip(".")


def _source_line(node: Node) -> str:
    """The innermost frame that is not PyTorch's own."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    frames = [frame for frame in frames if not _TORCH_FILE.search(frame[0])] or frames
    if not frames:
        return ""
    file, line, code = frames[-1]
    return f"{PureWindowsPath(file).name}:{line}: {code.strip()}".removesuffix(": ")
