"""Finds what ONNX Runtime's Core ML and QNN providers, ExecuTorch and Qualcomm's compiler said in a pasted log.

Only the messages are matched, as each language binding prints its own prefix, and a line may be wrapped anywhere.
"""

from __future__ import annotations

import codecs
import re
from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensorglass.errors import InputError

COREML, QNN = "CoreMLExecutionProvider", "QNNExecutionProvider"
EXECUTORCH, COMPILER = "ExecuTorch's QnnPartitioner", "Qualcomm's compiler"


class Complaint(NamedTuple):
    """A warning that a tensor keeps nodes off the accelerator."""

    text: str
    tensor: str | None
    """None where the provider gives only the shape."""
    shape: str
    hint: str
    problem: str = ""


@dataclass
class Session:
    """One answer of a provider about one graph. A count that the log lacks is None."""

    provider: str
    partitions: int | None = None
    nodes: int | None = None
    accepted: int | None = None
    verdicts: dict[str, bool] = field(default_factory=dict)
    """Whether each node is supported, by name."""
    reasons: dict[str, str] = field(default_factory=dict)
    complaints: list[Complaint] = field(default_factory=list)
    op_types: dict[str, str] = field(default_factory=dict)
    unnamed: set[str] = field(default_factory=set)
    """The keys of `verdicts` that were made up for nodes without a name."""
    ddr: list[dict[str, int]] = field(default_factory=list)
    is_discarded: bool = False
    """ONNX Runtime found the provider's partitions invalid, and ran everything on the CPU."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An older pickle lacks the later fields."""
        vars(self).update(vars(Session(state["provider"])) | state)


_FIELDS = {
    "int": r"\d(?:\n?\d){0,8}",
    # The last number of a message may be followed by any other line. `_last_number` decides where it ends.
    "last": r"\d{1,9}(?:\n\d{1,8}(?= ?\n|\s*\Z))?",
    "bit": "[01]",
    "word": r"[\w\n.]{1,80}?",
    "bracketed": r"(?:[^\[\]]|\[[^\[\]]{0,80}\]){0,500}?",
    "name": r"(?:(?!onnxruntime:|Operator type:).){0,500}?",
    "bytes": r"\d{1,18}",
    "between": r"(?!\d)(?:(?!_bytes).){0,200}?",
    "shape": r"\{[-\d,\s]{0,200}\}",
}


def _form(template: str) -> re.Pattern[str]:
    """The pattern of a message whose fields are written <name:kind>, with a break allowed between any two letters."""
    parts: list[str] = []
    for name, kind, letter in re.findall(r"<(\w+):(\w+)>|(\S)", template):
        parts.append(re.escape(letter) if letter else f"(?P<{name}>{_FIELDS[kind]})")
    return re.compile(r"\s?".join(parts), re.DOTALL)


_SUMMARIES = {
    _form(
        "number of partitions supported by CoreML: <partitions:int> number of nodes in the graph: <nodes:int> "
        "number of nodes supported by CoreML: <accepted:last>"
    ): COREML,
    _form(
        "Number of partitions supported by QNN EP: <partitions:int>, number of nodes in the graph: <nodes:int>, "
        "number of nodes supported by QNN: <accepted:last>"
    ): QNN,
}
_QNN_NOTHING = re.compile(_form("Number of partitions supported by QNN EP: 0").pattern + r"(?!\s?,)")
# A partition has become one node by the time of this line, which is the only count that the QNN plug-in prints.
_PLACED = _form("placed on [<provider:word>]. Number of nodes: <partitions:last>")
_ALL_ON_CPU = _form("All nodes placed on [CPUExecutionProvider]")
_COREML_NODE = _form(
    "Operator type: [<op:word>] index: [<index:int>] name: [<name:bracketed>] supported: [<verdict:bit>]"
)
_QNN_GROUP = _form("Validation <verdict:word> for <count:int> nodes in")
_QNN_NODE = _form("Operator type: <op:word> Node name: <name:name> Node index: <index:last>")
_QNN_REASON = re.compile(r"REASON : (?P<reason>[^\n]{1,300})")
_DISCARDED = _form("for QNNExecutionProvider set nodes that cannot be fused together")
_RENAMED = re.compile(r"(_token_\d+)+$")
# The second label is that of later releases.
_EXECUTORCH_NODE = re.compile(
    rf"(?:{_form('[QNN Partitioner Op Support]:').pattern}|\[QnnPartitioner\])\s?(?P<op>[\w.\n]{{1,120}}?)\s?\|\s?"
    r"(?P<verdict>True|False|Forced\s\w+|No\snode\svisitor|Skipped(?:,\sthis\sop\scan\sbe\ssupported)?)"
)
_VALIDATOR_SAYS = re.compile(
    r"<E> (?:\[\d{1,10}\] )?(?!QnnBackend_|Failed to validate|validateNative)(?P<words>[^\n]{1,300})"
)
_VALIDATOR_REFUSES = re.compile(r"Failed to validate op (?P<op>\w{1,120}?)(?:_\d+)? with error")
_DDR = _form(
    "spill_bytes=<spill_bytes:bytes><a:between>fill_bytes=<fill_bytes:bytes><b:between>"
    "write_total_bytes=<write_total_bytes:bytes><c:between>read_total_bytes=<read_total_bytes:bytes>"
)
_INPUT = "Input: <tensor:name>, shape: <shape:shape>"
_COMPLAINTS = {
    _form(f"CoreML does not support input dim > 16384. {_INPUT}"): (
        "has a size over 16,384",
        " Only releases before 1.23 say so: try --ort-version 1.22.",
    ),
    _form(f"CoreML does not support shapes with dimension values of 0. {_INPUT}"): ("is empty", ""),
    _form(f"only allow static input shapes. Input has a dynamic shape. {_INPUT}"): (
        "is not static",
        " That session required static shapes: try --static-shapes, with no size pinned.",
    ),
    _form(f"allow input shapes with rank greater than 5. {_INPUT}"): ("has more than 5 axes", ""),
    _form("Input shape: <shape:shape> exceeds CoreML convolution memory limit"): ("is too large to convolve", ""),
}
_FORMS = (
    *_SUMMARIES,
    _QNN_NOTHING,
    _PLACED,
    _ALL_ON_CPU,
    _COREML_NODE,
    _QNN_GROUP,
    _QNN_NODE,
    _QNN_REASON,
    *_COMPLAINTS,
    _DISCARDED,
    _EXECUTORCH_NODE,
    _VALIDATOR_SAYS,
    _VALIDATOR_REFUSES,
    _DDR,
)

_ESCAPE = r"(?:[\x1b\u241b\ufffd\u2190]|\^\[|\\x1[bB]|\\u001[bB]|\\033|\\e)"
# Pasting often drops the escape. What is left must not be confused with a bracketed name, such as [mul] or [1m].
_COLOUR = re.compile(
    rf"{_ESCAPE}\[[\d;]{{0,20}}[mK]|\[\d{{1,2}}(?:;\d{{1,3}}){{1,5}}m|\[\d{{0,2}}m(?![^\[\]]{{0,500}}\])"
)


def squeezed(name: str) -> str:
    """A name without its white space, which wrapping may have added or removed."""
    return "".join(name.split())


def decode_log(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    # On Windows, ONNX Runtime writes wide characters into a stream that others write bytes to.
    data = data.replace(b"\0", b"")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def log_text(log: str | bytes) -> str:
    if not isinstance(log, str | bytes):
        raise InputError(f"log must be the log's text or bytes, not {type(log).__name__}; read the file first")
    return decode_log(log) if isinstance(log, bytes) else log


def read_sessions(text: str) -> list[Session]:
    """Never empty."""
    if not (sessions := parse_log(text)):
        raise InputError(
            "the log has no line from the Core ML or QNN provider, or from ExecuTorch, about the nodes that it takes; "
            "create ONNX Runtime's session with log_severity_level=0, and copy all that it prints"
        )
    return sessions


def parse_log(text: str) -> list[Session]:
    text = _plain(text)
    reader = _Reader()
    for match in sorted((match for form in _FORMS for match in form.finditer(text)), key=re.Match.start):
        reader.take(match)
    return reader.sessions


def _plain(text: str) -> str:
    """Without colours and quotation marks, and with each run of white space as one space or one line break."""
    text = _COLOUR.sub("", re.sub("[\0\u200b\ufeff]", "", text))
    lines = (" ".join(line.split()) for line in text.splitlines())
    return "\n".join(filter(None, (re.sub(r"^(?:> ?)+(?! ?16384)", "", line) for line in lines)))


def _last_number(match: re.Match[str], name: str, limit: int = 0) -> int:
    """Digits on the next line belong to the number only in a message that is wrapped elsewhere too."""
    head, _, rest = match[name].partition("\n")
    is_wrapped = match[0].count("\n") > 1 and head != "0"
    return int(head + rest) if is_wrapped and int(head + rest) <= limit else int(head)


class _Reader:
    """The lines about nodes come first, and a line with counts ends a provider's answer."""

    def __init__(self) -> None:
        self.sessions: list[Session] = []
        self._is_passing: bool | None = None
        self._group: list[str] = []
        self._is_counted: set[str] = set()
        self._said = ""
        self._objections: dict[str, deque[str]] = defaultdict(deque)
        """By operator. They go to another stream than ExecuTorch's verdicts, so they may come long before those."""

    def take(self, match: re.Match[str]) -> None:
        form = match.re
        if form in _SUMMARIES:
            session = self._open(_SUMMARIES[form])
            session.partitions, session.nodes = int(squeezed(match["partitions"])), int(squeezed(match["nodes"]))
            session.accepted = _last_number(match, "accepted", session.nodes)
            self._is_counted.add(session.provider)
        elif form is _QNN_NOTHING:
            self._open(QNN).partitions = 0
            self._is_counted.add(QNN)
        elif form is _PLACED:
            provider = squeezed(match["provider"])
            if provider == QNN and self.sessions and self.sessions[-1].provider == COMPILER:
                self.sessions[-1].provider = QNN
            if provider in (COREML, QNN) and provider not in self._is_counted:
                self._open(provider).partitions = _last_number(match, "partitions")
            self._is_counted.discard(provider)
        elif form is _ALL_ON_CPU:
            if self.sessions and self.sessions[-1].partitions is None:
                self.sessions[-1].partitions = 0
            self._is_counted.clear()
        elif form in _COMPLAINTS:
            self._complain(match, *_COMPLAINTS[form])
        elif form is _COREML_NODE:
            self._judge(COREML, match, match["verdict"] == "1")
        elif form is _QNN_GROUP:
            self._is_passing, self._group = squeezed(match["verdict"]) == "PASSED", []
        elif form is _QNN_NODE and self._is_passing is not None:
            self._group.append(self._judge(QNN, match, self._is_passing))
        elif form is _QNN_REASON and self._group:
            self._open(QNN).reasons |= dict.fromkeys(self._group, _printable(match["reason"]))
        elif form is _DISCARDED:
            self._open(QNN).is_discarded, self.sessions[-1].partitions = True, 0
        elif form is _EXECUTORCH_NODE:
            self._judge_for_executorch(squeezed(match["op"]), " ".join(match["verdict"].split()))
        elif form is _VALIDATOR_SAYS:
            self._said = self._said or _printable(match["words"])
        elif form is _VALIDATOR_REFUSES:
            self._objections[match["op"].lower()].append(self._said)
            self._said = ""
        elif form is _DDR:
            figures = {name: int(text) for name, text in match.groupdict().items() if name.endswith("_bytes")}
            self._compiling().ddr.append(figures)

    def _compiling(self) -> Session:
        """The compiler speaks once for each partition, after the verdicts on the nodes."""
        last = self.sessions[-1] if self.sessions else None
        if last and last.provider != COREML and (last.partitions is None or len(last.ddr) < last.partitions):
            return last
        return self._open(COMPILER)

    def _judge_for_executorch(self, op_type: str, verdict: str) -> None:
        """Its lines name no node, and none of them ends a model."""
        if (session := self._open(EXECUTORCH)).ddr:
            self.sessions.append(session := Session(EXECUTORCH))
        key = f"#{len(session.verdicts)}"
        session.unnamed.add(key)
        session.verdicts[key], session.op_types[key] = verdict in ("True", "Forced Passed"), op_type
        objections, self._said = self._objections[op_type.replace(".", "_").lower()], ""
        if not session.verdicts[key]:
            session.reasons[key] = verdict if verdict != "False" else objections.popleft() if objections else ""

    def _open(self, provider: str) -> Session:
        last = self.sessions[-1] if self.sessions else None
        if last is None or last.provider != provider or last.partitions is not None:
            self.sessions.append(Session(provider))
        return self.sessions[-1]

    def _judge(self, provider: str, match: re.Match[str], is_supported: bool) -> str:
        session, name = self._open(provider), _printable(match["name"])
        if not name:
            session.unnamed.add(name := f"#{squeezed(match['index'])}")
        # After a change of layout QNN is asked again, about renamed nodes and the transposes between them.
        first_name = _RENAMED.sub("", name)
        name = first_name if first_name in session.verdicts else name
        if provider != QNN or first_name != "Transpose" or name in session.verdicts:
            session.verdicts[name], session.op_types[name] = is_supported, squeezed(match["op"])
        return name

    def _complain(self, match: re.Match[str], problem: str, hint: str) -> None:
        name, shape = match.groupdict().get("tensor"), squeezed(match["shape"])
        tensor = None if name is None else _printable(name)
        subject = "a tensor" if tensor is None else repr(tensor)
        self._open(COREML).complaints.append(Complaint(f"{subject} {shape} {problem}", tensor, shape, hint, problem))


def _printable(text: str) -> str:
    return "".join(filter(str.isprintable, text)).strip()
