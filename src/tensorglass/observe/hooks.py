"""What is recorded at each call to PyTorch, torchao and ExecuTorch."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from tensorglass.observe.patching import Hook
from tensorglass.observe.recorder import ScriptRecorder

_LIBRARIES = ("torch.", "torchao.", "executorch.")
_HELPERS = ("executorch.examples.", "executorch.extension.", "executorch.export.")
"""These packages export the user's model. The rest of each library exports only its own patterns."""

_DESCRIPTIONS = {
    "exported": "What torch.export.export made of the module.",
    "annotated": "After prepare_pt2e: batch norms are folded, and observers placed.",
    "calibrated": "Before convert_pt2e: the observers have seen the data.",
    "quantized": "After convert_pt2e.",
    "edge": "In the edge dialect, before any transform or partitioner.",
    "transformed": "After the edge transforms.",
    "partitioned": "After a partitioner. Delegated nodes are shown, and run, as their back end received them.",
    "executorch": "The .pte, measured in ExecuTorch's own runtime.",
}


class _Calls(threading.local):
    def __init__(self) -> None:
        self.open: list[str] = []
        self.has_edge = False
        """Whether the lowering under way has shown its edge graph."""


class Hooks:
    def __init__(self, recorder: ScriptRecorder) -> None:
        self._recorder, self._calls = recorder, _Calls()

    def table(self) -> dict[str, dict[str, Hook]]:
        def hook(handler: Hook) -> Hook:
            return functools.partial(self._intercept, handler)

        quantizing = {
            "prepare_pt2e": hook(self._prepare),
            "prepare_qat_pt2e": hook(self._prepare),
            "convert_pt2e": hook(self._convert),
        }
        return {
            "torch.export": {"export": hook(self._export), "export_for_training": hook(self._export)},
            "torchao.quantization.pt2e.quantize_pt2e": quantizing,
            "torch.ao.quantization.quantize_pt2e": quantizing,
            "executorch.exir.program._program": {
                "to_edge": hook(self._to_edge),
                "to_edge_transform_and_lower": hook(self._lower),
                "EdgeProgramManager.transform": functools.partial(self._edge_step, "transformed"),
                "EdgeProgramManager.to_backend": functools.partial(self._edge_step, "partitioned"),
                "EdgeProgramManager.to_executorch": hook(functools.partial(self._after, "executorch")),
            },
        }

    def _intercept(self, handler: Hook, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self._calls.open:
            with self._inside("nested"):
                return function(*args, **kwargs)
        with self._inside("lower" if handler == self._lower else "call"):
            return handler(functools.partial(function, *args, **kwargs))

    def _edge_step(self, name: str, function: Callable[..., Any], /, manager: Any, *args: Any, **kwargs: Any) -> Any:
        """These two are stages of `to_edge_transform_and_lower` as well as calls of their own."""
        if self._calls.open != ["lower"]:
            return self._intercept(functools.partial(self._after, name), function, manager, *args, **kwargs)
        with self._inside("call"):
            if not self._calls.has_edge:
                self._calls.has_edge = True
                self._record("edge", manager)
            return self._after(name, functools.partial(function, manager, *args, **kwargs))

    @contextmanager
    def _inside(self, call: str) -> Iterator[None]:
        self._calls.open.append(call)
        try:
            yield
        finally:
            self._calls.open.pop()

    def _export(self, call: functools.partial[Any]) -> Any:
        self._record("exported", program := call(), source=_first_argument(call, "mod"))
        return program

    def _prepare(self, call: functools.partial[Any]) -> Any:
        self._record_if_unseen(_first_argument(call, "model"))
        self._record("annotated", prepared := call(), taps=True)
        return prepared

    def _convert(self, call: functools.partial[Any]) -> Any:
        self._recorder.untap(model := _first_argument(call, "model"))
        self._record("calibrated", model)
        return self._after("quantized", call)

    def _to_edge(self, call: functools.partial[Any]) -> Any:
        self._record_if_unseen(_first_argument(call, "programs"))
        return self._after("edge", call)

    def _lower(self, call: functools.partial[Any]) -> Any:
        self._calls.has_edge = False
        self._record_if_unseen(_first_argument(call, "programs"))
        manager = call()
        if not self._calls.has_edge:
            self._record("edge", manager)
        return manager

    def _after(self, name: str, call: functools.partial[Any]) -> Any:
        self._record(name, result := call(), partitioned=name in ("partitioned", "executorch"))
        return result

    def _record_if_unseen(self, graphs: Any) -> None:
        """A program that was loaded, or exported before we watched, is the reference for what is made of it."""
        for graph in graphs.values() if isinstance(graphs, dict) else [graphs]:
            self._record("exported", graph, source=graph, only_if_new=True)

    def _record(self, name: str, graph: Any, **options: Any) -> None:
        """Whatever goes wrong here is our failure, and must not become the script's."""
        try:
            self._recorder.add(name, _DESCRIPTIONS[name], graph, only_if_known=_is_a_librarys_own(), **options)
        except Exception as error:
            self._recorder.notes.append(f"The stage {name!r} could not be recorded: {type(error).__name__}: {error}")


def _first_argument(call: functools.partial[Any], name: str) -> Any:
    return call.args[0] if call.args else call.keywords.get(name)


def _is_a_librarys_own() -> bool:
    """Whether the outermost call that was intercepted came from a library, and not from the user."""
    frame: FrameType | None = sys._getframe()
    caller = ""
    while frame:
        if frame.f_code.co_filename == "<tensorglass>" and frame.f_back:
            caller = f"{frame.f_back.f_globals.get('__name__')}."
        frame = frame.f_back
    return caller.startswith(_LIBRARIES) and not caller.startswith(_HELPERS)
