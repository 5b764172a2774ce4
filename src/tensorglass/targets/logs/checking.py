"""Compares a prediction with a log that ONNX Runtime wrote on the real device."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tensorglass.errors import InputError
from tensorglass.targets.logs.reading import COREML, QNN, Complaint, Session, read_sessions, squeezed
from tensorglass.targets.target import Target
from tensorglass.targets.view import Node, View

_SHOWN = 5
_SAME_MODEL = 1.5
"""Releases and optimisation levels rewrite a graph differently, but seldom by more than this factor in nodes."""


@dataclass(frozen=True)
class LogCheck:
    session: Session
    """The part of the log that fits the model best. It is empty if none fits."""
    sessions: int
    differences: Sequence[str]
    remarks: Sequence[str]
    fits: bool = True

    @property
    def agrees(self) -> bool:
        return not self.differences

    @property
    def lines(self) -> list[str]:
        return [*self.remarks, *self.differences]

    def to_json(self) -> dict[str, Any]:
        return {
            "agrees": self.agrees,
            "fits": self.fits,
            "provider": self.session.provider,
            "sessions": self.sessions,
            "partitions": self.session.partitions,
            "nodes": self.session.nodes,
            "accepted": self.session.accepted,
            "warnings": [complaint.text for complaint in self.session.complaints],
            "differences": list(self.differences),
            "remarks": list(self.remarks),
        }


def check_log(text: str, view: View, accepted: Collection[Node], partitions: int, target: Target) -> LogCheck:
    sessions = _sessions_of(target, read_sessions(text))
    comparison = _Comparison(view, set(accepted), partitions, target)
    misfits = [comparison.misfit(session, is_alone=len(sessions) == 1) for session in sessions]
    fitting = [(number, session) for number, session in enumerate(sessions, 1) if not misfits[number - 1]]
    if not fitting:
        verdict = "No answer in the log is about this model, so nothing is compared. Is it the log of another model?"
        why = _few(f"Answer {number} {misfit}." for number, misfit in enumerate(misfits, 1))
        return LogCheck(Session(sessions[0].provider), len(sessions), [verdict, *why], [], fits=False)
    # A provider may be asked twice about one model, and then its last answer stands.
    number, session = max(fitting, key=lambda item: (comparison.fit(item[1]), item[0]))
    remarks = list(comparison.remarks(session))
    if len(sessions) > 1:
        remarks.insert(0, f"The log has {len(sessions)} answers of the provider; number {number} fits this model best.")
    differences = [*comparison.counts(session), *_few(comparison.nodes(session)), *_few(comparison.warnings(session))]
    if differences and session.provider == COREML:
        remarks.append("Check that --ort-version, --model-format and --static-shapes are those of the logged session.")
    return LogCheck(session, len(sessions), differences, remarks)


def _sessions_of(target: Target, sessions: list[Session]) -> list[Session]:
    provider = target.provider()
    if not (comparable := [session for session in sessions if session.provider in (COREML, QNN)]):
        raise InputError(
            f"the log is from {sessions[0].provider}, which says nothing of an ONNX model's nodes; leave the model out"
        )
    own = [session for session in comparable if provider is None or session.provider == provider.name]
    if not own:
        raise InputError(f"the log is from {comparable[0].provider}, but the target is {target.name}; change --target")
    return own


def _few(sentences: Iterator[str]) -> list[str]:
    found = list(dict.fromkeys(sentences))
    return found if len(found) <= _SHOWN + 1 else [*found[:_SHOWN], f"{len(found) - _SHOWN} more differ in such ways."]


class _Comparison:
    def __init__(self, view: View, accepted: set[Node], partitions: int, target: Target) -> None:
        self.view, self.accepted, self.partitions, self.target = view, accepted, partitions, target
        self.named = {squeezed(layer): node for node in view.nodes for layer in node.layers}
        self.named |= {squeezed(node.name): node for node in view.nodes}
        self.tensors = {squeezed(tensor.name): tensor for tensor in view.tensors()}

    def misfit(self, session: Session, is_alone: bool) -> str | None:
        """Why it can't be taken for an answer about this model."""
        known, total = list(self.recognised(session)), len(self.view.nodes)
        if 2 * sum(known) < len(known):
            return f"names {len(known):,} nodes or tensors, of which this model has {sum(known):,}"
        # Verdicts may have been left out of a pasted log, so only too many of them tell.
        nodes = session.nodes or (len(session.verdicts) if len(session.verdicts) > total else None)
        if nodes is not None and self._size_ratio(nodes) > _SAME_MODEL:
            return f"is about {nodes:,} nodes, and this model has {total:,}"
        if not known and session.nodes is None and not (is_alone and session.partitions is not None):
            return "has neither names nor a number of nodes to go by"
        return None

    def fit(self, session: Session) -> tuple[float, bool]:
        """How likely a session is to be of this model. It does not look at whether the prediction agrees."""
        known = list(self.recognised(session))
        signs = [sum(known) / len(known)] if known else []
        if session.nodes is not None:
            signs.append(1 / self._size_ratio(session.nodes))
        return sum(signs) / len(signs) if signs else 0.5, session.partitions is not None

    def recognised(self, session: Session) -> Iterator[bool]:
        """For each node and tensor that the log speaks of, whether the model has it."""
        for name in session.verdicts.keys() - session.unnamed:
            node = self.named.get(squeezed(name))
            # A fusion may keep a node's name and change its operator.
            yield node is not None and (node.op_type == session.op_types[name] or len(node.layers) > 1)
        yield from (bool(self._blocked_by(complaint)) for complaint in session.complaints)

    def remarks(self, session: Session) -> Iterator[str]:
        if session.partitions is not None:
            logged = _counts(session.partitions, session.accepted, session.nodes)
            yield f"Logged: {logged}. Predicted: {_counts(self.partitions, len(self.accepted), len(self.view.nodes))}."
        if session.nodes not in (None, len(self.view.nodes)):
            yield "The numbers of nodes differ: each release and optimisation level rewrites a graph in its own way."
        if known := list(self.recognised(session)):
            yield f"Nodes and tensors of the log that are found in this model: {sum(known)} of {len(known)}."
        else:
            yield "The log names nothing, so only its counts suggest that it is about this model."

    def counts(self, session: Session) -> Iterator[str]:
        total, taken = len(self.view.nodes), len(self.accepted)
        if session.partitions not in (None, self.partitions):
            yield f"Partitions: {session.partitions} in the log, {self.partitions} predicted."
        if session.accepted is not None:
            # Where the graphs differ in size, the extra nodes may have fallen on either side.
            low, high = sorted((taken, taken + (session.nodes or total) - total))
            if not low <= session.accepted <= high:
                yield f"Nodes accepted: {session.accepted} in the log, {taken} predicted."

    def nodes(self, session: Session) -> Iterator[str]:
        for name, is_supported in session.verdicts.items():
            node = self.named.get(squeezed(name))
            if node is None or is_supported == (node in self.accepted):
                continue
            if not is_supported:
                said = f" ({session.reasons[name]})" if name in session.reasons else ""
                yield f"The log refuses {node.op_type} {node.name!r}{said}, which is predicted accepted."
            elif rejections := self.target.judge(node.unit) if node.unit else []:
                # With no rejection of its own, the node went with its partition, which is dropped after these lines.
                reason = rejections[0].rule.reason.replace("{op}", node.op_type)
                yield f"The log accepts {node.op_type} {node.name!r}, which is predicted refused: {reason}."

    def warnings(self, session: Session) -> Iterator[str]:
        for complaint in session.complaints:
            for node in self._blocked_by(complaint):
                if node in self.accepted:
                    yield (
                        f"The log says that {complaint.text}, but {node.op_type} {node.name!r} is predicted accepted."
                        f"{complaint.hint}"
                    )

    def _blocked_by(self, complaint: Complaint) -> list[Node]:
        if complaint.tensor is not None:
            tensor = self.tensors.get(squeezed(complaint.tensor))
            return tensor.consumers if tensor else []
        convolutions = (node for node in self.view.nodes if "Conv" in node.op_type)
        return [
            node
            for node in convolutions
            if any(_shape(t.shape) == complaint.shape for t in (*node.reads, *node.writes))
        ]

    def _size_ratio(self, nodes: int) -> float:
        # The margin keeps a node or two from counting for much in a tiny graph.
        smaller, larger = sorted((nodes + 4, len(self.view.nodes) + 4))
        return larger / smaller


def _shape(shape: Sequence[int | str] | None) -> str:
    """As ONNX Runtime prints it."""
    return "{" + ",".join(str(size if isinstance(size, int) else -1) for size in shape or ()) + "}"


def _counts(partitions: int, accepted: int | None, nodes: int | None) -> str:
    text = f"{partitions} partition{'s' * (partitions != 1)}"
    return text if nodes is None else f"{accepted} of {nodes} nodes in {text}"
