"""Finds a target by its name."""

from __future__ import annotations

import importlib
import inspect
from typing import Any

from tensorglass.errors import InputError
from tensorglass.targets.target import Target

ENTRY_POINTS = "tensorglass.targets"
_BUILT_IN = {"coreml": "tensorglass.targets.coreml:CoreMlTarget", "qnn": "tensorglass.targets.qnn:QnnTarget"}


def find_target(target: str | Target | type[Target], **options: Any) -> Target:
    """By a built-in name, an entry point's name or `module:Class`. An option that is None is not given."""
    options = {name: value for name, value in options.items() if value is not None}
    found = _load(target) if isinstance(target, str) else target
    if isinstance(found, Target):
        if options:
            raise InputError(f"the target {found.name!r} is made already, so it takes no {', '.join(options)}")
        return found
    if not (isinstance(found, type) and issubclass(found, Target)):
        raise InputError(f"{target!r} is not a target; give a name such as 'qnn', or a subclass of tensorglass.Target")
    signature = inspect.signature(found)
    try:
        signature.bind(**options)
    except TypeError as error:
        unknown = [name for name in options if name not in signature.parameters]
        problem = f"has no option {unknown[0]!r}" if unknown else f"can't be made: {error}"
        valid = ", ".join(signature.parameters) or "none"
        raise InputError(f"the target {found.name!r} {problem}; its options are: {valid}") from None
    return found(**options)


def _load(name: str) -> object:
    reference = name if ":" in name else _BUILT_IN.get(name.lower()) or _installed(name)
    module, _, attribute = reference.partition(":")
    try:
        return getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(f"the target {name!r} can't be loaded: {error}; is its module on PYTHONPATH?") from None


def _installed(name: str) -> str:
    from importlib.metadata import entry_points

    installed = {entry.name: entry.value for entry in entry_points(group=ENTRY_POINTS)}
    if name not in installed:
        valid = ", ".join(sorted({*_BUILT_IN, *installed}))
        raise InputError(f"there is no target {name!r}; the targets are {valid}, or your own as module:Class")
    return installed[name]
