"""Brings a program to operators that the registry has, with no mutation that could be seen.

Tracing it again takes seconds, so that is done only if it must be.
"""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from tensorglass.errors import UnsupportedError
from tensorglass.formats.layers import describe_unknown, list_names
from tensorglass.formats.torch.nodes import calls, layers_of, name_of, op_type, operator_for, schema_of
from tensorglass.ir.printer import quote

Decompositions = dict[Any, Callable[..., Any]]

_DROPOUTS = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
_ALLOCATING = frozenset(
    {"conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "linear", "matmul"}
    | {"batch_norm", "layer_norm", "group_norm", "instance_norm", "max_pool2d", "adaptive_avg_pool2d"}
)
"""Composite operators whose result is known to be new. Others, such as dropout, may return their operand."""


def prepared(program: ExportedProgram) -> ExportedProgram:
    """It may still hold unknown operators, which `require_known` reports."""
    if not unknown_calls(program.graph_module) and not _needs_tracing(program.graph_module):
        return program
    if any(isinstance(node.target, str) for node in calls(program.graph_module)):
        return program
    usual = lacking(torch.export.default_decompositions())
    try:
        program = _decomposed(_with_aliases_shown(program), usual)
    except Exception as error:  # tracing runs much of PyTorch, which raises errors of every kind
        require_known(program.graph_module)
        reason = str(error).strip().partition("\n")[0]
        raise UnsupportedError(f"PyTorch failed to rewrite it without mutation: {reason}") from error
    return _decomposed_further(program, usual)


def _with_aliases_shown(program: ExportedProgram) -> ExportedProgram:
    """Turns calls that return their operand into aliases. Tracing treats them as copies, and would lose a write."""
    if not any(map(_returns_operand, calls(program.graph_module))):
        return program
    module = copy.deepcopy(program.graph_module)
    for node in filter(_returns_operand, calls(module)):
        node.target, node.args, node.kwargs = torch.ops.aten.alias.default, node.args[:1], {}
    for part in module.modules():
        if isinstance(part, GraphModule):
            part.recompile()
    return program._update(module, program.graph_signature)


def _returns_operand(node: Node) -> bool:
    if op_type(node) == "type_as":
        return bool(node.meta["val"].dtype == node.all_input_nodes[0].meta["val"].dtype)
    return op_type(node) in _DROPOUTS and not all(node.args[1:3])


def _decomposed_further(program: ExportedProgram, usual: Decompositions) -> ExportedProgram:
    """PyTorch's full table often ends in its own primitives, so the result is kept only if it can be read."""
    table = torch._decomp.decomposition_table
    unknown = {node.target for node in unknown_calls(program.graph_module)}
    if not unknown or not unknown <= table.keys():
        return program
    try:
        further = _decomposed(program, usual | {target: table[target] for target in unknown})
    except Exception:
        return program
    return program if unknown_calls(further.graph_module) else further


def _decomposed(program: ExportedProgram, table: Decompositions) -> ExportedProgram:
    with warnings.catch_warnings(action="ignore"):
        return program.run_decompositions(dict(table))


def lacking(table: Mapping[Any, Callable[..., Any]] | Any) -> Decompositions:
    """The decompositions of those operators that the registry lacks."""
    return {target: function for target, function in table.items() if operator_for(target) is None}


def unknown_calls(module: GraphModule) -> list[Node]:
    return [node for node in calls(module) if operator_for(node.target) is None]


def require_known(module: GraphModule) -> None:
    if not (nodes := unknown_calls(module)):
        return
    layers, users = layers_of(module), dict[str, list[str]]()
    for node in nodes:
        users.setdefault(name_of(node.target).removesuffix(".default"), []).append(layers[node].name)
    raise UnsupportedError(describe_unknown({quote(name): list_names("layer", users[name]) for name in sorted(users)}))


def _needs_tracing(module: GraphModule) -> bool:
    order = {node: position for position, node in enumerate(calls(module))}
    for node in order:
        if op_type(node) == "wrap_with_autocast" and node.args[2]:  # only tracing makes its casts explicit
            return True
        if (schema := schema_of(node.target)) and schema.is_mutable and not _is_unobserved(node, order):
            return True
    return False


def _is_unobserved(mutation: Node, order: Mapping[Node, int]) -> bool:
    """Whether the memory that a call overwrites is later reached through that call's result alone."""
    child, node = mutation, mutation.args[0]
    while isinstance(node, Node) and node in order:
        for user in node.users:
            is_earlier = user in order and order[user] < order[mutation]
            if user is not child and not (is_earlier and not _may_share_memory(user)):
                return False
        if not _may_share_memory(node):
            return True
        if schema_of(node.target) is None:
            return False
        child, node = node, node.args[0]
    return False


def _may_share_memory(node: Node) -> bool:
    schema = schema_of(node.target)
    if schema is None or any(result.alias_info for result in schema.returns):
        return True
    if op_type(node) in _ALLOCATING or not any("Tensor" in str(result.type) for result in schema.returns):
        return False
    name = name_of(node.target).removesuffix(".default")
    return "unsafe" in name or bool(torch._C._dispatch_has_kernel_for_dispatch_key(name, "CompositeImplicitAutograd"))
