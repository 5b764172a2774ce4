"""Gives each temporary buffer a place, from its lifetime.

Buffers whose sizes follow from the inputs' shapes share one arena: largest first, each into the best gap. The plan is
made for typical sizes, but an offset is only ever "past the ends of these others", which holds for any sizes. A buffer
whose size depends on data gets a block that grows, and hands it on when it dies.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from tensorglass.ir import dims
from tensorglass.ir.dims import Atom, Dim
from tensorglass.runtime.abi import ALIGNMENT
from tensorglass.schedule.steps import Repeat, Schedule, Step, bodies, buffers_of
from tensorglass.schedule.tensors import Buffer, MemoryBlock

_GROWTH_STEP = 33 * ALIGNMENT
"""A buffer that grows with a cache does so in such steps, so that most tokens move no other buffer."""


class MemoryPlan(NamedTuple):
    offsets: dict[Buffer, Dim]
    blocks: dict[Buffer, MemoryBlock]
    arena_bytes: Dim
    definitions: list[tuple[Dim, Dim]]
    """Symbols that stand for offsets, in order. Written out in full, the expressions would grow exponentially."""
    peak_bytes: Dim
    """The buffers in the arena at its fullest moment, for typical sizes."""
    batch_offsets: Mapping[Buffer, Dim] = {}
    batch_bytes: Dim = 0
    """The calls of a batch share a second arena, for the buffers that hold the rows of all."""


class Lifetime(NamedTuple):
    first: int
    last: int


def plan_memory(plan: Schedule) -> MemoryPlan:
    lifetimes = {b: span for b, span in find_lifetimes(plan.steps).items() if b.role == "temporary"}
    known = dims.symbols(*plan.given_sizes())
    blocks = {buffer: buffer.block for buffer in lifetimes if buffer.block}
    in_arena = {b: span for b, span in lifetimes.items() if not b.block and dims.symbols(b.nbytes) <= known}
    blocks |= _share_blocks({b: span for b, span in lifetimes.items() if b not in blocks and b not in in_arena})
    of_batch = {b: in_arena.pop(b) for b in list(in_arena) if plan.batching and plan.batching.spans_all(b.nbytes)}
    definitions: list[tuple[Dim, Dim]] = []
    lengths = dims.symbols(*(cache.length for cache in plan.caches))
    offsets, arena_bytes, peak_bytes = _lay_out(in_arena, definitions, lengths)
    batch_offsets, batch_bytes, _ = _lay_out(of_batch, definitions)
    return MemoryPlan(offsets, blocks, arena_bytes, definitions, peak_bytes, batch_offsets, batch_bytes)


def _lay_out(
    in_arena: dict[Buffer, Lifetime], definitions: list[tuple[Dim, Dim]], lengths: Set[Atom] = frozenset()
) -> tuple[dict[Buffer, Dim], Dim, Dim]:
    """The offsets, the arena's size, and the bytes in use at its fullest. It adds to `definitions`."""
    steps = {b: _GROWTH_STEP if lengths and lengths & dims.symbols(b.nbytes) else ALIGNMENT for b in in_arena}
    sizes = {b: dims.ceildiv(dims.maximum(b.nbytes, 0), step) * step for b, step in steps.items()}
    typical = {buffer: max(dims.estimate(size), ALIGNMENT) for buffer, size in sizes.items()}
    neighbours, fullest = _overlaps(in_arena, typical)
    starts: dict[Buffer, int] = {}
    for buffer in sorted(in_arena, key=lambda b: -typical[b]):
        taken = sorted(
            (starts[other], starts[other] + typical[other]) for other in neighbours[buffer] if other in starts
        )
        starts[buffer] = _best_gap(taken, typical[buffer])

    offsets: dict[Buffer, Dim] = {}

    def furthest(ends: Sequence[Dim]) -> Dim:
        end: Dim = 0
        for other in dict.fromkeys(ends):
            end = dims.maximum(end, other)
            if any(atom.name == "max" and atom.args for monomial, _ in dims.terms(end) for atom in monomial):
                definitions.append((dims.symbol(f"?offset{len(definitions)}", 0, dims.INT64_MAX), end))
                end = definitions[-1][0]
        return end

    for buffer in sorted(in_arena, key=starts.__getitem__):
        offsets[buffer] = furthest([offsets[other] + sizes[other] for other in neighbours[buffer] if other in offsets])
    arena_bytes = furthest([offsets[buffer] + sizes[buffer] for buffer in in_arena])
    return offsets, arena_bytes, (sum(buffer.nbytes for buffer in fullest))


def find_lifetimes(steps: Sequence[Step]) -> dict[Buffer, Lifetime]:
    """In order of birth. A buffer that is used both inside and outside a loop lasts through all of the loop."""
    spans: dict[Buffer, Lifetime] = {}
    born_in_loop_at: dict[Buffer, int] = {}
    clock = 0

    def visit(body: Sequence[Step]) -> set[Buffer]:
        nonlocal clock
        used: set[Buffer] = set()
        for step in body:
            start = clock = clock + 1
            for buffer in buffers_of(step):
                first = born_in_loop_at.get(buffer, spans[buffer].first) if buffer in spans else start
                spans[buffer] = Lifetime(first, clock)
                used.add(buffer)
            for buffer in set().union(*map(visit, bodies(step))):
                used.add(buffer)
                if isinstance(step, Repeat) and spans[buffer].first > start:
                    born_in_loop_at[buffer] = start
                elif isinstance(step, Repeat):
                    spans[buffer] = spans[buffer]._replace(last=clock)
        return used

    visit(steps)
    return dict(sorted(spans.items(), key=lambda item: item[1].first))


def _overlaps(
    lifetimes: dict[Buffer, Lifetime], sizes: dict[Buffer, int]
) -> tuple[dict[Buffer, list[Buffer]], list[Buffer]]:
    """For each buffer, those alive at some same moment; and the ones alive at the fullest moment."""
    neighbours: dict[Buffer, list[Buffer]] = {}
    alive: list[Buffer] = []
    most, fullest = 0, alive
    for buffer, span in lifetimes.items():
        neighbours[buffer] = [other for other in alive if lifetimes[other].last >= span.first]
        alive = [*neighbours[buffer], buffer]
        for other in alive[:-1]:
            neighbours[other].append(buffer)
        if (total := sum(map(sizes.__getitem__, alive))) > most:
            most, fullest = total, alive
    return neighbours, fullest


def _best_gap(taken: Sequence[tuple[int, int]], size: int) -> int:
    gaps, end = [], 0
    for start, stop in taken:
        if start - end >= size:
            gaps.append((start - end, end))
        end = max(end, stop)
    return min(gaps)[1] if gaps else end


def _share_blocks(lifetimes: dict[Buffer, Lifetime]) -> dict[Buffer, MemoryBlock]:
    busy_until: dict[MemoryBlock, int] = {}
    blocks = {}
    for buffer, span in lifetimes.items():
        blocks[buffer] = next((block for block, last in busy_until.items() if last < span.first), None) or MemoryBlock()
        busy_until[blocks[buffer]] = span.last
    return blocks
