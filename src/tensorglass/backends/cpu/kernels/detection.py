"""Non-maximum suppression in float32. A *contest* is the choice among the boxes of one image for one class."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensorglass.backends.cpu.isa import CpuTarget
from tensorglass.backends.cpu.kernel import Kernel, Lanes, Operand
from tensorglass.backends.cpu.llvm.values import Index, Pointer, Val
from tensorglass.backends.cpu.scalars import apply
from tensorglass.ir.dtypes import DType
from tensorglass.schedule.tensors import Tensor

I32, U32, I64 = DType.I32, DType.U32, DType.I64
MOST_BOXES = 2**32
"""A box's number shares one word with its score."""
MOST_TILES = 64
"""Each tile has working memory as large as the boxes, so it takes several contests in turn."""


class Box(NamedTuple):
    top: Val
    left: Val
    bottom: Val
    right: Val
    area: Val


class Winners(NamedTuple):
    boxes: Tensor
    """[contests, room]: the numbers of the chosen boxes, best first."""
    counts: Tensor


def suppress(
    target: CpuTarget, operands: Sequence[Tensor], centred: bool, heaps: Tensor, kept: Tensor, winners: Winners
) -> Kernel:
    """Candidates leave a heap best first, so only as many are sorted as it takes to reach the limit.

    `heaps` is [tiles, boxes] and `kept` is [tiles, the fields of a `Box`, room].
    """
    k = Kernel("suppress boxes", target)
    boxes, scores = Operand(k, operands[0], [[0], [1], [2]]), Operand(k, operands[1], [[0], [1], [2]])
    limit, overlap, *least_score = (Operand(k, scalar, []).load([]) for scalar in operands[2:])
    images, classes, count = operands[1].shape
    room, width = k.size(kept.shape[2]), target.lanes(DType.F32)
    k.work = operands[1].size * 8
    with k.tiles(heaps.shape[0]) as (tile,), k.loop(tile, k.size(images * classes), MOST_TILES) as contest:
        image, category = k.unflatten(contest, [images, classes])
        heap, size, chosen = k.pointer(heaps) + tile * k.size(count), k.variable(0), k.variable(0)
        first_field = k.pointer(kept) + tile * len(Box._fields) * room
        fields = [first_field + field * room for field in range(len(Box._fields))]

        def enter(start: Index, lanes: Lanes) -> None:
            def passes(score: Val) -> Val:
                return score > least_score[0] if least_score else k.constant(True, DType.BOOL)

            with k.when(_any(passes(scores.load([image, category, start], lanes)))):
                with k.loop(start, start + (lanes.width if lanes.present is None else lanes.present)) as number:
                    score = scores.load([image, category, number])
                    (heap + size.value).store(_key(score, k.index(number)))
                    size.value += passes(score).to(I64)

        k.vectors(0, k.size(count), count, Lanes(2, width), enter)
        parents = size.value // 2
        with k.loop(0, parents) as done:
            _sift_down(k, heap, parents - 1 - done, (heap + (parents - 1 - done)).load(), size.value)

        with k.forever() as leave_if:
            leave_if(size.value.equals(0) | (chosen.value.to(limit.dtype) >= limit))
            number = (~heap.load()).to(U32)
            size.value -= 1
            _sift_down(k, heap, 0, (heap + size.value).load(), size.value)
            box = _box([boxes.load([image, number.to(I64), corner]) for corner in range(4)], centred)
            with k.when(~_overlaps_any(k, box, fields, chosen.value, overlap, width)):
                for field, value in zip(fields, box, strict=True):
                    (field + chosen.value).store(value)
                (k.pointer(winners.boxes) + contest * room + chosen.value).store(number)
                chosen.value += 1
        (k.pointer(winners.counts) + contest).store(chosen.value)
    return k


def _key(score: Val, number: Val) -> Val:
    """Greater for a better box. A tie, as of the two zeros, goes to the lower number, and NaN comes last."""
    f, bits = score.function, abs(score).bits_as(I32)
    rank = f.select(score.is_nan(), f.constant(-(2**31), I32), f.select(score < 0, -bits, bits))
    return rank.to(I64) << 32 | (~number).to(U32).to(I64)


def _sift_down(k: Kernel, heap: Pointer, start: Index, key: Val, size: Val) -> None:
    place = k.variable(start)
    with k.forever() as leave_if:
        left = place.value * 2 + 1
        leave_if(left >= size)
        right = k.minimum(left + 1, size - 1)
        a, b = (heap + left).load(), (heap + right).load()
        leave_if(key >= (better := k.maximum(a, b)))
        (heap + place.value).store(better)
        place.value = left + (b > a).to(I64)
    (heap + place.value).store(key)


def _box(numbers: Sequence[Val], centred: bool) -> Box:
    """A NaN among the numbers reaches the area, so such a box overlaps nothing."""
    pairs = zip(numbers[:2], numbers[2:], strict=True)
    ends = [(a - b * 0.5, a + b * 0.5) if centred else (apply("min", a, b), apply("max", a, b)) for a, b in pairs]
    (top, bottom), (left, right) = ends
    return Box(top, left, bottom, right, (bottom - top) * (right - left))


def _overlaps_any(k: Kernel, box: Box, fields: Sequence[Pointer], count: Val, most: Val, width: int) -> Val:
    def overlaps(start: Val, present: Val | None = None) -> Val:
        other = Box(*((field + start).load(width, present) for field in fields))
        height = k.maximum(k.minimum(other.bottom, box.bottom) - k.maximum(other.top, box.top), 0.0)
        shared = height * k.maximum(k.minimum(other.right, box.right) - k.maximum(other.left, box.left), 0.0)
        hits = shared / (box.area + other.area - shared) > most
        return _any(hits if present is None else hits & k.lane_mask(width, present))

    start, found = k.variable(0), k.variable(k.constant(False, DType.BOOL))
    with k.forever() as leave_if:
        leave_if(start.value + width > count)
        leave_if(found.set(overlaps(start.value)))
        start.value += width
    with k.when(~found.value):
        found.value = overlaps(start.value, count - start.value)
    return found.value


def _any(truths: Val) -> Val:
    if truths.lanes == 1:
        return truths
    return truths.function.call(f"llvm.vector.reduce.or.v{truths.lanes}i1", [truths], DType.BOOL)


def total(target: CpuTarget, counts: Tensor, out: Tensor) -> Kernel:
    k = Kernel("count boxes", target)
    found = k.variable(0)
    with k.loop(0, k.size(counts.size)) as contest:
        found.value += (k.pointer(counts) + contest).load()
    k.pointer(out).store(found.value)
    return k


def list_winners(target: CpuTarget, winners: Winners, scores: Tensor, out: Tensor) -> Kernel:
    """Rows of (image, class, box)."""
    k = Kernel("list boxes", target)
    boxes, result, row = Operand(k, winners.boxes, [[0], [1]]), Operand(k, out, [[0], [1]]), k.variable(0)
    with k.loop(0, k.size(winners.counts.size)) as contest:
        owner = k.unflatten(contest, scores.shape[:2])
        with k.loop(0, (k.pointer(winners.counts) + contest).load()) as place:
            for column, number in enumerate([*map(k.index, owner), boxes.load([contest, place]).to(I64)]):
                result.store([row.value, column], number)
            row.value += 1
    return k
