"""Finds what a provider really takes, by offering it partitions until it takes each of them whole."""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterable, Sequence

import onnx

from tensorglass.formats.onnx.blocks import Step, walk_nodes
from tensorglass.targets.delegates.cutting import Cutter, Piece
from tensorglass.targets.delegates.providers import Delegate, Session

_MARK = re.compile(r"<(\d+)>(?:\.\d+)?")


def assign(cutter: Cutter, delegate: Delegate) -> dict[Piece, Session | None]:
    """The pieces in order, each with its session if it is delegated.

    A provider judges a node in its context, so one answer about the whole graph may not hold after the cut.
    Every round but the last refuses at least one more step.
    """
    accepted = set(filter(cutter.can_delegate, cutter.members))
    sessions: dict[Piece, Session | None] = {}
    while True:
        pieces = cutter.split(accepted)
        offered = [piece for piece in pieces if piece.is_delegated]
        sessions = {piece: sessions.get(piece) or delegate.open(_marked(cutter, piece)) for piece in offered}
        if all(sessions.values()):
            return {piece: sessions.get(piece) for piece in pieces}
        for piece in offered:
            if not sessions[piece]:
                accepted.difference_update(_refused(cutter, delegate, piece))


def with_layer_names(message: str, names: Sequence[str]) -> str:
    """`names` are those of a piece's steps."""
    return _MARK.sub(lambda mark: names[int(mark[1])] if int(mark[1]) < len(names) else mark[0], message)


def _refused(cutter: Cutter, delegate: Delegate, piece: Piece) -> Sequence[Step]:
    survey = delegate.survey(_marked(cutter, piece))
    left = _named(survey.left, piece)
    if members := [step for step in piece.members if step in left]:
        return members
    if readers := _readers(left, piece):
        return readers

    def fails(members: Sequence[Step]) -> bool:
        return delegate.open(_marked(cutter, cutter.piece(members, True))) is None

    # What is left has no name, as when ONNX Runtime has replaced a function by its body.
    taken = _named(survey.taken, piece)
    if survey.taken and (unseen := [step for step in piece.members if step not in taken and fails([step])]):
        return unseen
    if not survey.taken and not survey.left:
        return piece.members
    last = bisect.bisect_left(range(1, len(piece.members)), True, key=lambda count: fails(piece.members[:count]))
    return [piece.members[last]]


def _readers(shared: set[Step], piece: Piece) -> list[Step]:
    """The members that can't do without these shared steps."""
    members, lost, readers = set(piece.members), set[str](), []
    for step in piece.steps:
        if step in shared or not lost.isdisjoint(step.reads):
            if step in members:
                readers.append(step)
            else:
                lost.update(step.outputs)
    return readers


def _marked(cutter: Cutter, piece: Piece) -> onnx.ModelProto:
    """Each node's name holds the position of its step, in a form that survives within a longer name."""
    model = cutter.write(piece)
    for position, node in enumerate(model.graph.node):
        for number, inner in enumerate(walk_nodes([node])):
            inner.name = f"<{position}>.{number}" if number else f"<{position}>"
    return model


def _named(texts: Iterable[str], piece: Piece) -> set[Step]:
    positions = (int(position) for text in texts for position in _MARK.findall(text))
    return {piece.steps[position] for position in positions if position < len(piece.steps)}
