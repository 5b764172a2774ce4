"""Finds the first few nodes of a model that fail when they stand alone."""

from __future__ import annotations

import copy
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from tensorglass.errors import Error
from tensorglass.formats.onnx.editing.folding import QUANTIZERS
from tensorglass.formats.onnx.editing.graph import OnnxNode
from tensorglass.progress import Progress
from tensorglass.verification.cases import Case, CheckedModel
from tensorglass.verification.excerpts import Excerpt, ExcerptCutter
from tensorglass.verification.messages import quoted_names, say_the_same
from tensorglass.verification.runners import EngineRunner, Outcome
from tensorglass.verification.search import least_failing
from tensorglass.verification.tolerance import Tolerance

_LEAST_WINDOW, _MOST_WINDOWS = 16, 64
_MOST_TRIALS = 300
_MOST_HANGS = 8
"""Each hang costs the whole time limit."""


class Failure(NamedTuple):
    excerpt: Excerpt
    outcome: Outcome
    needs_declared_shapes: bool = False
    """The failure goes away without the shapes that the model states for its inner tensors."""

    @property
    def layer(self) -> str:
        """The first node with a wrong output, or that the engine names, or else the last node."""
        wrong, nodes = set(self.outcome.faulty_outputs(self.excerpt.case)), self.excerpt.nodes
        if named := _named_in(self.outcome, nodes):
            return named[0].name
        found = next((node for node in nodes if any(y.name in wrong for y in node.writes)), nodes[-1])
        while found.op_type in QUANTIZERS and (before := found.reads[0].producer()) and before in nodes:
            found = before
        return found.name


class Shrinker:
    _smallest: Failure
    """The last part that failed. Each search goes on from it."""

    def __init__(
        self, case: Case, outcome: Outcome, runner: EngineRunner, tolerance: Tolerance, progress: Progress
    ) -> None:
        self._cutter = ExcerptCutter(case)
        self._case, self._outcome = case, outcome
        self._runner, self._tolerance, self._progress = runner, tolerance, progress
        self._trials = self._hangs = 0
        self._named = _named_in(outcome, self._cutter.nodes)[:1]
        """A part without the node that the engine complains of may fail too, but not as the model does."""
        self._names = {x.name for node in self._cutter.nodes for x in (*node.reads, *node.writes)}
        self._names |= {node.name for node in self._cutter.nodes}
        self._names -= {node.op_type for node in self._cutter.nodes}

    def shrink(self) -> Failure | None:
        """None if no part shows the fault, as when the model only amplifies rounding."""
        nodes = self._cutter.nodes
        if not any(map(self._fails, _windows(nodes))):
            if len(nodes) <= _LEAST_WINDOW or not (self._outcome.is_fault(self._case) and self._fails(nodes)):
                return None
            # No window fails, so find the shortest prefix that does, and then the shortest end of that prefix.
            end = bisect_left(range(len(nodes)), True, lo=1, key=lambda count: self._fails(nodes[:count]))
            bisect_left(range(end), True, lo=1, key=lambda count: self._fails(nodes[end - count : end]))
        least_failing(self._smallest.excerpt.nodes, self._fails)
        excerpt, outcome, _ = self._smallest
        if len(excerpt.case.expected) > 1:
            names = outcome.faulty_outputs(excerpt.case) or excerpt.case.expected
            any(self._fails(excerpt.nodes, [name]) for name in names)
        return self._smallest._replace(needs_declared_shapes=self._needs_declared_shapes(self._smallest.excerpt))

    def _needs_declared_shapes(self, excerpt: Excerpt) -> bool:
        if not excerpt.proto.graph.value_info or self._outcome.symptom == "hang":
            return False
        bare = copy.deepcopy(excerpt.proto)
        del bare.graph.value_info[:]
        outcome = self._runner.attempt(Case(CheckedModel(bare), excerpt.case.feeds), self._tolerance)
        return not self._is_like_original(outcome)

    def _fails(self, nodes: Sequence[OnnxNode], outputs: Sequence[str] | None = None) -> bool:
        if self._trials >= _MOST_TRIALS or self._hangs >= _MOST_HANGS:
            return False
        self._progress("shrinking", self._trials, _MOST_TRIALS)
        self._trials += 1
        try:
            excerpt = self._cutter.cut(nodes, outputs)
            if excerpt is None or not all(node in excerpt.nodes for node in self._named):
                return False
            outcome = self._runner.attempt(excerpt.case, self._tolerance)
        except Error:  # the cut made a model that the reference itself can't run
            return False
        self._hangs += outcome.symptom == "hang"
        if not self._is_like_original(outcome) or not outcome.is_fault(excerpt.case):
            return False
        self._smallest = Failure(excerpt, outcome)
        return True

    def _is_like_original(self, outcome: Outcome) -> bool:
        """A crash leaves no message to go by."""
        if outcome.symptom != self._outcome.symptom or outcome.symptom != "refusal":
            return outcome.symptom == self._outcome.symptom
        if _named_in(outcome, self._named) != self._named:
            return False
        original = str(self._outcome.error).removeprefix(f"{self._case.model.source.label}: ")
        return say_the_same(original, str(outcome.error), self._names)


def _named_in(outcome: Outcome, nodes: Sequence[OnnxNode]) -> list[OnnxNode]:
    names = quoted_names(outcome.error or "")
    return [node for node in nodes if node.name in names]


def _windows(nodes: Sequence[OnnxNode]) -> list[Sequence[OnnxNode]]:
    """Runs of nodes that overlap by half, so that a short pattern lies wholly in one of them."""
    stride = max(_LEAST_WINDOW // 2, -(-len(nodes) // _MOST_WINDOWS))
    return [nodes[start : start + 2 * stride] for start in range(0, max(len(nodes) - stride, 1), stride)]
