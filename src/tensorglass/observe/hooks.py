"""What is recorded at each call to PyTorch, torchao and ExecuTorch."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Mapping
from types import FrameType
from typing import Any

from tensorglass.observe.patching import Call, Hook
from tensorglass.observe.recorder import ScriptRecorder

_LIBRARIES = ("torch.", "torchao.", "executorch.")
_HELPERS = ("executorch.examples.", "executorch.extension.", "executorch.export.")
"""These packages export the user's model. The rest of each library exports only its own patterns."""

_LOWER = "to_edge_transform_and_lower"
_TRANSFORM, _TO_BACKEND = "EdgeProgramManager.transform", "EdgeProgramManager.to_backend"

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
        """The intercepted functions that are running, the outermost first."""
        self.has_edge = False
        """Whether the lowering under way has had its edge graph recorded."""


class Hooks:
    def __init__(self, recorder: ScriptRecorder) -> None:
        self._recorder, self._calls = recorder, _Calls()

    def table(self) -> dict[str, dict[str, Hook]]:
        quantizing = {"prepare_pt2e": self._prepare, "prepare_qat_pt2e": self._prepare, "convert_pt2e": self._convert}
        handlers: Mapping[str, Mapping[str, Hook]] = {
            "torch.export": {"export": self._export, "export_for_training": self._export},
            "torchao.quantization.pt2e.quantize_pt2e": quantizing,
            "torch.ao.quantization.quantize_pt2e": quantizing,
            "executorch.exir.program._program": {
                "to_edge": self._to_edge,
                _LOWER: self._lower,
                _TRANSFORM: functools.partial(self._edge_step, "transformed"),
                _TO_BACKEND: functools.partial(self._edge_step, "partitioned"),
                "EdgeProgramManager.to_executorch": functools.partial(self._after, "executorch"),
            },
        }
        return {
            module: {name: functools.partial(self._intercept, name, handler) for name, handler in own.items()}
            for module, own in handlers.items()
        }

    def _intercept(self, name: str, handler: Hook, call: Call) -> Any:
        """A call inside another is not recorded, except for the steps that a lowering itself takes."""
        is_recorded = not self._calls.open or (self._calls.open == [_LOWER] and name in (_TRANSFORM, _TO_BACKEND))
        self._calls.open.append(name)
        try:
            return handler(call) if is_recorded else call()
        finally:
            self._calls.open.pop()

    def _export(self, call: Call) -> Any:
        self._record("exported", program := call(), source=_first_argument(call, "mod"))
        return program

    def _prepare(self, call: Call) -> Any:
        self._record_if_unseen(_first_argument(call, "model"))
        self._record("annotated", prepared := call(), taps=True)
        return prepared

    def _convert(self, call: Call) -> Any:
        self._recorder.untap(model := _first_argument(call, "model"))
        self._record("calibrated", model)
        return self._after("quantized", call)

    def _to_edge(self, call: Call) -> Any:
        self._record_if_unseen(_first_argument(call, "programs"))
        return self._after("edge", call)

    def _lower(self, call: Call) -> Any:
        self._calls.has_edge = False
        self._record_if_unseen(_first_argument(call, "programs"))
        manager = call()
        if not self._calls.has_edge:
            self._record("edge", manager)
        return manager

    def _edge_step(self, name: str, call: Call) -> Any:
        if _LOWER in self._calls.open and not self._calls.has_edge:
            self._calls.has_edge = True
            self._record("edge", call.args[0])
        return self._after(name, call)

    def _after(self, name: str, call: Call) -> Any:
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


def _first_argument(call: Call, name: str) -> Any:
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
