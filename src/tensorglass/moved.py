"""Keeps the pickles of earlier releases readable. A pickle names each class by the module that it was in."""

from __future__ import annotations

import importlib
from importlib.machinery import ModuleSpec
from types import ModuleType

_NEW_HOMES = {
    "tensorglass.aot.workflow": "tensorglass.engine.object_files",
    "tensorglass.engine.conversion": "tensorglass.conversion.converter",
    "tensorglass.observe.archive": "tensorglass.reporting.archive",
    "tensorglass.observe.report": "tensorglass.reporting.report",
    "tensorglass.observe.verify.results": "tensorglass.verification.results",
    "tensorglass.quantize.images": "tensorglass.samples.images",
    "tensorglass.targets.repair.workflow": "tensorglass.targets.repair.repairer",
}


class MovedModules:
    """An import hook, which is asked only for a module that no file provides."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_moved = any(f"{old}.".startswith(f"{name}.") for old in _NEW_HOMES)
        return ModuleSpec(name, self, is_package=True) if is_moved else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if home := _NEW_HOMES.get(module.__name__):
            vars(module)["__getattr__"] = importlib.import_module(home).__getattribute__
