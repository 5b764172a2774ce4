"""Writes the functions that are a program's host in an object file. Every value in them is an int64, addresses too."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tensorglass.backends.cpu.aot.libc import Libc
from tensorglass.backends.cpu.aot.records import MESSAGE_BYTES, ModelField
from tensorglass.backends.cpu.aot.tables import Tables
from tensorglass.backends.cpu.llvm.function import Function
from tensorglass.backends.cpu.llvm.module import join_functions
from tensorglass.backends.cpu.llvm.values import Index, Val
from tensorglass.ir.dtypes import DType

I64 = DType.I64


class Library:
    """The functions and the tables of one object file."""

    def __init__(self, prefix: str, libc: Libc) -> None:
        self.prefix, self.libc = prefix, libc
        self.tables = Tables(self.symbol("tables"))
        self._sources: dict[str, str] = {}
        self._exported: set[str] = set()

    def symbol(self, name: str) -> str:
        return f"{self.prefix}_{name}"

    def add(self, name: str, source: str) -> str:
        self._sources[self.symbol(name)] = source
        return self.symbol(name)

    def write(self, body: Callable[..., Index], exported: bool = False) -> str:
        """The function that has the name and the parameters of `body`, after the first, which is its `Routine`."""
        name, (_, *parameters) = self.symbol(body.__name__), inspect.signature(body).parameters
        if name not in self._sources:
            f = Routine(self, ", ".join(f"i64 %{parameter}" for parameter in parameters))
            f.finish(body(f, *(Val(f, f"%{parameter}", I64) for parameter in parameters)))
            self._sources[name] = f.source()
        if exported:
            self._exported.add(name)
        return name

    def source(self) -> str:
        return f"{self.tables.source()}\n{join_functions(self._sources, self._exported)}"


class Record:
    """The int64 fields at an address."""

    def __init__(self, address: Val) -> None:
        self.address, self._fields = address, address.as_pointer(I64)

    def __getitem__(self, field: Index) -> Val:
        return (self._fields + field).load()

    def __setitem__(self, field: Index, value: Index) -> None:
        (self._fields + field).store(value)

    def at(self, field: Index) -> Val:
        return self.address + field * 8


class Routine(Function):
    """Every argument is an int64, since both architectures pass an int or a pointer in the same register as one."""

    def __init__(self, library: Library, parameters: str) -> None:
        super().__init__(parameters, "i64")
        self.library, self.libc = library, library.libc

    def invoke(self, callee: str | Callable[..., Index], *operands: Index) -> Val:
        """A C function by its name, or a routine, which is written when it is first needed."""
        name = callee if isinstance(callee, str) else self.library.write(callee)
        return self.call(name, [*map(self.index, operands)], I64)

    def invoke_for_int(self, name: str, *operands: Index) -> Val:
        return self.call(name, [*map(self.index, operands)], DType.I32).to(I64)

    def address_of(self, symbol: str) -> Val:
        return self.value(f"ptrtoint ptr @{symbol} to i64", I64)

    def table(self, offset: Index) -> Val:
        return self.address_of(self.library.tables.symbol) + offset

    def text(self, text: str) -> Val:
        return self.table(self.library.tables.add(text.encode() + b"\0"))

    def local(self, words: int) -> Record:
        return Record(self.local_array(I64, words).address())

    def return_if(self, condition: Val, result: Index) -> None:
        with self.when(condition):
            self.finish(result)

    def attempt(self, body: Callable[..., Index], *operands: Index) -> None:
        """Call a routine, and pass its result on unless that is OK."""
        result = self.invoke(body, *operands)
        self.return_if(result.differs(0), result)

    @contextmanager
    def each(self, start: Val, count: Index, size: int) -> Iterator[tuple[Index, Record]]:
        with self.loop(0, count) as position:
            yield position, Record(start + position * (8 * size))

    def say(self, model: Val, format: str, *operands: Index) -> None:
        """Add to the model's message, as `printf` would."""
        message = Record(model).at(ModelField.MESSAGE)
        used = self.invoke("strlen", message)
        fixed = [message + used, MESSAGE_BYTES - used, self.text(format)]
        self.call_variadic("snprintf", fixed, [*map(self.index, operands)])

    def forget_message(self, model: Val) -> None:
        Record(model)[ModelField.MESSAGE] = 0

    def fail_if(self, condition: Val | bool, model: Val, result: Index, format: str, *operands: Index) -> None:
        with self.when(condition):
            self.say(model, format, *operands)
            self.finish(result)
