"""Writes one Triton function: its parameters, its grid, its loops, and the addresses of tensors.

Values are names in the generated text. Every tile has two dimensions, and a scalar broadcasts against it.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple

from tensorglass.backends.gpu.target import GpuTarget
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.layout import coalesce
from tensorglass.runtime.gpu.code import TABLE, VECTOR_BYTES
from tensorglass.schedule.steps import Address, Argument
from tensorglass.schedule.tensors import Axes, Tensor, extent

_MOST_IN_32_BITS = 2**31 - 2**16
"""It leaves room for the lanes of a last tile that lie past the end."""
_LEAST_SYMBOLIC_SIZE = 64
_MODULE = """\
import triton
import triton.language as tl
from triton.language.extra import libdevice

from tensorglass.backends.gpu import library as lib


@triton.jit
def {name}({parameters}):
{body}


KERNEL, WARPS, STAGES = {name}, {warps}, {stages}
SIGNATURE = {signature}
ALIGNED = {aligned}
ARGUMENTS = {count}
"""
_TYPE_NAMES = {"bf": "tl.bfloat", "fp": "tl.float", "i": "tl.int", "u": "tl.uint"}


class Span(NamedTuple):
    """Some axes taken as one, and how programs or a loop step through them."""

    name: str
    axes: Axes
    extent: Dim
    block: int = 1
    dimension: Literal[0, 1] | None = None
    """The dimension of the tile along which a block lies. With None the position is a scalar."""
    may_overrun: bool = False
    """Whether a whole block may lie past the end."""

    @staticmethod
    def of(name: str, tensor: Tensor, axes: Axes, block: int = 1, dimension: Literal[0, 1] | None = None) -> Span:
        return Span(name, axes, extent(tensor, axes), block, dimension)

    @property
    def steps(self) -> Dim:
        return dims.ceildiv(self.extent, self.block)


class Index(NamedTuple):
    """A flat position along some axes of a tensor."""

    name: str
    axes: Axes = ()
    inside: tuple[str, ...] = ()
    """The masks that must all hold for the position to exist."""
    first: str = ""
    """The scalar position at which its block starts."""

    def on(self, *axes: int) -> Index:
        return self._replace(axes=axes)


class _Dependence(NamedTuple):
    """What a value varies with, which decides how far it can be hoisted."""

    depth: float
    """That of the innermost loop that changes the value. It is infinite for a variable, which any loop may change."""
    lanes: frozenset[str] = frozenset()
    """The ranges that it varies with, which give it its shape."""


def raw_type(dtype: DType) -> DType:
    """The type to load and store as."""
    return DType.U8 if dtype is DType.BOOL or (dtype.itemsize == 1 and dtype.wide is not dtype) else dtype


def block_for(size: Dim, most: int, least: int = 1) -> int:
    """The power of two that covers `size`, within limits. A symbolic size's estimate may be far too low."""
    typical = max(size, 1) if isinstance(size, int) else max(dims.estimate(size), _LEAST_SYMBOLIC_SIZE)
    return max(min(1 << (typical - 1).bit_length(), most), least)


def _read_argument(position: int, name: str, kind: str, is_aligned: bool) -> str:
    """The statement by which a kernel takes an argument from its table in the GPU's memory."""
    element = re.sub(r"[a-z]+", lambda prefix: _TYPE_NAMES[prefix[0]], kind.lstrip("*"))
    value = f"tl.load({TABLE} + {position}).to({f'tl.pointer_type({element})' if '*' in kind else element})"
    return f"{name} = {f'tl.multiple_of({value}, {VECTOR_BYTES})' if is_aligned else value}"


class Kernel:
    parallel, bands, speculates = 1, None, False

    def __init__(
        self, name: str, target: GpuTarget, tensors: Sequence[Tensor], warps: int = 4, stages: int = 1
    ) -> None:
        """`tensors` are all that it will touch."""
        self.name, self.target, self.warps, self._stages = name, target, warps, stages
        self.arguments: list[Argument] = []
        self.tile_count: Dim = 1
        self.bytes: Dim = sum(tensor.distinct_bytes for tensor in tensors)
        self._small: list[Dim] = []
        self.tile_shape = 1, 1
        """The blocks of the grid."""
        self._parameters: dict[tuple[Argument, str, type], str] = {}
        self._scopes: list[list[str]] = [[]]
        self._dependences: dict[str, _Dependence] = {}
        self._computed: dict[str, str] = {}
        self._uses: Counter[str] = Counter()

        counts = [tensor.buffer.nbytes // tensor.dtype.itemsize for tensor in tensors]
        fits = {dims.at_most(count, _MOST_IN_32_BITS) for count in (*counts, *(tensor.size for tensor in tensors))}
        self.index_type = DType.I32 if fits == {1} or (target.speculative and 0 not in fits) else DType.I64
        self._assume_small(*counts)

    @property
    def assumptions(self) -> list[Dim]:
        return [dims.at_most(count, _MOST_IN_32_BITS) for count in self._small]

    def source(self) -> str:
        signature = {name: kind for (_, kind, _), name in self._parameters.items()}
        aligned = [
            name
            for (argument, _, _), name in self._parameters.items()
            if isinstance(argument, Address) and argument.offset % VECTOR_BYTES == 0
        ]
        body = self._scopes[0]
        if self.target.decodes:
            reads = (_read_argument(at, name, signature[name], name in aligned) for at, name in enumerate(signature))
            body, signature, aligned = [*reads, *body], {TABLE: "*i64"}, []
        return _MODULE.format(
            name=re.sub(r"\W", "_", self.name) + "_kernel",
            parameters=", ".join(signature),
            body="\n".join(f"    {line}" for line in body or ["pass"]),
            warps=self.warps,
            stages=self._stages,
            signature=signature,
            aligned=aligned,
            count=len(self.arguments),
        )

    def let(self, expression: str, hint: str = "t") -> str:
        """Names a value. It is computed once, and outside every loop that it does not depend on."""
        if expression in self._dependences:
            return expression
        if expression in self._computed:
            return self._computed[expression]
        dependence = self._dependence_of(expression)
        depth = int(min(dependence.depth, len(self._scopes) - 1))
        name = self._define(hint, dependence._replace(depth=depth))
        self._scopes[depth].append(f"{name} = {expression}")
        if depth == dependence.depth:
            self._computed[expression] = name
        return name

    def variable(self, initial: str, hint: str) -> str:
        """Triton requires that it keeps the shape and the type of its initial value."""
        name = self._define(hint, _Dependence(math.inf))
        self.do(f"{name} = {initial}")
        return name

    def do(self, statement: str) -> None:
        self._scopes[-1].append(statement)

    def argument(self, value: Argument, dtype: DType, hint: str, is_pointer: bool = False) -> str:
        kind = {"float": "bf" if dtype is DType.BF16 else "fp", "signed": "i", "unsigned": "u"}[dtype.kind]
        key = value, f"{'*' * is_pointer}{kind}{dtype.bits}", type(value)  # a register equals its number
        if key not in self._parameters:
            self._parameters[key] = self._define(hint, _Dependence(0))
            self.arguments.append(value)
        return self._parameters[key]

    def size(self, dim: Dim) -> str:
        """A constant factor stays in the text, so that Triton knows what is aligned."""
        if isinstance(dim, int) and abs(dim) <= _MOST_IN_32_BITS:
            return str(dim)
        factor = math.gcd(1 << 10, *(coefficient for _, coefficient in dims.terms(dim)))
        return self.linear((self.argument(dim // factor, self.index_type, "n"), factor), hint="n")

    def linear(self, *terms: tuple[str, Dim], hint: str = "t") -> str:
        """A sum of values times sizes."""
        known = dims.total(int(name) * factor for name, factor in terms if name.isdigit())
        products = [
            name if factor == 1 else f"{name} * {self.size(factor)}"
            for name, factor in terms
            if not name.isdigit() and factor != 0
        ]
        products += [self.size(known)] if known != 0 else []
        total = " + ".join(products).replace("+ -", "- ") or "0"
        return total if total.lstrip("-").isdigit() else self.let(total, hint)

    def unflatten(self, flat: str, sizes: Sequence[Dim]) -> list[str]:
        parts = ["0"] * len(sizes)
        moving = [axis for axis, size in enumerate(sizes) if size not in (0, 1) and flat != "0"]
        for axis in reversed(moving[1:]):
            size = self.size(sizes[axis])
            if flat.isdigit() and size.isdigit():
                flat, parts[axis] = map(str, divmod(int(flat), int(size)))
            else:
                parts[axis], flat = self.let(f"{flat} % {size}", "i"), self.let(f"{flat} // {size}", "i")
        for axis in moving[:1]:
            parts[axis] = flat
        return parts

    def grid(self, *spans: Span) -> list[Index]:
        """One program for each combination of blocks. Neighbouring programs differ along the last span."""
        counts = [span.steps for span in spans]
        self.tile_count = dims.product(counts)
        blocks = {span.dimension: span.block for span in spans}
        self.tile_shape = blocks.get(0, 1), blocks.get(1, 1)
        program = "0" if self.tile_count == 1 else self.let(self._as_index("tl.program_id(0)"), "program")
        steps = zip(spans, self.unflatten(program, counts), strict=True)
        return [self.index(span, self.linear((step, span.block), hint="first")) for span, step in steps]

    @contextmanager
    def loop(self, span: Span, unroll: int = 1) -> Iterator[Index]:
        """Where one block covers the span there is no loop, so what one pass loads stays in registers for the next."""
        if span.steps == 1:
            yield self.index(span, "0")
            return
        bounds = f"0, {self.size(span.extent)}, {span.block}" + (f", loop_unroll_factor={unroll}" * (unroll > 1))
        self._scopes.append([])
        first = self._define("start", _Dependence(len(self._scopes) - 1))
        yield self.index(span, self.let(self._as_index(first), "start"))
        body = self._scopes.pop()
        self._scopes[-1] += [f"for {first} in tl.range({bounds}):", *(f"    {line}" for line in body)]

    @contextmanager
    def loop_over_part(self, span: Span, part: Index, parts: Dim) -> Iterator[Index]:
        """Over one of `parts` equal runs of blocks. The last runs may lie past the end."""
        if parts == 1:
            with self.loop(span) as index:
                yield index
            return
        own = span._replace(extent=dims.ceildiv(span.steps, parts) * span.block)
        with self.loop(own) as index:
            first = self.linear((part.name, own.extent), (index.first, 1), hint="first")
            yield self.index(span._replace(may_overrun=span.steps % parts != 0), first)

    def index(self, span: Span, first: str) -> Index:
        """The block that starts at `first`."""
        self._assume_small(span.extent)
        name = self.linear((first, 1), (self.lanes(span), 1), hint=span.name)
        # Over nothing, a mask keeps a load inside a loop that never runs.
        if span.extent % span.block == 0 and span.extent != 0 and not span.may_overrun:
            return Index(name, span.axes, (), first)
        return Index(name, span.axes, (self.let(f"{name} < {self.size(span.extent)}", f"{span.name}_exists"),), first)

    def coarser(self, index: Index, factor: int) -> Index:
        """The position along an axis that has one element for every `factor` of these."""
        return index if factor == 1 or index.name == "0" else index._replace(name=self.let(f"{index.name} // {factor}"))

    def lanes(self, span: Span) -> str:
        """0, 1, 2, ... along the span's dimension of the tile."""
        if span.dimension is None:
            return "0"
        lanes = self._as_index(f"tl.arange(0, {span.block})") + ("[None, :]" if span.dimension else "[:, None]")
        name = self.let(lanes, "lanes")
        self._dependences[name] = _Dependence(0, frozenset([name]))
        return name

    def all_of(self, masks: Iterable[str]) -> str | None:
        ordered = sorted(dict.fromkeys(masks), key=lambda mask: self._dependences[mask].depth)
        return self.let(" & ".join(ordered), "inside") if ordered else None

    def load(self, tensor: Tensor, at: Sequence[Index], hint: str = "x", zero_outside: bool = False) -> str:
        """The stored bits. Unless `zero_outside`, a position that does not exist holds anything, and the result has
        size 1 where the tensor is broadcast."""
        pointer, mask = self.address(tensor, at, hint, whole=zero_outside or tensor.size == 0)
        arguments = [pointer, mask, "0" * zero_outside] if mask else [pointer]
        return self.let(f"tl.load({', '.join(filter(None, arguments))})", hint)

    def store(self, tensor: Tensor, at: Sequence[Index], value: str) -> None:
        pointer, mask = self.address(tensor, at, "out")
        self.do(f"tl.store({', '.join(filter(None, [pointer, value, mask]))})")

    def address(self, tensor: Tensor, at: Sequence[Index], hint: str, whole: bool = True) -> tuple[str, str | None]:
        """Pointers, and their mask. Unless `whole`, an index along which the tensor does not move is left out."""
        offsets = [(index, self._offset(tensor, index)) for index in at]
        used = [index for index, offset in offsets if whole or offset != "0"]
        mask = self.all_of(mask for index in used for mask in index.inside)
        terms = [offset for _, offset in offsets if offset != "0"]
        needed = self._dependence_of(" ".join([mask or "", *(index.name for index in used)])).lanes
        terms += [f"{lanes} * 0" for lanes in sorted(needed - self._dependence_of(" ".join(terms)).lanes)]
        pointer = self.argument(Address.of(tensor), raw_type(tensor.dtype), f"{hint}_base", is_pointer=True)
        for depth in sorted({self._dependence_of(term).depth for term in terms}):
            offset = " + ".join(term for term in terms if self._dependence_of(term).depth == depth)
            pointer = self.let(f"{pointer} + {f'({offset})' if ' + ' in offset else offset}", f"{hint}_at")
        return pointer, mask

    def _offset(self, tensor: Tensor, index: Index) -> str:
        shape, strides = ([whole[axis] for axis in index.axes] for whole in (tensor.shape, tensor.strides))
        sizes, (steps,) = coalesce(shape, [strides])
        if all(step == 0 for step in steps):
            return "0"
        return self.linear(*zip(self.unflatten(index.name, sizes), steps, strict=True), hint="offset")

    def _as_index(self, value: str) -> str:
        return value if self.index_type is DType.I32 else f"tl.cast({value}, tl.int64)"

    def _assume_small(self, *counts: Dim) -> None:
        for count in counts if self.index_type is DType.I32 else ():
            if not any(dims.provably_at_most(count, other) for other in self._small):
                self._small = [*(other for other in self._small if not dims.provably_at_most(other, count)), count]

    def _dependence_of(self, expression: str) -> _Dependence:
        dependences = [
            self._dependences[word] for word in re.findall(r"(?<![.\w])\w+", expression) if word in self._dependences
        ]
        depth = max((dependence.depth for dependence in dependences), default=0)
        return _Dependence(depth, frozenset().union(*(dependence.lanes for dependence in dependences)))

    def _define(self, hint: str, dependence: _Dependence) -> str:
        name = f"{hint}{self._uses[hint] or ''}"
        self._uses[hint] += 1
        self._dependences[name] = dependence
        return name
