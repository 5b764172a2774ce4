"""Finds the first few nodes of a model that fail when they stand alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensorglass.errors import Error
from tensorglass.formats.onnx.blocks import Step
from tensorglass.progress import Progress
from tensorglass.verification.cases import Case
from tensorglass.verification.pieces import Cutter, Piece
from tensorglass.verification.runners import Outcome, Runner
from tensorglass.verification.search import first_failing, least_failing
from tensorglass.verification.tolerance import Tolerance

_LEAST_WINDOW, _MOST_WINDOWS = 16, 64
_MOST_TRIALS = 300
_MOST_HANGS = 8
"""Each costs the whole time limit."""
_SERVE_A_LAYER = ("QuantizeLinear", "DequantizeLinear")


class Failure(NamedTuple):
    piece: Piece
    outcome: Outcome

    @property
    def layer(self) -> str:
        """The first whose result is seen to be wrong, or the last if the engine gave no results."""
        wrong, steps = set(self.outcome.faulty_outputs(self.piece.case)), self.piece.steps
        found = next((step for step in steps if not wrong.isdisjoint(step.outputs)), steps[-1])
        for step in reversed(steps):
            if found.layer.op_type in _SERVE_A_LAYER and found.reads[0] in step.outputs:
                found = step
        return found.layer.name


class Shrinker:
    def __init__(self, case: Case, outcome: Outcome, runner: Runner, tolerance: Tolerance, progress: Progress) -> None:
        self._cutter = Cutter(case)
        self._case, self._outcome = case, outcome
        self._runner, self._tolerance, self._progress = runner, tolerance, progress
        self._trials = self._hangs = 0
        self._smallest: Failure | None = None

    def shrink(self) -> Failure | None:
        """None if no part shows the fault, as when the model only amplifies rounding."""
        steps = self._cutter.steps
        if not any(map(self._fails, _windows(steps))):
            if len(steps) <= _LEAST_WINDOW or not (self._outcome.is_fault(self._case) and self._fails(steps)):
                return None
            end = first_failing(0, len(steps), lambda count: self._fails(steps[:count]))
            first_failing(0, end, lambda count: self._fails(steps[end - count : end]))
        least_failing(self._best.piece.steps, self._fails)
        piece, outcome = self._best
        if len(piece.case.expected) > 1:
            names = outcome.faulty_outputs(piece.case) or piece.case.expected
            any(self._fails(piece.steps, [name]) for name in names)
        return self._best

    @property
    def _best(self) -> Failure:
        assert self._smallest is not None
        return self._smallest

    def _fails(self, steps: Sequence[Step], outputs: Sequence[str] | None = None) -> bool:
        """Each search goes on from the last part that failed, so that one is kept."""
        if self._trials >= _MOST_TRIALS or self._hangs >= _MOST_HANGS:
            return False
        self._progress("shrinking", self._trials, _MOST_TRIALS)
        self._trials += 1
        try:
            piece = self._cutter.cut(steps, outputs)
            if piece is None:
                return False
            outcome = self._runner.attempt(piece.case, self._tolerance)
        except Error:  # the cut made a model that the reference itself can't run
            return False
        self._hangs += outcome.symptom == "hang"
        if outcome.symptom != self._outcome.symptom or not outcome.is_fault(piece.case):
            return False
        self._smallest = Failure(piece, outcome)
        return True


def _windows(steps: Sequence[Step]) -> list[Sequence[Step]]:
    """They overlap by half, so that a short pattern lies whole in one of them."""
    stride = max(_LEAST_WINDOW // 2, -(-len(steps) // _MOST_WINDOWS))
    return [steps[start : start + 2 * stride] for start in range(0, max(len(steps) - stride, 1), stride)]
