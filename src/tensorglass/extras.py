"""The optional parts of the install."""

from __future__ import annotations

import importlib.util
from contextlib import suppress
from typing import NamedTuple

from tensorglass.errors import InputError

_FOR_DEVELOPERS = ("all", "dev", "test")


class Needs(NamedTuple):
    packages: list[str]
    lacking: list[str]
    """Those that a marker leaves out here, as they have no build for this platform or this Python."""


def install_advice(extra: str) -> str:
    if lacking := declared_needs().get(extra, Needs([], [])).lacking:
        return f"there is no {' or '.join(lacking)} for this platform and this version of Python"
    return f'install the extra with pip install "tensorglass[{extra}]"'


def require_extra(extra: str, module: str, purpose: str) -> None:
    if not all(map(importlib.util.find_spec, (module.partition(".")[0], module))):
        raise InputError(f"{purpose} needs {module}; {install_advice(extra)}")


def declared_needs() -> dict[str, Needs]:
    """By extra, with the core's under "". It is empty for a source tree that is not installed."""
    import importlib.metadata
    import re

    from packaging.requirements import Requirement

    needs: dict[str, Needs] = {}
    with suppress(importlib.metadata.PackageNotFoundError):
        for requirement in map(Requirement, importlib.metadata.requires("tensorglass") or ()):
            found = re.search(r'extra == "(.+?)"', str(requirement.marker))
            if (extra := found[1] if found else "") not in _FOR_DEVELOPERS:
                applies = not requirement.marker or requirement.marker.evaluate({"extra": extra})
                packages, lacking = needs.setdefault(extra, Needs([], []))
                (packages if applies else lacking).append(requirement.name)
    return needs
