"""Tries rewrites on the nodes that a target refuses, and keeps those whose result it likes better.

Each attempt is judged as a small model of its own, after the nodes that it brings have been repaired in their turn.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from tensorglass.formats.onnx.editing.graph import OnnxGraph, OnnxNode, OnnxValue
from tensorglass.targets.captures import MISORDERED
from tensorglass.targets.data_sizes import HEAVY_OPERATORS
from tensorglass.targets.prediction import predict
from tensorglass.targets.preprocessing import build_view
from tensorglass.targets.repair.candidate import Candidate, alone
from tensorglass.targets.repair.opening import source_of
from tensorglass.targets.repair.opsets import upgrade
from tensorglass.targets.repair.padding import find_heads, padded
from tensorglass.targets.repair.patch import Rewrite
from tensorglass.targets.repair.rewrites.lowering import LOWER
from tensorglass.targets.repair.rewrites.narrowing import NARROW, narrow_interface
from tensorglass.targets.repair.rewrites.operators import DEQUANTIZE, EXACT, INEXACT, UNFUSE
from tensorglass.targets.repair.rewrites.ranks import RANKS
from tensorglass.targets.repair.rewrites.splitting import SPLITS
from tensorglass.targets.repair.tidying import tidy
from tensorglass.targets.target import Target

_MAX_DEPTH = 4
_LEAST_GAIN = 2
"""A rewrite must divide the refused work by this much to be worth its nodes."""
_KEYED_ELEMENTS = 16


class Refusals(NamedTuple):
    refused: frozenset[str]
    cost: int
    """The work of the refused nodes, but for seams. Each counts for something, even if it only reshapes."""
    rules: frozenset[tuple[str, str]]
    """The cause and the reason of each rule that refuses them."""
    sizes: tuple[str, ...]
    """The inputs' symbolic sizes for which nodes are refused."""
    unsized: frozenset[str]
    """The nodes that are refused for a size that depends on data, which no rewrite of one node can change."""
    has_subgraphs: bool
    """Whether a refused node has any. Each counts once however often it runs, so `cost` may be far too low."""
    is_misordered: bool


class RepairSearch:
    def __init__(self, target: Target, graph: OnnxGraph) -> None:
        self._target = target
        # A model that quantizes its activations keeps all its quantizers.
        is_quantized = any(node.op_type == "QuantizeLinear" for node in graph)
        others = (*EXACT, *SPLITS, LOWER, *INEXACT, *(() if is_quantized else DEQUANTIZE))
        self._stages: Sequence[Sequence[Rewrite]] = (UNFUSE, RANKS, (NARROW,), others)
        self._winners: dict[Hashable, Sequence[Rewrite]] = {}
        """Layers repeat, so only the rewrite that won on one node is tried on others like it."""

    def judge(self, candidate: Candidate) -> Refusals:
        """Ignores the rules about whole partitions, since a candidate may be only a part of one."""
        view = build_view(source_of(candidate.graph), self._target.runtime_version)
        rejections = predict(view, self._target).rejections
        units = dict.fromkeys(node.unit for node in rejections)
        grounds = {unit: [g for g in self._target.judge(unit) if not g.rule.harmless] for unit in units if unit}
        nodes = [node for unit in grounds if grounds[unit] for node in unit.nodes]
        refused = frozenset(layer for node in nodes for layer in node.layers) - candidate.seams
        cost = sum(node.flops + 1 for node in nodes if refused.intersection(node.layers))
        unsized = [unit for unit in grounds if any(ground.rule.about_sizes for ground in grounds[unit])]
        symbols = {name for unit in unsized for x in (*unit.main.reads, *unit.main.writes) for name in x.symbols}
        varying = (node for unit in unsized if view.depends_on_data(unit.main) for node in unit.nodes)
        rules = (
            (g.rule.cause, g.rule.reason)
            for unit in grounds
            if refused.intersection(unit.main.layers)
            for g in grounds[unit]
        )
        return Refusals(
            refused,
            cost,
            frozenset(rules),
            sizes=tuple(name for name in view.nominal_sizes if name in symbols),
            unsized=frozenset(layer for node in varying for layer in node.layers),
            has_subgraphs=any(node.onnx.bodies for node in nodes),
            is_misordered=any(found[0].rule is MISORDERED for found in rejections.values()),
        )

    def _pad_heads(self, candidate: Candidate, verdict: Refusals) -> tuple[Candidate, Refusals]:
        """Pads each head of which the target then accepts a convolution or a matmul."""
        heavy = {node.name for node in candidate.graph.nodes if node.op_type in HEAVY_OPERATORS} & verdict.unsized
        for head in find_heads(candidate.graph, heavy) if heavy else ():
            outcome = self.judge(attempt := padded(candidate, head))
            if heavy.intersection(head.nodes) - outcome.refused:
                candidate, verdict = attempt, outcome
        return candidate, verdict

    def improve(self, candidate: Candidate, applied: tuple[Rewrite, ...] = ()) -> tuple[Candidate, Refusals]:
        """`applied` are the rewrites that led to this candidate, none of which is tried on its own result."""
        verdict = self.judge(candidate)
        if len(applied) >= _MAX_DEPTH:
            return candidate, verdict
        if not applied:
            candidate, verdict = self._pad_heads(candidate, verdict)
        for stage in self._stages:
            curable = verdict.refused - verdict.unsized
            parts = ((node.name, alone(node)) for node in candidate.graph.nodes if node.name in curable)
            found = {name: best for name, part in parts if part and (best := self._best(part, stage, applied))}
            if not found:
                continue
            # So far the seams have not counted. Only in the whole graph does it show whether they cancel.
            settled = {node.name for node in candidate.graph.nodes} - verdict.refused
            result = candidate.spliced(found)
            # Replacements mean the same in every opset from their own on, so only the other nodes may need to change.
            upgrade(result.graph, max(part.graph.opset_imports[""] for part in found.values()))
            tidy(result.graph, settled)
            outcome = self.judge(result)
            if NARROW in stage and not applied and outcome.cost:
                narrower = narrow_interface(result, outcome.refused)
                tidy(narrower.graph, settled)
                result, outcome = min((result, outcome), (narrower, self.judge(narrower)), key=lambda x: x[1].cost)
            if outcome.cost < verdict.cost:
                candidate, verdict = result, outcome
        return candidate, verdict

    def _best(self, part: OnnxGraph, stage: Sequence[Rewrite], applied: tuple[Rewrite, ...]) -> Candidate | None:
        if stage is UNFUSE:
            attempt = next(filter(None, (rewrite.apply(part) for rewrite in stage)), None)
            return attempt if attempt and not self.judge(Candidate(part)).cost else None
        key = (id(stage), applied, _likeness(part.nodes[0]))
        best, winners = None, []
        before, limit = None, 0.0
        for rewrite in self._winners.get(key, stage):
            if _is_spent(rewrite, applied) or not (attempt := rewrite.apply(part)):
                continue
            if before is None:
                before = self.judge(Candidate(part))
                limit = before.cost / _LEAST_GAIN
            # A node that is accepted alone was refused because of its neighbours, so no rewrite of it can help.
            if not limit:
                break
            # A rewrite with seams must itself remove a ground for the refusal, or it would only hide work in them.
            if _gives_back(attempt.graph, part) or (attempt.seams and before.rules <= self.judge(attempt).rules):
                continue
            attempt, verdict = self.improve(attempt, (*applied, rewrite))
            if verdict.cost < limit and not verdict.has_subgraphs:
                best, winners, limit = attempt, [rewrite], verdict.cost
        self._winners.setdefault(key, winners)
        return best


def _is_spent(rewrite: Rewrite, applied: Sequence[Rewrite]) -> bool:
    """Pieces that are still too long are not split again, since shorter ones will be offered."""
    return rewrite in applied or (rewrite in SPLITS and any(earlier in SPLITS for earlier in applied))


def _gives_back(attempt: OnnxGraph, part: OnnxGraph) -> bool:
    """The round trip of a plain operator gives it back, and would only double the search."""
    if len(attempt) != 1:
        return False
    new, old = ((node.operator_key(), [x and x.name for x in node.inputs]) for node in (*attempt.nodes, *part.nodes))
    return new == old


def _likeness(node: OnnxNode) -> Hashable:
    def of(x: OnnxValue) -> Hashable:
        return x.tensor_type, x.data is not None and (x.data.size > _KEYED_ELEMENTS or x.data.tobytes())

    return node.operator_key(), tuple(x and of(x) for x in (*node.inputs, *node.writes))
