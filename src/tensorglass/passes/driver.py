"""Applies rules to a graph in place. It checks types, carries provenance, removes dead code and logs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Atom
from tensorglass.ir.graph import Graph, Node, Provenance, Value
from tensorglass.ir.verifier import InvalidGraphError
from tensorglass.passes.log import Firing, PassLog, Refusal
from tensorglass.passes.rule import Declined, Pass, Rule, roots_of

_MAX_ROUNDS = 8
"""A firing can enable one at an earlier node by taking a use away. That rarely goes on for long."""


class Driver:
    def __init__(self, stop_after: int | None = None) -> None:
        """With `stop_after`, only that many rules fire in all, which is how a fault is bisected."""
        self.log: list[PassLog] = []
        self._stop_after = stop_after
        self._fired = 0

    def run(self, graph: Graph, passes: Iterable[Pass]) -> None:
        for current in passes:
            log = PassLog(current.name, sum(1 for _ in graph.walk()))
            self.log.append(log)
            remove_dead_code(graph)
            for _ in range(_MAX_ROUNDS):
                log.refusals.clear()
                before = self._fired
                self._run_round(graph, current.rules)
                if self._fired == before:
                    break
            remove_dead_code(graph)
            log.nodes_after = sum(1 for _ in graph.walk())

    def _run_round(self, graph: Graph, rules: tuple[Rule, ...]) -> None:
        """Visit each node once, in order. What a rule builds is visited at once, so chains collapse in one round."""
        visited: list[Node] = []
        seen: dict[object, Node] = {}
        pending = graph.nodes[::-1]
        while pending:
            node = pending.pop()
            if not node.alive:
                continue
            built = self._merge_with_twin(node, seen) if self._may_fire else None
            if built is None and self._may_fire:
                built = self._try_rules(graph, node, rules)
            if built is not None:
                pending += [node, *reversed(built)]
                continue
            visited.append(node)
            for body in node.op.bodies:
                self._run_round(body, rules)
        graph.nodes[:] = [node for node in visited if node.alive]

    @property
    def _may_fire(self) -> bool:
        return self._fired != self._stop_after

    def _merge_with_twin(self, node: Node, seen: dict[object, Node]) -> list[Node] | None:
        is_check = isinstance(node.op, ops.Check)
        if not (node.op.is_pure or is_check):
            return None
        key = (node.op.condition, node.op.kind) if isinstance(node.op, ops.Check) else (node.op, *node.inputs)
        twin = seen.get(key)
        if twin is None or not twin.alive or twin is node:
            seen[key] = node
            return None
        provenance = self._commit("common_subexpression", node, dict(zip(node.outputs, twin.outputs, strict=True)))
        if is_check:
            node.alive = False
        else:
            twin.provenance = Provenance(twin.provenance, provenance)
        return []

    def _try_rules(self, graph: Graph, node: Node, rules: tuple[Rule, ...]) -> list[Node] | None:
        roots = roots_of(node.op)
        for rule in rules:
            if not any(root in roots for root in rule.roots):
                continue
            built: list[Node] = []
            with tb.Builder(graph, nodes=built):
                outcome = rule.apply(node)
            if outcome is None or isinstance(outcome, Declined):
                for unused in built:
                    unused.set_inputs([])
                if outcome is not None:
                    self.log[-1].refusals.append(Refusal(rule.name, node.provenance, outcome.reason))
                continue
            provenance = self._commit(
                rule.name, node, {node.output: outcome} if isinstance(outcome, Value) else outcome
            )
            for new in reversed(built):
                new.provenance = provenance
                _remove_if_dead(new)
            return built
        return None

    def _commit(self, rule: str, root: Node, replacements: Mapping[Value, Value]) -> Provenance:
        for old, new in replacements.items():
            if old.type != new.type:
                raise InvalidGraphError(f"{rule} turned {old.type} into {new.type}")
            old.replace_with(new)
        removed = [dead for old in replacements if old.producer for dead in _remove_if_dead(old.producer)]
        provenance = Provenance(*(node.provenance for node in reversed(removed)), root.provenance)
        self.log[-1].firings.append(Firing(rule, provenance))
        self._fired += 1
        return provenance


def _is_unused(node: Node) -> bool:
    if not node.alive or isinstance(node.op, ops.Check) or any(value.uses for value in node.outputs):
        return False
    # What was assumed inside a branch or a loop may have decided a type or a value outside it.
    inner = (step.op for body in node.op.bodies for step in body.walk())
    return not any(isinstance(op, ops.Check) and op.kind != "error" for op in inner)


def _remove_if_dead(root: Node) -> list[Node]:
    """Remove an unused node and what only it used. Nodes that define symbols wait for `remove_dead_code`."""
    removed, pending = [], [root]
    while pending:
        node = pending.pop()
        if _is_unused(node) and not node.op.defines:
            pending += [value.producer for value in node.inputs if value.producer]
            _remove(node)
            removed.append(node)
    return removed


def _remove(node: Node) -> None:
    node.alive = False
    node.set_inputs([])


def remove_dead_code(graph: Graph) -> set[Atom]:
    """Returns the symbols that the remaining nodes use."""
    needed: set[Atom] = set()
    for node in reversed(graph.nodes):
        if _is_unused(node) and not dims.symbols(*node.op.defines) & needed:
            _remove(node)
            continue
        needed |= node.op.symbols()
        for body in node.op.bodies:
            needed |= remove_dead_code(body)
    graph.nodes[:] = [node for node in graph.nodes if node.alive]
    return needed
