"""Joins functions that were written one by one into a single LLVM module."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

_DECLARATION = re.compile(r"^declare [^@]*@([\w.]+)\(.*\n", re.MULTILINE)


def join_functions(sources: Mapping[str, str], exported: Collection[str]) -> str:
    """Each source's function takes the name that is its key, by which the others may call it."""
    declarations: dict[str, str] = {}
    definitions = []
    for name, source in sources.items():
        declarations |= {match[1]: match[0] for match in _DECLARATION.finditer(source) if match[1] not in sources}
        definition = _DECLARATION.sub("", source).replace("@entry(", f"@{name}(", 1)
        definitions.append(definition if name in exported else definition.replace("define ", "define internal ", 1))
    return "\n".join([*declarations.values(), *definitions])
