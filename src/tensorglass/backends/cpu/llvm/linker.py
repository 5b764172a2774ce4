"""Lays ELF objects out as one position-independent image.

Loading that image takes a copy and an `mprotect`. LLVM's own loader would make every warm start load LLVM, which
costs more time and memory than a small model does.
"""

from __future__ import annotations

import struct
from typing import NamedTuple

_ALLOCATED, _SYMBOL_TABLE, _RELOCATIONS, _NO_BITS = 2, 2, 4, 8
_X86_64 = 62
_STUBS = {
    True: bytes.fromhex("ff2502000000cccc"),  # jmp *2(%rip)
    False: struct.pack("<II", 0x58000050, 0xD61F0200),  # ldr x16, 8; br x16
}
"""Each jumps to the address that follows it."""

_X86_RELATIVE = (2, 4)
_ARM_PAGE, _ARM_BRANCHES = 275, (282, 283)
_ARM_LOW_BITS = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}
"""By relocation type: the power of two by which the instruction scales its offset."""


class _Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Image:
    def __init__(self) -> None:
        self.code = bytearray()
        self.imports: list[tuple[int, str]] = []
        """Where the loader must write the address of each C function."""
        self._stubs: dict[str, int] = {}

    def add(self, elf: bytes) -> int:
        """Returns the offset of the object's function, which is named `entry`."""
        (machine,), (table,) = struct.unpack_from("<H", elf, 18), struct.unpack_from("<Q", elf, 40)
        (count,) = struct.unpack_from("<H", elf, 60)
        sections = [_Section(*struct.unpack_from("<IIQQQQIIQQ", elf, table + 64 * i)) for i in range(count)]
        contents = [bytes(s.size) if s.type == _NO_BITS else elf[s.offset : s.offset + s.size] for s in sections]
        starts = {i: self._append(contents[i], 64) for i, s in enumerate(sections) if s.flags & _ALLOCATED}

        (table_index,) = (i for i, section in enumerate(sections) if section.type == _SYMBOL_TABLE)
        names = contents[sections[table_index].link]
        symbols = [
            (names[name : names.index(0, name)].decode(), starts[section] + value if section in starts else None)
            for name, _, _, section, value, _ in struct.iter_unpack("<IBBHQQ", contents[table_index])
        ]
        for section, content in zip(sections, contents, strict=True):
            if section.type == _RELOCATIONS and section.info in starts:
                for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", content):
                    name, target = symbols[symbol]
                    target = self._stub(name, machine == _X86_64) if target is None else target
                    self._relocate(kind, starts[section.info] + offset, target + addend)
        entry: int | None = dict(symbols)["entry"]
        assert entry is not None
        return entry

    def _append(self, content: bytes, alignment: int) -> int:
        self.code += bytes(-len(self.code) % alignment) + content
        return len(self.code) - len(content)

    def _stub(self, name: str, is_x86: bool) -> int:
        if name not in self._stubs:
            self._stubs[name] = self._append(_STUBS[is_x86] + bytes(8), 16)
            self.imports.append((self._stubs[name] + 8, name))
        return self._stubs[name]

    def _relocate(self, kind: int, place: int, target: int) -> None:
        (word,) = struct.unpack_from("<I", self.code, place)
        if kind in _X86_RELATIVE:
            word = (target - place) & 0xFFFFFFFF
        elif kind == _ARM_PAGE:
            pages = (target >> 12) - (place >> 12)
            word |= (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
        elif kind in _ARM_BRANCHES:
            word |= (target - place) >> 2 & 0x3FFFFFF
        else:
            word |= (target & 0xFFF) >> _ARM_LOW_BITS[kind] << 10
        struct.pack_into("<I", self.code, place, word)
