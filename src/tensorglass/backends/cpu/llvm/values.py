"""Numbers, vectors and pointers in a function that is being written. Using an operator writes an instruction."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from tensorglass.ir.dtypes import DType

if TYPE_CHECKING:
    from tensorglass.backends.cpu.llvm.function import Function

Index: TypeAlias = "int | Val"
"""An int64. Arithmetic on plain ints stays in Python, so what is static costs no instruction."""
Scalar: TypeAlias = "Val | float"

_FLOAT_TYPES = {DType.F16: "half", DType.BF16: "bfloat", DType.F32: "float", DType.F64: "double"}


@functools.cache
def llvm_type(dtype: DType, lanes: int = 1) -> str:
    element = _FLOAT_TYPES.get(dtype) or f"i{dtype.bits}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def mangled(dtype: DType, lanes: int = 1) -> str:
    """A type as it is spelled in the name of an intrinsic."""
    return f"{f'v{lanes}' if lanes > 1 else ''}{'f' if dtype.is_float else 'i'}{dtype.bits}"


def literal(number: float, dtype: DType) -> str:
    if dtype.is_float:
        rounded = float(dtype.numpy.type(number))
        return f"0x{struct.unpack('<Q', struct.pack('<d', rounded))[0]:016X}"
    if dtype is DType.BOOL:
        return "true" if number else "false"
    half = 1 << (dtype.bits - 1)
    return str((int(number) + half) % (2 * half) - half)


def _binary(
    signed: str, real: str = "", unsigned: str = "", identity: int | None = None, swap: bool = False
) -> Callable[[Val, Scalar], Val]:
    def method(self: Val, other: Scalar) -> Val:
        if self.dtype.is_integer and isinstance(other, int) and other == identity:
            return self
        instruction = real if self.dtype.is_float else signed if self.dtype.kind == "signed" else unsigned or signed
        a, b = self.function.matched(other, self) if swap else self.function.matched(self, other)
        dtype = DType.BOOL if "cmp" in instruction else a.dtype
        return self.function.value(f"{instruction} {a.typed}, {b.ref}", dtype, a.lanes)

    return method


class Val:
    """A scalar or a vector. A scalar that meets a vector is splat. `//` and `%` are for non-negative integers."""

    __slots__ = ("dtype", "function", "lanes", "ref")

    def __init__(self, function: Function, ref: str, dtype: DType, lanes: int = 1) -> None:
        self.function, self.ref, self.dtype, self.lanes = function, ref, dtype, lanes

    @property
    def type(self) -> str:
        return llvm_type(self.dtype, self.lanes)

    @property
    def typed(self) -> str:
        return f"{self.type} {self.ref}"

    def __bool__(self) -> bool:
        raise TypeError("a run-time value can't steer Python; use `when` or `select`")

    __add__ = __radd__ = _binary("add", "fadd", identity=0)
    __sub__, __rsub__ = _binary("sub", "fsub", identity=0), _binary("sub", "fsub", swap=True)
    __mul__ = __rmul__ = _binary("mul", "fmul", identity=1)
    __truediv__, __rtruediv__ = _binary("sdiv", "fdiv", "udiv"), _binary("sdiv", "fdiv", "udiv", swap=True)
    __floordiv__, __rfloordiv__ = _binary("udiv", identity=1), _binary("udiv", swap=True)
    __mod__, __rmod__ = _binary("urem"), _binary("urem", swap=True)
    remainder = _binary("srem", "frem", "urem")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl", identity=0), _binary("ashr", unsigned="lshr", identity=0)
    __lt__, __le__ = _binary("icmp slt", "fcmp olt", "icmp ult"), _binary("icmp sle", "fcmp ole", "icmp ule")
    __gt__, __ge__ = _binary("icmp sgt", "fcmp ogt", "icmp ugt"), _binary("icmp sge", "fcmp oge", "icmp uge")
    equals, differs = _binary("icmp eq", "fcmp oeq"), _binary("icmp ne", "fcmp une")

    def __neg__(self) -> Val:
        return self.function.value(f"fneg {self.typed}", self.dtype, self.lanes) if self.dtype.is_float else 0 - self

    def __invert__(self) -> Val:
        return self ^ -1

    def __abs__(self) -> Val:
        return self.intrinsic("fabs") if self.dtype.is_float else self.function.select(self < 0, -self, self)

    def is_nan(self) -> Val:
        return self.differs(self)

    def intrinsic(self, name: str, *others: Scalar) -> Val:
        """An LLVM intrinsic whose operands and result all have one type."""
        first, *rest = self.function.matched(self, *others)
        callee = f"llvm.{name}.{mangled(first.dtype, first.lanes)}"
        return self.function.call(callee, [first, *rest], first.dtype, first.lanes)

    def fma(self, factor: Scalar, addend: Scalar) -> Val:
        """`self * factor + addend`, fused where the processor can."""
        return self.intrinsic("fmuladd", factor, addend) if self.dtype.is_float else self * factor + addend

    def high_product(self, other: Val) -> Val:
        """The upper half of the unsigned product of two 64-bit scalars."""
        f = self.function
        # Without `freeze`, LLVM may widen a division that gave a factor, and call a library that we don't link.
        frozen = (f.instruction(f"freeze {factor.typed}") for factor in (self, other))
        a, b = (f.instruction(f"zext i64 {factor} to i128") for factor in frozen)
        product = f.instruction(f"mul i128 {a}, {b}")
        return f.value(f"trunc i128 {f.instruction(f'lshr i128 {product}, 64')} to i64", self.dtype)

    def to(self, dtype: DType) -> Val:
        """As in C: a float that is out of an integer's range gives an unspecified value."""
        source = self.dtype
        if source.is_float and dtype.is_float:
            instruction = "fpext" if dtype.bits > source.bits else "fptrunc"
        elif source.is_float:
            instruction = "fptosi" if dtype.kind == "signed" else "fptoui"
        elif dtype.is_float:
            instruction = "sitofp" if source.kind == "signed" else "uitofp"
        else:
            instruction = "trunc" if dtype.bits < source.bits else "sext" if source.kind == "signed" else "zext"
        return self._converted(instruction, dtype, self.lanes)

    def saturated(self, dtype: DType) -> Val:
        """A float as the nearest integer towards zero that the type has, and NaN as 0."""
        name = f"llvm.fpto{'s' if dtype.kind == 'signed' else 'u'}i.sat"
        types = f"{mangled(dtype, self.lanes)}.{mangled(self.dtype, self.lanes)}"
        return self.function.call(f"{name}.{types}", [self], dtype, self.lanes)

    def bits_as(self, dtype: DType) -> Val:
        return self._converted("bitcast", dtype, self.lanes * self.dtype.bits // dtype.bits)

    def _converted(self, instruction: str, dtype: DType, lanes: int) -> Val:
        if llvm_type(dtype, lanes) == self.type:
            return Val(self.function, self.ref, dtype, lanes)
        return self.function.value(f"{instruction} {self.typed} to {llvm_type(dtype, lanes)}", dtype, lanes)

    def splat(self, lanes: int) -> Val:
        if self.lanes == lanes:
            return self
        assert self.lanes == 1, f"{self.lanes} lanes meet {lanes}"
        if not self.ref.startswith("%"):
            return Val(self.function, f"splat ({self.typed})", self.dtype, lanes)
        return Val(self.function, "poison", self.dtype, lanes).with_lane(0, self).shuffle([0] * lanes)

    def lane(self, position: int) -> Val:
        if self.lanes == 1:
            return self
        return self.function.value(f"extractelement {self.typed}, i32 {position}", self.dtype)

    def with_lane(self, position: int, item: Val) -> Val:
        if self.lanes == 1:
            return item
        return self.function.value(f"insertelement {self.typed}, {item.typed}, i32 {position}", self.dtype, self.lanes)

    def shuffle(self, positions: Sequence[int], other: Val | None = None) -> Val:
        """Positions past the last lane are `other`'s, or else zeros."""
        if len(positions) == 1 and positions[0] < self.lanes:
            return self.lane(positions[0])
        if self.lanes == 1:
            result = self.function.constant(0, self.dtype, len(positions))
            for lane, position in enumerate(positions):
                result = result.with_lane(lane, self) if position == 0 else result
            return result
        mask = ", ".join(f"i32 {position}" for position in positions)
        second = other.ref if other is not None else "zeroinitializer"
        text = f"shufflevector {self.typed}, {self.type} {second}, <{len(positions)} x i32> <{mask}>"
        return self.function.value(text, self.dtype, len(positions))

    def resized(self, lanes: int) -> Val:
        """Its first lanes, or all of them and then zeros."""
        return self if lanes == self.lanes else self.shuffle([min(lane, self.lanes) for lane in range(lanes)])

    def fold_lanes(self, combine: Callable[[Val, Val], Val]) -> Val:
        """Reduce a vector of 2**n lanes to a scalar."""
        value = self
        while value.lanes > 1:
            half = value.lanes // 2
            value = combine(value.shuffle(range(half)), value.shuffle(range(half, 2 * half)))
        return value

    def as_pointer(self, dtype: DType) -> Pointer:
        return Pointer(self.function, self.function.instruction(f"inttoptr {self.typed} to ptr"), dtype)


class SplatLane(Val):
    """One lane of a vector in every lane. It remembers which, for instructions that take a part of that lane."""

    __slots__ = ("position", "vector")

    def __init__(self, vector: Val, position: int, lanes: int) -> None:
        super().__init__(vector.function, vector.lane(position).splat(lanes).ref, vector.dtype, lanes)
        self.vector, self.position = vector, position


def transposed(rows: Sequence[Val]) -> list[Val]:
    """A square of vectors, by swapping ever larger blocks."""
    square, size, step = list(rows), len(rows), 1
    while step < size:
        low = [size + lane - step if lane & step else lane for lane in range(size)]
        high = [size + lane if lane & step else lane + step for lane in range(size)]
        for i in (i for i in range(size) if not i & step):
            a, b = square[i], square[i + step]
            square[i], square[i + step] = a.shuffle(low, b), a.shuffle(high, b)
        step *= 2
    return square


class Pointer:
    """`count` is how many of a vector's lanes exist in memory. No other lane is touched, and a load makes them 0."""

    __slots__ = ("dtype", "function", "read_only", "ref")

    def __init__(self, function: Function, ref: str, dtype: DType, read_only: bool = False) -> None:
        self.function, self.ref, self.dtype = function, ref, dtype
        self.read_only = read_only
        """Nothing changes this memory while the function runs, so LLVM may keep what it loads across stores."""

    @property
    def typed(self) -> str:
        return f"ptr {self.ref}"

    def __add__(self, offset: Index) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        step = f"i64 {offset}" if isinstance(offset, int) else offset.typed
        ref = self.function.instruction(f"getelementptr {llvm_type(self.dtype)}, {self.typed}, {step}")
        return Pointer(self.function, ref, self.dtype, self.read_only)

    def address(self) -> Val:
        return self.function.value(f"ptrtoint {self.typed} to i64", DType.I64)

    def cast(self, dtype: DType) -> Pointer:
        return Pointer(self.function, self.ref, dtype)

    def load(self, lanes: int = 1, count: Index | None = None) -> Val:
        f, dtype = self.function, self.dtype
        if isinstance(count, Val) and lanes > 1:
            operands: list[Val | Pointer] = [self, f.lane_mask(lanes, count), f.constant(0, dtype, lanes)]
            return f.call(f"llvm.masked.load.{mangled(dtype, lanes)}.p0", operands, dtype, lanes)
        present = count if isinstance(count, int) else lanes
        text = f"load {llvm_type(dtype, present)}, {self.typed}, align 1{', !invariant.load !{}' * self.read_only}"
        return f.value(text, dtype, present).resized(lanes)

    def store(self, value: Scalar, count: Index | None = None) -> None:
        f = self.function
        value = value if isinstance(value, Val) else f.constant(value, self.dtype)
        assert llvm_type(value.dtype) == llvm_type(self.dtype), f"storing {value.dtype} as {self.dtype}"
        if isinstance(count, Val) and value.lanes > 1:
            operands: list[Val | Pointer] = [value, self, f.lane_mask(value.lanes, count)]
            f.call_void(f"llvm.masked.store.{mangled(value.dtype, value.lanes)}.p0", operands)
        else:
            present = value.resized(count) if isinstance(count, int) else value
            f.statement(f"store {present.typed}, {self.typed}, align 1")

    def load_strided(self, stride: Index, lanes: int, count: Index | None = None) -> Val:
        """Lanes past a run-time `count` repeat the last one that exists."""
        f = self.function
        result = f.constant(0, self.dtype, lanes)
        for lane in range(count if isinstance(count, int) else lanes):
            position = f.minimum(lane, count - 1) if isinstance(count, Val) else lane
            result = result.with_lane(lane, (self + position * stride).load())
        return result

    def store_strided(self, value: Val, stride: Index, count: Index | None = None) -> None:
        # Backwards, so that a lane past a run-time `count` can land on the last element and be overwritten.
        for lane in reversed(range(count if isinstance(count, int) else value.lanes)):
            position = self.function.minimum(lane, count - 1) if isinstance(count, Val) else lane
            (self + position * stride).store(value.lane(lane))

    def prefetch(self, level: int = 1) -> None:
        """Into the cache of this level. The address need not be valid."""
        flags = [self.function.constant(flag, DType.I32) for flag in (0, 4 - level, 1)]
        self.function.call_void("llvm.prefetch.p0", [self, *flags])

    def load_atomic(self) -> Val:
        return self.function.value(f"load atomic i64, {self.typed} acquire, align 8", self.dtype)

    def store_atomic(self, value: Index) -> None:
        self.function.statement(f"store atomic {self.function.index(value).typed}, {self.typed} release, align 8")

    def exchange(self, operation: str, value: Index) -> Val:
        """An atomic "add" or "xchg", which gives the old value."""
        text = f"atomicrmw {operation} {self.typed}, {self.function.index(value).typed} acq_rel"
        return self.function.value(text, self.dtype)

    def compare_and_swap(self, expected: Index, new: Index) -> Val:
        f = self.function
        pair = f.instruction(f"cmpxchg {self.typed}, {f.index(expected).typed}, {f.index(new).typed} acq_rel acquire")
        return f.value(f"extractvalue {{i64, i1}} {pair}, 1", DType.BOOL)
