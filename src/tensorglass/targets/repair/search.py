"""Tries rewrites on the nodes that a target refuses, and keeps those whose result it likes better.

Each attempt is judged as a small model of its own, after the nodes that it brings have been repaired in their turn.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from tensorglass.targets.prediction import predict
from tensorglass.targets.preprocessing import build_view
from tensorglass.targets.repair.draft import Draft
from tensorglass.targets.repair.opening import DraftSource
from tensorglass.targets.repair.opsets import upgraded
from tensorglass.targets.repair.patch import Rewrite
from tensorglass.targets.repair.rewrites.lowering import LOWER
from tensorglass.targets.repair.rewrites.narrowing import NARROW, narrow_interface
from tensorglass.targets.repair.rewrites.operators import DEQUANTIZE, EXACT, INEXACT, UNFUSE
from tensorglass.targets.repair.rewrites.ranks import RANKS
from tensorglass.targets.repair.rewrites.splitting import SPLITS
from tensorglass.targets.repair.tidying import tidied
from tensorglass.targets.target import Target

_MAX_DEPTH = 4
_LEAST_GAIN = 2
"""A rewrite must divide the refused work by this much to be worth its nodes."""
_KEYED_ELEMENTS = 16


class Verdict(NamedTuple):
    refused: frozenset[str]
    cost: int
    """The work of the refused nodes, but for seams. Each counts for something, even if it only reshapes."""
    rules: frozenset[tuple[str, str]]
    """The cause and the reason of each rule that refuses them."""
    sizes: tuple[str, ...]
    """The inputs' symbolic sizes for which nodes are refused."""


class Search:
    def __init__(self, target: Target, draft: Draft) -> None:
        self._target = target
        # A model that quantizes its activations keeps all its quantizers.
        is_quantized = any(node.op_type == "QuantizeLinear" for node in draft.nodes)
        others = (*EXACT, *SPLITS, LOWER, *INEXACT, *(() if is_quantized else DEQUANTIZE))
        self._stages: Sequence[Sequence[Rewrite]] = (UNFUSE, RANKS, (NARROW,), others)
        self._winners: dict[Hashable, Sequence[Rewrite]] = {}
        """Layers repeat, and what suited one node is all that is tried on its like."""

    def judge(self, draft: Draft) -> Verdict:
        """By units alone: a target may drop a trivial partition, but a fragment is not the whole of one."""
        view = build_view(DraftSource(draft), self._target.runtime_version)
        units = dict.fromkeys(node.unit for node in predict(view, self._target).rejections)
        grounds = {unit: [g for g in self._target.judge(unit) if not g.rule.harmless] for unit in units if unit}
        nodes = [node for unit in grounds if grounds[unit] for node in unit.nodes]
        refused = frozenset(layer for node in nodes for layer in node.layers) - draft.seams
        cost = sum(node.flops + 1 for node in nodes if refused.intersection(node.layers))
        unsized = (unit.main for unit in grounds if any(ground.rule.about_sizes for ground in grounds[unit]))
        symbols = {name for node in unsized for tensor in (*node.reads, *node.writes) for name in tensor.symbols}
        rules = (
            (g.rule.cause, g.rule.reason)
            for unit in grounds
            if refused.intersection(unit.main.layers)
            for g in grounds[unit]
        )
        return Verdict(refused, cost, frozenset(rules), tuple(name for name in view.nominal_sizes if name in symbols))

    def improve(self, draft: Draft, applied: tuple[Rewrite, ...] = ()) -> tuple[Draft, Verdict]:
        """`applied` are the rewrites that led to this draft, none of which is tried on its own result."""
        verdict = self.judge(draft)
        if len(applied) >= _MAX_DEPTH:
            return draft, verdict
        for stage in self._stages:
            attempts = ((node.name, draft.alone(node)) for node in draft.nodes if node.name in verdict.refused)
            found = {name: part for name, alone in attempts if alone and (part := self._best(alone, stage, applied))}
            if not found:
                continue
            # Seams were free so far. Only here does it show whether they cancel.
            settled = {node.name for node in draft.nodes} - verdict.refused
            result = tidied(_spliced(draft, found), settled)
            outcome = self.judge(result)
            if NARROW in stage and not applied and outcome.cost:
                narrower = tidied(narrow_interface(result, outcome.refused), settled)
                result, outcome = min((result, outcome), (narrower, self.judge(narrower)), key=lambda x: x[1].cost)
            if outcome.cost < verdict.cost:
                draft, verdict = result, outcome
        return draft, verdict

    def _best(self, alone: Draft, stage: Sequence[Rewrite], applied: tuple[Rewrite, ...]) -> Draft | None:
        if stage is UNFUSE:
            attempt = next(filter(None, (rewrite.apply(alone) for rewrite in stage)), None)
            return attempt if attempt and not self.judge(alone).cost else None
        key = (id(stage), applied, _likeness(alone))
        best, winners = None, []
        before, limit = None, 0.0
        for rewrite in self._winners.get(key, stage):
            if _is_spent(rewrite, applied) or not (attempt := rewrite.apply(alone)):
                continue
            if before is None:
                before = self.judge(alone)
                limit = before.cost / _LEAST_GAIN
            # A node that is accepted alone was refused for its company, which no rewrite of it changes.
            if not limit:
                break
            # Seams are free only to a rewrite that itself removes a ground for the refusal.
            if _gives_back(attempt, alone) or (attempt.seams and before.rules <= self.judge(attempt).rules):
                continue
            attempt, verdict = self.improve(attempt, (*applied, rewrite))
            if verdict.cost < limit:
                best, winners, limit = attempt, [rewrite], verdict.cost
        self._winners.setdefault(key, winners)
        return best


def _is_spent(rewrite: Rewrite, applied: Sequence[Rewrite]) -> bool:
    """Pieces that are still too long are not split again, since shorter ones will be offered."""
    return rewrite in applied or (rewrite in SPLITS and any(earlier in SPLITS for earlier in applied))


def _spliced(draft: Draft, parts: dict[str, Draft]) -> Draft:
    """Replacements mean the same in every opset from their own on, so only the other nodes may need to change."""
    result = draft.spliced(parts)
    return upgraded(result, max(part.opset for part in parts.values()))


def _gives_back(attempt: Draft, alone: Draft) -> bool:
    """The round trip of a plain operator gives it back, and would only double the search."""
    if len(attempt.nodes) != 1:
        return False
    (new,), (old,) = attempt.nodes, alone.nodes
    return (new.op_type, new.domain, new.input, new.attribute) == (old.op_type, old.domain, old.input, old.attribute)


def _likeness(alone: Draft) -> Hashable:
    def of(name: str) -> Hashable:
        data = alone.constants.get(name)
        return alone.types.get(name), data is not None and (data.size > _KEYED_ELEMENTS or data.tobytes())

    (node,) = alone.nodes
    attributes = tuple(attribute.SerializeToString() for attribute in node.attribute)
    return node.domain, node.op_type, attributes, tuple(map(of, node.input)), tuple(map(of, node.output))
