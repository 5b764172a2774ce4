"""Names the optimisers of ONNX Runtime that make a case fail, by switching them off."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from tensorglass.compare.engines import Switches
from tensorglass.targets import real_runtime
from tensorglass.verification.cases import Case
from tensorglass.verification.results import Culprit
from tensorglass.verification.runners import EngineRunner, Outcome
from tensorglass.verification.search import least_failing
from tensorglass.verification.tolerance import Tolerance

_LOGGED = re.compile(r"(?:GraphTransformer|Applying graph transformer) (\S+) (?:modified|on step)")
_HOLDS_RULES = "RuleBasedTransformer"
_RULE_WORDS = re.compile(rb"Fus(?:e|ion)|Eliminat|Rewrite|Transform|Remov|Decompos")
_NAME = re.compile(rb"(?:N11onnxruntime\d+([A-Z]\w+)E|([A-Z]\w+))")


def blame(case: Case, outcome: Outcome, runner: EngineRunner, tolerance: Tolerance) -> Culprit:
    def fails(switches: Switches) -> bool:
        result = runner.attempt(case, tolerance, switches)
        return result.symptom == outcome.symptom and result.is_fault(case)

    advice = ""
    if outcome.symptom == "mismatch" and not fails(Switches(exact_integers=True)):
        advice = (
            "; its uint8 by int8 products saturate on this processor, which the session option "
            "session.x64quantprecision=1 prevents"
        )
    if fails(Switches(optimise=False)):
        return Culprit("layer", f"onnxruntime fails on these nodes even with its optimisers off{advice}")

    fails(Switches(log_transformers=True))
    logged = dict.fromkeys(_LOGGED.findall(runner.log()))
    names = [name for name in logged | dict.fromkeys(_rule_names()) if _HOLDS_RULES not in name]

    def fails_with(enabled: Sequence[str]) -> bool:
        return fails(Switches(disabled=sorted({*names} - {*enabled})))

    if not fails_with([]):
        guilty = sorted(least_failing(names, fails_with))
    else:
        guilty = [name for name in logged if _HOLDS_RULES in name and not fails(Switches(disabled=[*names, name]))]
    if not guilty:
        return Culprit("rewrite", f"onnxruntime is right with its optimisers off, but no named one is guilty{advice}")
    cure = next(([name] for name in guilty if not fails(Switches(disabled=[name]))), None)
    advice = advice or (f"; pass disabled_optimizers={cure} to InferenceSession" if cure else "")
    explanation = f"onnxruntime is right with its optimisers off, and fails with only {' and '.join(guilty)} on{advice}"
    return Culprit("rewrite", explanation, rewrites=tuple(guilty))


def _rule_names() -> list[str]:
    """ONNX Runtime neither logs nor lists the rules within a transformer, so they are read from its library's strings.

    Some of the strings are not rules, but ONNX Runtime ignores names that it does not know.
    """
    spec = real_runtime.find()
    names = set()
    for folder in (spec and spec.submodule_search_locations) or ():
        for library in Path(folder, "capi").glob("onnxruntime_pybind11_state*"):
            content = library.read_bytes()
            for word in _RULE_WORDS.finditer(content):
                text = content[content.rfind(b"\0", 0, word.start()) + 1 : content.find(b"\0", word.end())]
                if match := _NAME.fullmatch(text):
                    names.add((match[1] or match[2]).decode())
    return sorted(names)
