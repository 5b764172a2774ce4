"""The optional parts of the install."""

from __future__ import annotations

import importlib.util

from tensorglass.errors import InputError


def install_advice(extra: str) -> str:
    return f'install the extra with pip install "tensorglass[{extra}]"'


def require_extra(extra: str, module: str, purpose: str) -> None:
    if not all(map(importlib.util.find_spec, (module.partition(".")[0], module))):
        raise InputError(f"{purpose} needs {module}; {install_advice(extra)}")
