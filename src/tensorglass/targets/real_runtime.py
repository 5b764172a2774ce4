"""The real ONNX Runtime, in a process in which `import onnxruntime` may give tensorglass.

A child of ours needs none of this, as the stand-in is not on its path.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from tensorglass.children import STAND_IN_FOLDER
from tensorglass.extras import require_extra
from tensorglass.runtime import forks

_NAME = "onnxruntime"
_set_aside: dict[str, ModuleType] = {}
"""The real one's modules. Its native library can be initialised only once in a process."""
_lock = forks.new_lock()


def find() -> ModuleSpec | None:
    with _without_stand_in():
        return importlib.util.find_spec(_NAME)


def require(extra: str, purpose: str) -> None:
    with _without_stand_in():
        require_extra(extra, _NAME, purpose)


def load() -> Any:
    if real := _set_aside.get(_NAME):
        return real
    with _without_stand_in():
        return importlib.import_module(_NAME)


def put_stand_in_first() -> bool:
    """Returns whether that displaced the real one, which had been imported."""
    displaced = {} if _is_stand_in_imported() else _take_modules()
    _set_aside.update(displaced)
    sys.path[:] = [STAND_IN_FOLDER, *(entry for entry in sys.path if entry != STAND_IN_FOLDER)]
    return displaced.get(_NAME) is not None


@contextmanager
def _without_stand_in() -> Iterator[None]:
    """The real one imports its own parts by their full names, so it must be the one in `sys.modules` meanwhile."""
    with _lock:
        if STAND_IN_FOLDER not in sys.path and not _is_stand_in_imported():
            yield
            return
        stand_ins = _take_modules()
        sys.path[:] = [entry for entry in sys.path if entry != STAND_IN_FOLDER]
        sys.modules.update(_set_aside)
        try:
            yield
        finally:
            put_stand_in_first()
            sys.modules.update(stand_ins)


def _is_stand_in_imported() -> bool:
    return str(getattr(sys.modules.get(_NAME), "__file__", "")).startswith(STAND_IN_FOLDER)


def _take_modules() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == _NAME}
