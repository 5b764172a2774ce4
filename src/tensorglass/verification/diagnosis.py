"""Finds why an engine fails a case, and a small model that fails too."""

from __future__ import annotations

import dataclasses

from tensorglass.compare.tolerances import quantizes
from tensorglass.errors import UnsupportedError
from tensorglass.ir import ops
from tensorglass.progress import Progress
from tensorglass.verification import onnxruntime_faults, our_faults
from tensorglass.verification.cases import Case
from tensorglass.verification.excerpts import Excerpt
from tensorglass.verification.results import Culprit
from tensorglass.verification.runners import OURS, EngineRunner, Outcome
from tensorglass.verification.shrinking import Shrinker
from tensorglass.verification.tolerance import Tolerance


def diagnose(
    case: Case, outcome: Outcome, runner: EngineRunner, tolerance: Tolerance, progress: Progress
) -> tuple[Culprit, Excerpt | None]:
    drawn = [layer.name for node in case.graph.walk() if isinstance(node.op, ops.Tick) for layer in node.provenance]
    if drawn and outcome.symptom == "mismatch":
        explanation = "the model draws random numbers, which differ from run to run; make them inputs to verify it"
        return Culprit("random", explanation, tuple(drawn), drawn[0]), None

    if runner.engine == "litert":
        return _whole_file(case, outcome), None
    # The outputs of an excerpt are not class scores, so their argmax means nothing.
    tolerance = dataclasses.replace(tolerance, argmax=False)
    try:
        failure = Shrinker(case, outcome, runner, tolerance, progress).shrink()
    except UnsupportedError:  # the model can't be written as ONNX
        failure = None
    if failure is None and not outcome.is_fault(case):
        return _rounding(case, outcome, "no layer adds a real error of its own"), None
    if failure:
        case, outcome = failure.excerpt.case, failure.outcome

    progress("finding the rewrite", 0, 1)
    if runner.engine == OURS:
        culprit = our_faults.blame(case, outcome, tolerance, runner.device)
    elif runner.engine == "onnxruntime" and outcome.symptom != "hang":
        culprit = onnxruntime_faults.blame(case, outcome, runner, tolerance)
    elif failure:
        culprit = Culprit("layer", f"{runner.engine} fails on these nodes when they stand alone")
    else:
        culprit = Culprit("unknown", f"{runner.engine} fails on this file, but not in the same way on any part of it")
    if failure is None:
        return dataclasses.replace(culprit, layer=next(iter(culprit.nodes), None)), None
    if failure.needs_declared_shapes:
        advice = "; it trips over the shapes that the model states for its inner tensors, so clear its value_info"
        culprit = dataclasses.replace(culprit, explanation=culprit.explanation + advice)
    nodes = culprit.nodes or tuple(node.name for node in failure.excerpt.nodes)
    return dataclasses.replace(culprit, nodes=nodes, layer=failure.layer), failure.excerpt


def _whole_file(case: Case, outcome: Outcome) -> Culprit:
    """Excerpts are ONNX models, which LiteRT can't run."""
    if not outcome.is_fault(case):
        return _rounding(case, outcome, "the error is of the size that rounding gives")
    explanation = "litert runs only the whole file, so the failure can't be narrowed down"
    if outcome.symptom == "mismatch" and any(node.op.name == "dequantize" for node in case.graph.walk()):
        explanation += (
            ". The model is quantized, and LiteRT rounds it differently: by a step in any integer layer, and by "
            "quantizing the float inputs of dynamic-range layers; widen --rtol and --atol, or use --argmax"
        )
    return Culprit("unknown", explanation)


def _rounding(case: Case, outcome: Outcome, finding: str) -> Culprit:
    check = max((check for check in outcome.checks if not check.passed), key=lambda check: check.relative_l2)
    return Culprit(
        "rounding",
        f"{finding}: the model amplifies rounding"
        + (", as a quantized one does where a value lies near a tie" if quantizes(case.graph) else "")
        + f". The output {check.name!r} is off by {check.relative_l2:.2g}, and rounding alone moves the reference's by "
        f"{case.sensitivity[check.name]:.2g}; widen --rtol and --atol, or use --argmax",
    )
