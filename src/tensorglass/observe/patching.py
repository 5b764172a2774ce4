"""Intercepts a library's functions under every name that they have, from the moment that they exist."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from importlib.machinery import ModuleSpec
from types import CodeType, FunctionType, ModuleType
from typing import Any, Self, TypeAlias

Call: TypeAlias = functools.partial[Any]
"""The original function, bound to the arguments that it was called with."""
Hook: TypeAlias = Callable[[Call], Any]


class Patches:
    """Holds hooks by module and dotted name. It imports nothing, and patches a module once it is loaded."""

    def __init__(self, hooks: Mapping[str, Mapping[str, Hook]]) -> None:
        self._hooks, self._undo = hooks, ExitStack()

    def __enter__(self) -> Self:
        sys.meta_path.insert(0, self)
        for name in self._hooks:
            if module := sys.modules.get(name):
                self._apply(module)
        return self

    def __exit__(self, *exception: object) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)
        self._hooks = {}
        self._undo.close()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._hooks:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if spec.loader:
                    spec.loader = _PatchingLoader(spec.loader, self._apply)  # type: ignore[assignment]
                return spec
        return None

    def _apply(self, module: ModuleType) -> None:
        for path, hook in self._hooks.get(module.__name__, {}).items():
            found: object = module
            for name in path.split("."):
                found = getattr(found, name, None)
            if isinstance(found, FunctionType):  # not every release has each
                self._undo.callback(_divert(found, hook))


class _PatchingLoader:
    def __init__(self, loader: Any, on_load: Callable[[ModuleType], None]) -> None:
        self._loader, self._on_load = loader, on_load

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._on_load(module)


def _divert(function: FunctionType, hook: Hook) -> Callable[[], None]:
    """Sends the calls of `function` to `hook`, and returns a function that undoes that.

    The function's code is swapped, and not its name: `from library import function` may have run already, and a wrapper
    that such a line had copied could never be taken back.
    """
    code, keywords, attributes = function.__code__, function.__kwdefaults__, dict(vars(function))
    original = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, function.__closure__)
    original.__kwdefaults__ = keywords
    vars(function)["__signature__"] = inspect.signature(function)
    function.__kwdefaults__ = {
        "_tensorglass_hook": lambda args, kwargs: hook(functools.partial(original, *args, **kwargs))
    }
    function.__code__ = _trampoline(len(code.co_freevars))

    def restore() -> None:
        function.__code__, function.__kwdefaults__, function.__dict__ = code, keywords, attributes

    return restore


@functools.cache
def _trampoline(cells: int) -> CodeType:
    """Python lets a function take only code that has as many free variables as its own."""
    names = ", ".join(f"cell{number}" for number in range(cells))
    source = (
        f"def enclose({names}):\n"
        f"    def observed(*args, _tensorglass_hook, **kwargs):\n"
        f"        [{names}]\n"
        f"        return _tensorglass_hook(args, kwargs)\n"
        f"    return observed\n"
    )
    scope: dict[str, Any] = {}
    exec(compile(source, "<tensorglass>", "exec"), scope)
    code: CodeType = scope["enclose"](*[None] * cells).__code__
    return code
