"""Einstein summation as transposes, reshapes and matmuls."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tensorglass.errors import ModelError
from tensorglass.formats.composite.operands import merge_axes
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Factor(NamedTuple):
    value: Value
    labels: list[str]
    """A letter for each axis, or a number for one under the ellipsis."""

    def sizes(self, labels: Sequence[str]) -> tuple[Dim, ...]:
        return tuple(self.value.shape[self.labels.index(label)] for label in labels)

    def ordered(self, labels: Sequence[str]) -> Value:
        return tb.transpose(self.value, [self.labels.index(label) for label in labels])


def einsum(equation: str, operands: Sequence[Value]) -> Value:
    """As in NumPy. Operands are contracted from left to right."""
    terms, output = _parse(equation, [x.rank for x in operands])
    first, *rest = (_diagonal(_Factor(x, term)) for x, term in zip(operands, terms, strict=True))
    for position, factor in enumerate(rest):
        needed = set(output).union(*(later.labels for later in rest[position + 1 :]))
        first = _contract(_sum(first, needed | set(factor.labels)), _sum(factor, needed | set(first.labels)), needed)
    return _sum(first, set(output)).ordered(output)


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    expect(len(texts) == len(ranks), f"the equation {equation!r} does not have {len(ranks)} operands")
    terms = []
    for text, rank in zip(texts, ranks, strict=True):
        terms.append(_labels(text, rank - len(text.replace("...", ""))))
        expect(len(terms[-1]) == rank, f"the term {text!r} does not fit an operand of rank {rank}")
    counts = Counter(label for term in terms for label in term)
    if not arrow:
        right = "..." + "".join(sorted(label for label, count in counts.items() if count == 1 and label.isalpha()))
    output = _labels(right, sum(label.isdigit() for label in counts))
    expect(len(set(output) & set(counts)) == len(output), f"the output of {equation!r} repeats or invents an index")
    return terms, output


def _labels(term: str, ellipsis_rank: int) -> list[str]:
    """The axes under an ellipsis are numbered from the right, which is how they broadcast."""
    match = _TERM.fullmatch(term)
    if match is None:
        raise ModelError(f"{term!r} is not a term of an equation")
    before, ellipsis, after = match.groups()
    return [*before, *map(str, range(ellipsis_rank if ellipsis else 0, 0, -1)), *after]


def _diagonal(factor: _Factor) -> _Factor:
    """The same factor with no repeated label."""
    x, labels = factor
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        pair = [axis for axis, label in enumerate(labels) if label == repeated][:2]
        others = [axis for axis in range(x.rank) if axis not in pair]
        size = tb.same_size(x.shape[pair[0]], x.shape[pair[1]], "{} has no diagonal along {}", x.shape, tuple(pair))
        x = tb.gather(merge_axes(tb.transpose(x, others + pair), -2), tb.iota(size) * (size + 1), -1)
        labels = [*(labels[axis] for axis in others), repeated]
    return _Factor(x, labels)


def _sum(factor: _Factor, kept: set[str]) -> _Factor:
    axes = [axis for axis, label in enumerate(factor.labels) if label not in kept]
    return _Factor(tb.reduce("sum", factor.value, axes, keep=False), [x for x in factor.labels if x in kept])


def _contract(a: _Factor, b: _Factor, needed: set[str]) -> _Factor:
    shared = [label for label in a.labels if label in b.labels]
    batch, inner = [x for x in shared if x in needed], [x for x in shared if x not in needed]
    rows, columns = [x for x in a.labels if x not in shared], [x for x in b.labels if x not in shared]
    depth = tb.broadcast_shape(a.sizes(inner), b.sizes(inner))

    def matrices(factor: _Factor, first: list[str], second: list[str]) -> Value:
        parts = [depth if labels is inner else factor.sizes(labels) for labels in (first, second)]
        stretched = tb.broadcast_to(factor.ordered(batch + first + second), factor.sizes(batch) + parts[0] + parts[1])
        return tb.reshape(stretched, (*factor.sizes(batch), *map(dims.product, parts)))

    left, right = matrices(a, rows, inner), matrices(b, inner, columns)
    if inner and batch and not rows + columns and left.dtype is left.dtype.wide:
        # A matmul of one row and one column would use one lane of its vectors.
        result = tb.reduce("sum", left * tb.swap_last_axes(right), [-1])
    else:
        result = tb.matmul(left, right) if inner else left * right
    return _Factor(tb.reshape(result, result.shape[:-2] + a.sizes(rows) + b.sizes(columns)), batch + rows + columns)
