"""The kernel builder: a function over a range of tiles, whose operands are strided tensors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tensorglass.backends.cpu import storage
from tensorglass.backends.cpu.isa import CpuTarget
from tensorglass.backends.cpu.llvm.function import Function
from tensorglass.backends.cpu.llvm.values import Index, Pointer, Val
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.layout import coalesce
from tensorglass.runtime import abi
from tensorglass.runtime.abi import Fault, Register
from tensorglass.schedule.bands import Bands, Reach
from tensorglass.schedule.steps import Address, Argument
from tensorglass.schedule.tensors import Axes, Tensor

_SHARED_CYCLES = 12_000
"""Below this much work, handing data to another core costs more than it saves."""


class Lanes(NamedTuple):
    """A vector along one of a kernel's indices."""

    axis: int
    width: int
    present: Index | None = None
    """How many of the lanes exist, if not all."""


SCALAR = Lanes(0, 1)


class Kernel(Function):
    """`void kernel(int64 *arguments, int64 first_tile, int64 end_tile, void *scratch)`.

    Static sizes are baked in, and all else is an argument, so equal kernels have equal source.
    """

    def __init__(self, name: str, target: CpuTarget) -> None:
        super().__init__("ptr noalias %arguments, i64 %first, i64 %end, ptr noalias %scratch")
        self.name, self.target = name, target
        self.arguments: list[Argument] = []
        self.tile_count: Dim = 1
        self.work: Dim = 0
        """About how many cycles one thread would take, which decides whether the others are worth calling on."""
        self.bytes: Dim = 0
        self.assumptions: Sequence[Dim] = ()
        self.tile_range = Val(self, "%first", DType.I64), Val(self, "%end", DType.I64)
        self.bands: Bands | None = None
        self.speculates = False
        self._tensors: set[Tensor] = set()
        self._loaded: dict[object, Val] = {}
        self._reciprocals: dict[Dim, Val] = {}
        self._scratch_bytes = 0

    @property
    def parallel(self) -> Dim:
        return dims.at_most(_SHARED_CYCLES, self.work) if self.target.threads > 1 else 0

    def argument(self, argument: Argument) -> Val:
        key = (type(argument), argument)
        if key not in self._loaded:
            with self.at_entry():
                self._loaded[key] = (Pointer(self, "%arguments", DType.I64) + len(self.arguments)).load()
            self.arguments.append(argument)
        return self._loaded[key]

    def size(self, dim: Dim | Val) -> Index:
        return dim if isinstance(dim, int | Val) else self.argument(dim)

    def pointer(self, tensor: Tensor) -> Pointer:
        """Points to the tensor's first element, typed as it is stored."""
        self.bytes += tensor.distinct_bytes
        self._tensors.add(tensor)
        address = self.argument(Address.of(tensor))
        with self.at_entry():
            return address.as_pointer(storage.raw_type(tensor.dtype))

    def scratch(self, dtype: DType, count: int) -> Pointer:
        """Temporary memory, of which each thread has its own."""
        with self.at_entry():
            start = Pointer(self, "%scratch", DType.U8) + self._scratch_bytes
        self._scratch_bytes += -(-count * dtype.itemsize // abi.ALIGNMENT) * abi.ALIGNMENT
        assert self._scratch_bytes <= abi.SCRATCH_BYTES
        return start.cast(dtype)

    @contextmanager
    def tiles(self, *counts: Dim) -> Iterator[list[Index]]:
        """The loop over a grid of tiles, the independent units of work that the threads share."""
        self.tile_count = dims.product(counts)
        with self.loop(*self.tile_range) as tile:
            yield self.unflatten(tile, counts)

    def declare_bands(self, count: Dim, reaches: Mapping[Tensor, Reach | None]) -> None:
        """A finished kernel says how its tiles move through these tensors, so that it can be part of a chain."""
        views = Counter(tensor.buffer for tensor in self._tensors)
        known = {self.arguments.index(Address.of(x)): r for x, r in reaches.items() if r and views[x.buffer] == 1}
        self.bands = Bands(count, known, self.work, self._scratch_bytes)

    def unflatten(self, flat: Index, sizes: Sequence[Dim]) -> list[Index]:
        indices: list[Index] = []
        for position, size in reversed(list(enumerate(sizes))):
            if size in (0, 1):
                indices.append(0)
            elif all(outer == 1 for outer in sizes[:position]):
                indices.append(flat)
            else:
                flat, index = self._divide(flat, size)
                indices.append(index)
        return indices[::-1]

    def _divide(self, flat: Index, size: Dim) -> tuple[Index, Index]:
        """The quotient and the remainder. Dividing by a symbolic size for each row would halve a short sum's speed."""
        if isinstance(size, int):
            quotient = flat // size
            return quotient, flat - quotient * size
        divisor = self.argument(size)
        if size not in self._reciprocals:
            with self.at_entry():
                self._reciprocals[size] = -1 // self.maximum(divisor, 1)  # unsigned, so (2**64 - 1) // divisor
        # For a dividend below 2**63, this is at most 1 too small.
        estimate = self._reciprocals[size].high_product(self.index(flat))
        rest = flat - estimate * divisor
        is_over = rest >= divisor
        return estimate + is_over.to(DType.I64), self.select(is_over, rest - divisor, rest)

    def vectors(
        self, start: Index, stop: Index, total: Dim, lanes: Lanes, body: Callable[[Index, Lanes], None]
    ) -> None:
        """Loops over whole vectors from `start`, a multiple of the width, and over the tail if `stop` is `total`."""
        width = lanes.width
        whole = self.size(total) // width * width
        if not isinstance(whole, int) or whole:
            with self.loop(start, self.minimum(stop, whole), width) as position:
                body(position, lanes)
        if width > 1 and (count := total % width) != 0:
            with self.when(whole < stop):
                body(whole, lanes._replace(present=self.size(count)))

    def vector_at(self, start: Index, total: Dim, lanes: Lanes, body: Callable[[Index, Lanes], None]) -> None:
        """The one vector from `start`, a multiple of the width, which may be the tail."""
        whole, count = total // lanes.width * lanes.width, total % lanes.width
        is_whole = count == 0 or (whole != 0 and start < self.size(whole))
        self.branch(is_whole, lambda: body(start, lanes), lambda: body(start, lanes._replace(present=self.size(count))))

    def fault(self, fault: Fault, value: Index = 0, limit: Index = 0) -> None:
        """Abandon this thread's tiles, and make the run stop after this kernel."""
        self.speculates |= fault in abi.UNUSUAL_VALUES
        registers = self.argument(Register.FRAME).as_pointer(DType.I64)
        for register, content in (
            (Register.FAULT_VALUE, value),
            (Register.FAULT_LIMIT, limit),
            (Register.FAULT, fault),
        ):
            (registers + register).store_atomic(content)
        self.finish()


class Operand:
    """A tensor inside a kernel. It is addressed by one flat index for each group of its axes."""

    def __init__(self, k: Kernel, tensor: Tensor, groups: Sequence[Axes], read_only: bool = False) -> None:
        self.k, self.dtype = k, tensor.dtype
        self._base = k.pointer(tensor)
        self._base.read_only = read_only
        self._runs = [coalesce([tensor.shape[a] for a in axes], [[tensor.strides[a] for a in axes]]) for axes in groups]

    def at(self, indices: Sequence[Index]) -> Pointer:
        pointer = self._base
        for flat, (sizes, (strides,)) in zip(indices, self._runs, strict=True):
            if any(stride != 0 for stride in strides):
                for index, stride in zip(self.k.unflatten(flat, sizes), strides, strict=True):
                    pointer += 0 if stride == 0 else index * self.k.size(stride)
        return pointer

    def varies(self, index: int) -> bool:
        return any(stride != 0 for stride in self._runs[index][1][0])

    @property
    def is_uniform(self) -> bool:
        return not any(map(self.varies, range(len(self._runs))))

    def stride(self, index: int) -> Dim:
        """The stride of a group, which must lie in memory as one axis would."""
        _, (strides,) = self._runs[index]
        assert len(strides) <= 1
        return strides[0] if strides else 0

    def load(self, indices: Sequence[Index], lanes: Lanes = SCALAR, offset: Index = 0) -> Val:
        """Gives the wide type. A value that is the same in every lane stays a scalar."""
        k, pointer = self.k, self.at(indices) + offset
        stride = self.stride(lanes.axis) if lanes.width > 1 else 0
        if stride == 0:
            raw = pointer.load()
        elif stride == 1:
            raw = pointer.load(lanes.width, lanes.present)
        elif isinstance(stride, int) or stride.low > 1:
            raw = pointer.load_strided(k.size(stride), lanes.width, lanes.present)
        else:
            loaded, step = k.variable(k.constant(0, pointer.dtype, lanes.width)), k.argument(stride)
            k.branch(
                step.equals(1),
                lambda: loaded.set(pointer.load(lanes.width, lanes.present)),
                lambda: loaded.set(pointer.load_strided(step, lanes.width, lanes.present)),
            )
            raw = loaded.value
        return storage.decode(raw, self.dtype, k.target.isa)

    def store(self, indices: Sequence[Index], value: Val, lanes: Lanes = SCALAR, offset: Index = 0) -> None:
        pointer, raw = self.at(indices) + offset, storage.encode(value, self.dtype, self.k.target.isa)
        stride = self.stride(lanes.axis) if lanes.width > 1 else 0
        if stride == 0:
            pointer.store(raw.lane(0))
        elif stride == 1:
            pointer.store(raw.splat(lanes.width), lanes.present)
        else:
            pointer.store_strided(raw.splat(lanes.width), self.k.size(stride), lanes.present)


def fitted_width(total: Dim, widest: int) -> int:
    """A vector width, which is no greater than it takes to cover a short axis."""
    return min(widest, 1 << max(total - 1, 0).bit_length()) if isinstance(total, int) else widest
