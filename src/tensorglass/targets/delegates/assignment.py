"""Finds what a provider really takes, by offering it partitions until it takes each of them whole."""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterable, Sequence

import onnx

from tensorglass.formats.onnx.blocks import walk_nodes
from tensorglass.formats.onnx.editing.graph import OnnxNode, OnnxValue
from tensorglass.targets.delegates.providers import Delegate, ProviderSession
from tensorglass.targets.delegates.segments import Segment, Segmenter

_MARK = re.compile(r"<(\d+)>(?:\.\d+)?")


def assign(segmenter: Segmenter, delegate: Delegate) -> dict[Segment, ProviderSession | None]:
    """The segments in order, each with its session if it is delegated.

    A provider judges a node in its context, so one answer about the whole graph may not hold after the cut.
    Every round but the last refuses at least one more node.
    """
    accepted = set(filter(segmenter.can_delegate, segmenter.members))
    sessions: dict[Segment, ProviderSession | None] = {}
    while True:
        segments = segmenter.split(accepted)
        offered = [segment for segment in segments if segment.is_delegated]
        sessions = {segment: sessions.get(segment) or delegate.open(_marked(segmenter, segment)) for segment in offered}
        if all(sessions.values()):
            return {segment: sessions.get(segment) for segment in segments}
        for segment in offered:
            if not sessions[segment]:
                accepted.difference_update(_refused(segmenter, delegate, segment))


def with_layer_names(message: str, names: Sequence[str]) -> str:
    """`names` are those of a segment's nodes."""
    return _MARK.sub(lambda mark: names[int(mark[1])] if int(mark[1]) < len(names) else mark[0], message)


def _refused(segmenter: Segmenter, delegate: Delegate, segment: Segment) -> Sequence[OnnxNode]:
    survey = delegate.survey(_marked(segmenter, segment))
    left = _named(survey.left, segment)
    if members := [node for node in segment.members if node in left]:
        return members
    if readers := _readers(left, segment):
        return readers

    def fails(members: Sequence[OnnxNode]) -> bool:
        return delegate.open(_marked(segmenter, segmenter.segment(members, True))) is None

    # What is left has no name, as when ONNX Runtime has replaced a function by its body.
    taken = _named(survey.taken, segment)
    if survey.taken and (unseen := [node for node in segment.members if node not in taken and fails([node])]):
        return unseen
    if not survey.taken and not survey.left:
        return segment.members
    last = bisect.bisect_left(range(1, len(segment.members)), True, key=lambda count: fails(segment.members[:count]))
    return [segment.members[last]]


def _readers(shared: set[OnnxNode], segment: Segment) -> list[OnnxNode]:
    """The members that can't do without these shared nodes."""
    members, lost, readers = set(segment.members), set[OnnxValue](), []
    for node in segment.nodes:
        if node in shared or not lost.isdisjoint(node.reads):
            if node in members:
                readers.append(node)
            else:
                lost.update(node.outputs)
    return readers


def _marked(segmenter: Segmenter, segment: Segment) -> onnx.ModelProto:
    """Each node's name holds the position of its node, in a form that survives within a longer name."""
    model = segmenter.write(segment)
    for position, node in enumerate(model.graph.node):
        for number, inner in enumerate(walk_nodes([node])):
            inner.name = f"<{position}>.{number}" if number else f"<{position}>"
    return model


def _named(texts: Iterable[str], segment: Segment) -> set[OnnxNode]:
    positions = (int(position) for text in texts for position in _MARK.findall(text))
    return {segment.nodes[position] for position in positions if position < len(segment.nodes)}
