"""All that a log shows without its model: for each graph in it, what was refused and why, and what to try."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensorglass.json_data import to_json_data
from tensorglass.targets.coreml import operators
from tensorglass.targets.coreml.settings import NETWORK, NEWEST, PROGRAM, Settings
from tensorglass.targets.logs.reading import COREML, EXECUTORCH, QNN, Session, log_text, read_sessions

_FIX = "--fix -o fixed.onnx"


@dataclass(frozen=True)
class LogFinding:
    problem: str
    remedy: str
    op_types: dict[str, int]
    """The refused nodes, where the log gives them."""
    names: tuple[str, ...]
    """The nodes or the tensors that the log names."""


@dataclass(frozen=True)
class LoggedModel:
    """A count that the log lacks is None."""

    provider: str
    partitions: int | None
    nodes: int | None
    accepted: int | None
    is_counted: bool
    """Whether the provider stated `nodes` and `accepted`. Otherwise they count the verdicts that are in the log."""
    findings: tuple[LogFinding, ...]
    ddr: tuple[Mapping[str, int], ...]
    """Qualcomm's compiler's estimate for each graph that it compiled, in bytes."""


@dataclass(frozen=True)
class LogSummary:
    models: tuple[LoggedModel, ...]

    def to_json(self) -> dict[str, Any]:
        return dict(to_json_data(self))


def explain_log(log: str | bytes) -> LogSummary:
    """Say what a log shows about each model in it, and what to try.

    `log` is what ONNX Runtime's Core ML or QNN provider, ExecuTorch's Qualcomm back end or Qualcomm's compiler printed.
    """
    return LogSummary(tuple(map(_model, read_sessions(log_text(log)))))


def _model(session: Session) -> LoggedModel:
    nodes, accepted = session.nodes, session.accepted
    if nodes is None and session.verdicts:
        nodes, accepted = len(session.verdicts), 0 if session.is_discarded else sum(session.verdicts.values())
    findings = [*_discarded(session), *_complaints(session), *_refusals(session)]
    findings += [*_unexplained(session, bool(findings)), *_spills(session)]
    is_counted = session.nodes is not None
    return LoggedModel(
        session.provider, session.partitions, nodes, accepted, is_counted, tuple(findings), tuple(session.ddr)
    )


def _command(session: Session, *more: str) -> str:
    target = "coreml" if session.provider == COREML else "qnn"
    return " ".join(filter(None, ["tensorglass place MODEL --target", target, *more]))


def _discarded(session: Session) -> Iterator[LogFinding]:
    if session.is_discarded:
        problem = "ONNX Runtime discarded all the provider's partitions, as one of them could not run as one step"
        yield LogFinding(problem, f"if the model has an If or a Loop, reorder it: {_command(session, _FIX)}", {}, ())


def _complaints(session: Session) -> Iterator[LogFinding]:
    groups: dict[str, dict[str, None]] = {}
    for complaint in session.complaints:
        groups.setdefault(complaint.problem, {})[f"{complaint.tensor or 'a tensor'} {complaint.shape}"] = None
    for problem, tensors in groups.items():
        advice, options = _FOR_COMPLAINTS[problem]
        remedy = f"{advice}: {_command(session, options, _FIX)}"
        yield LogFinding(f"an input {problem}, so the nodes that read it are refused", remedy, {}, tuple(tensors))


_FOR_COMPLAINTS = {
    "has a size over 16,384": ("use ONNX Runtime 1.23 or later, or split the tensor", "--ort-version 1.22"),
    "is empty": ("pin the empty size to 1 or more", "--dim SIZE=N"),
    "is not static": ("leave RequireStaticInputShapes off, or pin each size", "--static-shapes --dim SIZE=N"),
    "has more than 5 axes": ("merge neighbouring axes", ""),
    "is too large to convolve": ("pin the model's input to a smaller size", "--shape INPUT=N,N,..."),
}


class _Reading(NamedTuple):
    """What a provider's words mean, if `pattern` finds them. The two texts may refer to its groups."""

    pattern: str
    problem: str
    remedy: str


_QNN_WORDS = (
    _Reading(
        "Cannot get shape|must be static",
        "a size is symbolic, or depends on data",
        "find out which, and how to pin or pad it: {place}",
    ),
    _Reading("not supported", "QNN lacks the operator, or this form of it", "try to rewrite it: {place} " + _FIX),
    _Reading("(.+)", r"\1", "find the rule that it breaks: {place}"),
    _Reading("", "the log gives no reason", "find the rule that it breaks: {place}"),
)
_EXECUTORCH_WORDS = (
    _Reading(
        r"incorrect Rank (\d+)",
        r"the HTP does not take a tensor of \1 axes here",
        "merge neighbouring axes in the model",
    ),
    _Reading(
        r"incorrect Value (\d\d), expected >= (\d\d)\b",
        r"it needs HTP v\2 or later, and the chip has v\1",
        "compile for a newer chip, or quantize the operator's inputs to 8 bits",
    ),
    _Reading(
        "No node visitor|can be supported",
        "ExecuTorch has no builder for the operator",
        "write it with other operators, or list another partitioner after QnnPartitioner",
    ),
    _Reading(
        "^Skipped",
        "the export script skips it",
        "take it out of skip_node_id_set or skip_node_op_set, if that was not meant",
    ),
    _Reading("^Forced Fallback", "a pass of ExecuTorch marked it for the CPU", "none is needed, if that was meant"),
    _Reading(
        "(.+)", r"QNN's validator says: \1", "check its types and ranks against the HTP's definition of the operator"
    ),
    _Reading(
        "",
        "QNN refuses it, and the log gives no reason",
        "pass debug=True to generate_qnn_executorch_compiler_spec, and copy standard error too",
    ),
)


def _refusals(session: Session) -> list[LogFinding]:
    groups: dict[tuple[str, str], list[str]] = {}
    for name, is_supported in session.verdicts.items():
        if not is_supported:
            groups.setdefault(_meaning(session, name), []).append(name)
    return [
        LogFinding(
            problem,
            remedy,
            dict(Counter(session.op_types[name] for name in names).most_common()),
            tuple(name for name in names if name not in session.unnamed),
        )
        for (problem, remedy), names in sorted(groups.items(), key=lambda item: -len(item[1]))
    ]


def _meaning(session: Session, name: str) -> tuple[str, str]:
    if session.provider == COREML:
        return _coreml_meaning(session, session.op_types[name])
    words = session.reasons.get(name, "").replace(f"`{name}`", "").replace(f"[{name}]", "")
    readings = _EXECUTORCH_WORDS if session.provider == EXECUTORCH else _QNN_WORDS
    match, reading = next((match, each) for each in readings if (match := re.search(each.pattern, words)))
    return match.expand(reading.problem), reading.remedy.format(place=_command(session))


def _coreml_meaning(session: Session, op_type: str) -> tuple[str, str]:
    """The provider gives no reason with its verdict, but its lists of operators are known."""
    in_network, in_program = (operators.supports(op_type, Settings(name, NEWEST, False)) for name in (NETWORK, PROGRAM))
    if not (in_network or in_program):
        return "no release of the provider has the operator", f"try to rewrite it: {_command(session, _FIX)}"
    taken = {session.op_types[name] for name, is_supported in session.verdicts.items() if is_supported}
    only_in_program = (op for op in taken if not operators.supports(op, Settings(NETWORK, NEWEST, False)))
    if not in_network and not any(only_in_program):
        return "NeuralNetwork, the default format, lacks the operator", "set the option ModelFormat=MLProgram"
    problem = "the provider refuses these for their shapes, types or parameters, or in this release or format"
    return problem, f"find the rule that they break: {_command(session)}"


def _unexplained(session: Session, has_findings: bool) -> Iterator[LogFinding]:
    """The counts alone."""
    refused = (session.nodes or 0) - (session.accepted or 0)
    if refused > 0 and not session.verdicts:
        problem = f"{refused:,} of the nodes stay on the CPU, and the log does not list them"
    elif session.partitions not in (None, 1) and not has_findings and session.provider in (COREML, QNN):
        problem = "some nodes stay on the CPU, and the log does not list them"
    else:
        return
    remedy = f"create the session with log_severity_level=0, or predict them: {_command(session)}"
    yield LogFinding(problem, remedy, {}, ())


def _spills(session: Session) -> Iterator[LogFinding]:
    if spilled := sum(figures.get("spill_bytes", 0) for figures in session.ddr):
        problem = f"activations do not fit the chip's own memory, so each run writes {spilled:,} bytes of them to DDR"
        remedy = "give the graph all of the VTCM, or shrink its activations with smaller inputs or narrower types"
        yield LogFinding(problem, remedy, {}, ())
