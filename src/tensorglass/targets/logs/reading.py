"""Finds what the Core ML and QNN providers said in a pasted ONNX Runtime log.

Only the messages are matched, as each language binding prints its own prefix, and a line may be wrapped anywhere.
"""

from __future__ import annotations

import codecs
import re
from dataclasses import dataclass, field
from typing import NamedTuple

COREML, QNN = "CoreMLExecutionProvider", "QNNExecutionProvider"


class Complaint(NamedTuple):
    """A warning that a tensor keeps nodes off the accelerator."""

    text: str
    tensor: str | None
    """None where the provider gives only the shape."""
    shape: str
    hint: str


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


_FIELDS = {
    "int": r"\d(?:\n?\d){0,8}",
    # The last number of a message may be followed by any other line. `_last_number` decides where it ends.
    "last": r"\d{1,9}(?:\n\d{1,8}(?= ?\n|\s*\Z))?",
    "bit": "[01]",
    "word": r"[\w\n.]{1,80}?",
    "bracketed": r"(?:[^\[\]]|\[[^\[\]]{0,80}\]){0,500}?",
    "name": r"(?:(?!onnxruntime:|Operator type:).){0,500}?",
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
            self._judge(COREML, match["name"], match["verdict"] == "1")
        elif form is _QNN_GROUP:
            self._is_passing, self._group = squeezed(match["verdict"]) == "PASSED", []
        elif form is _QNN_NODE and self._is_passing is not None:
            self._group.append(self._judge(QNN, match["name"], self._is_passing))
        elif form is _QNN_REASON and self._group:
            self._open(QNN).reasons |= dict.fromkeys(self._group, _printable(match["reason"]))

    def _open(self, provider: str) -> Session:
        last = self.sessions[-1] if self.sessions else None
        if last is None or last.provider != provider or last.partitions is not None:
            self.sessions.append(Session(provider))
        return self.sessions[-1]

    def _judge(self, provider: str, name: str, is_supported: bool) -> str:
        session, name = self._open(provider), _printable(name)
        if name:
            session.verdicts[name] = is_supported
        return name

    def _complain(self, match: re.Match[str], problem: str, hint: str) -> None:
        name, shape = match.groupdict().get("tensor"), squeezed(match["shape"])
        tensor = None if name is None else _printable(name)
        subject = "a tensor" if tensor is None else repr(tensor)
        self._open(COREML).complaints.append(Complaint(f"{subject} {shape} {problem}", tensor, shape, hint))


def _printable(text: str) -> str:
    return "".join(filter(str.isprintable, text)).strip()
