"""Writes one LLVM function as text, with structured control flow.

Text is several times faster to produce than llvmlite's object model, and is its own cache key. Nothing from a model
but numbers ever reaches it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import overload

from tensorglass.backends.cpu.llvm.values import Index, Pointer, Scalar, Val, literal, llvm_type
from tensorglass.ir.dtypes import DType


class Variable:
    """A mutable value, which LLVM keeps in a register."""

    def __init__(self, initial: Val) -> None:
        self._function, self._dtype, self._lanes = initial.function, initial.dtype, initial.lanes
        with self._function.at_entry():
            self._slot = self._function.instruction(f"alloca {initial.type}")
        self.value = initial

    @property
    def value(self) -> Val:
        text = f"load {llvm_type(self._dtype, self._lanes)}, ptr {self._slot}"
        return self._function.value(text, self._dtype, self._lanes)

    @value.setter
    def value(self, new: Scalar) -> None:
        self.set(new)

    def set(self, new: Scalar) -> Val:
        new = new if isinstance(new, Val) else self._function.constant(new, self._dtype)
        self._function.statement(f"store {new.splat(self._lanes).typed}, ptr {self._slot}")
        return new


class Function:
    def __init__(self, parameters: str, result: str = "void") -> None:
        self._header = f"define {result} @entry({parameters})"
        self._result = result
        self._entry: list[str] = []
        self._body: list[str] = []
        self._lines = self._body
        self._declarations: dict[str, str] = {}
        self._names = 0

    def source(self) -> str:
        """`codegen` defines the attribute group, which depends on the target."""
        ending = "ret void" if self._result == "void" else "unreachable"
        lines = [*self._declarations.values(), f"{self._header} #0 {{", *self._entry, *self._body, ending, "}"]
        return "\n".join(lines)

    def _name(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def statement(self, text: str) -> None:
        self._lines.append(text)

    def instruction(self, text: str) -> str:
        self._names += 1
        self._lines.append(f"%v{self._names} = {text}")
        return f"%v{self._names}"

    def value(self, text: str, dtype: DType, lanes: int = 1) -> Val:
        return Val(self, self.instruction(text), dtype, lanes)

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """What is written here runs once, before all else."""
        previous, self._lines = self._lines, self._entry
        yield
        self._lines = previous

    def constant(self, number: float, dtype: DType, lanes: int = 1) -> Val:
        return Val(self, literal(number, dtype), dtype).splat(lanes)

    def vector(self, numbers: Sequence[float], dtype: DType) -> Val:
        if len(numbers) == 1:
            return self.constant(numbers[0], dtype)
        items = ", ".join(self.constant(number, dtype).typed for number in numbers)
        return Val(self, f"<{items}>", dtype, len(numbers))

    def index(self, value: Index) -> Val:
        return value if isinstance(value, Val) else self.constant(value, DType.I64)

    def matched(self, *operands: Scalar) -> list[Val]:
        """The operands with one type and one number of lanes. Numbers alone are int64."""
        typed = [operand for operand in operands if isinstance(operand, Val)]
        dtype, lanes = typed[0].dtype if typed else DType.I64, max((v.lanes for v in typed), default=1)
        return [v.splat(lanes) if isinstance(v, Val) else self.constant(v, dtype, lanes) for v in operands]

    def lane_mask(self, lanes: int, count: Index) -> Val:
        return self.vector(range(lanes), DType.I32) < self.index(count).to(DType.I32)

    def select(self, condition: Val, if_true: Scalar, if_false: Scalar) -> Val:
        a, b = self.matched(if_true, if_false)
        lanes = max(a.lanes, condition.lanes)
        return self.value(f"select {condition.typed}, {a.splat(lanes).typed}, {b.splat(lanes).typed}", a.dtype, lanes)

    @overload
    def minimum(self, a: Val, b: Scalar) -> Val: ...
    @overload
    def minimum(self, a: Index, b: Index) -> Index: ...
    def minimum(self, a: Index, b: Scalar) -> Scalar:
        """`a`, unless `b` is less. So a NaN in `a` is kept, and one in `b` is not."""
        less = b < a
        return self.select(less, b, a) if isinstance(less, Val) else b if less else a

    @overload
    def maximum(self, a: Val, b: Scalar) -> Val: ...
    @overload
    def maximum(self, a: Index, b: Index) -> Index: ...
    def maximum(self, a: Index, b: Scalar) -> Scalar:
        """`a`, unless `b` is greater."""
        greater = b > a
        return self.select(greater, b, a) if isinstance(greater, Val) else b if greater else a

    def _callee(self, callee: str | Pointer, result: str, operands: Sequence[Val | Pointer]) -> str:
        if isinstance(callee, str):
            types = ", ".join("ptr" if isinstance(operand, Pointer) else operand.type for operand in operands)
            self._declarations[callee] = f"declare {result} @{callee}({types})"
        target = f"@{callee}" if isinstance(callee, str) else callee.ref
        return f"call {result} {target}({', '.join(operand.typed for operand in operands)})"

    def call(self, callee: str | Pointer, operands: Sequence[Val | Pointer], dtype: DType, lanes: int = 1) -> Val:
        return self.value(self._callee(callee, llvm_type(dtype, lanes), operands), dtype, lanes)

    def call_void(self, callee: str | Pointer, operands: Sequence[Val | Pointer]) -> None:
        self.statement(self._callee(callee, "void", operands))

    def call_variadic(self, callee: str, fixed: Sequence[Val], rest: Sequence[Val]) -> None:
        """Of a C function that returns an int. Apple's convention passes `rest` unlike other operands."""
        types = ", ".join([*(operand.type for operand in fixed), "..."])
        self._declarations[callee] = f"declare i32 @{callee}({types})"
        self.instruction(f"call i32 ({types}) @{callee}({', '.join(operand.typed for operand in (*fixed, *rest))})")

    def variable(self, initial: Val | int) -> Variable:
        return Variable(self.index(initial))

    def local_array(self, dtype: DType, count: int) -> Pointer:
        with self.at_entry():
            return Pointer(self, self.instruction(f"alloca [{count} x {llvm_type(dtype)}], align 64"), dtype)

    def _continue_at(self, label: str, after: str | None = None) -> None:
        """End the current block, by default falling through, and start another."""
        self._lines += [after or f"br label %{label}", f"{label}:"]

    @contextmanager
    def when(self, condition: Val | bool) -> Iterator[None]:
        then, end = self._name(), self._name()
        test = condition.ref if isinstance(condition, Val) else literal(condition, DType.BOOL)
        self._continue_at(then, f"br i1 {test}, label %{then}, label %{end}")
        yield
        self._continue_at(end)

    def branch(self, condition: Val | bool, if_true: Callable[[], object], if_false: Callable[[], object]) -> None:
        """Only one side is written if the condition is static."""
        if isinstance(condition, bool):
            (if_true if condition else if_false)()
            return
        then, otherwise, end = self._name(), self._name(), self._name()
        self._continue_at(then, f"br i1 {condition.ref}, label %{then}, label %{otherwise}")
        if_true()
        self._continue_at(otherwise, f"br label %{end}")
        if_false()
        self._continue_at(end)

    def switch(self, selector: Val, cases: dict[int, Callable[[], object]]) -> None:
        """The selector must be one of the cases."""
        labels, never, end = {case: self._name() for case in cases}, self._name(), self._name()
        table = " ".join(f"{selector.type} {int(case)}, label %{label}" for case, label in labels.items())
        self._continue_at(never, f"switch {selector.typed}, label %{never} [{table}]")
        ending = "unreachable"
        for case, write in cases.items():
            self._continue_at(labels[case], ending)
            write()
            ending = f"br label %{end}"
        self._continue_at(end)

    @contextmanager
    def forever(self) -> Iterator[Callable[[Val], None]]:
        """Gives a function that leaves the loop if its argument is true."""
        top, end = self._name(), self._name()

        def leave_if(condition: Val) -> None:
            stay = self._name()
            self._continue_at(stay, f"br i1 {condition.ref}, label %{end}, label %{stay}")

        self._continue_at(top)
        yield leave_if
        self._continue_at(end, f"br label %{top}")

    @contextmanager
    def loop(self, start: Index, stop: Index, step: int = 1) -> Iterator[Index]:
        if isinstance(start, int) and isinstance(stop, int) and start < stop <= start + step:
            yield start
            return
        counter = self.variable(start)
        with self.when(start < stop), self.forever() as leave_if:
            position = counter.value
            yield position
            counter.value = following = self.value(f"add nsw {position.typed}, {step}", DType.I64)
            leave_if(following >= stop)

    def repeat(self, count: Index, body: Callable[[Index], None], unroll: int) -> None:
        """A loop from 0, written out in full if it is static and no longer than `unroll`."""
        if isinstance(count, int) and count <= unroll:
            for index in range(count):
                body(index)
        else:
            with self.loop(0, count) as position:
                body(position)

    def finish(self, result: Index | None = None) -> None:
        """Return from the function."""
        self._continue_at(self._name(), "ret void" if result is None else f"ret {self.index(result).typed}")
