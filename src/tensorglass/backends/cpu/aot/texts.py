"""Short strings on a routine's stack, such as the paths and the contents of the files under /proc and /sys."""

from __future__ import annotations

from tensorglass.backends.cpu.aot.routines import Routine
from tensorglass.backends.cpu.llvm.values import Index, Val

TEXT_BYTES = 4096


def formatted(f: Routine, format: str, *operands: Val) -> Val:
    """A string with room for `TEXT_BYTES`."""
    text = f.local(TEXT_BYTES // 8).address
    f.call_variadic("snprintf", [text, f.index(TEXT_BYTES), f.text(format)], operands)
    return text


def append_line(f: Routine, path: Val, text: Val) -> Index:
    """Adds a file's first line to `text`, if there is such a file."""
    file, used = f.invoke("fopen", path, f.text("r")), f.invoke("strlen", text)
    f.return_if(file.equals(0), 0)
    f.invoke("fgets", text + used, TEXT_BYTES - used, file)
    return f.invoke("fclose", file)
