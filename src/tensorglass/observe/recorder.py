"""Takes snapshots while a script runs. Nothing is run or measured until it has finished."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tensorglass.errors import InputError
from tensorglass.observe.lineage import Family, Lineage
from tensorglass.observe.snapshot import GraphSnapshot

if TYPE_CHECKING:
    from tensorglass.observe.fx import WeightCopies


class ScriptRecorder:
    def __init__(self, samples: int) -> None:
        self.lineage = Lineage()
        self.notes: list[str] = []
        self._samples = samples
        self._taps: list[tuple[object, Callable[[], None]]] = []
        self._lock = threading.RLock()

    def add(
        self,
        name: str,
        description: str,
        graph: Any,
        *,
        source: object = None,
        example: Sequence[Any] | None = None,
        taps: bool = False,
        partitioned: bool = False,
        only_if_new: bool = False,
        only_if_known: bool = False,
    ) -> None:
        """Adds a stage for each method. With `taps`, the inputs that the module is given from now on are kept.

        A graph is known if it derives from one that has been recorded.
        """
        with self._lock:
            for method, snapshot in self._snapshots(graph):
                is_known = self.lineage.ancestors_of(snapshot) is not None
                if only_if_new if is_known else only_if_known:
                    continue
                if example is not None:
                    snapshot.example = snapshot.inputs_from(example) if isinstance(example, list | tuple) else None
                    if snapshot.example is None:
                        raise InputError(f"the inputs of {name!r} must be a list with a tensor for each of its inputs")
                snapshot.is_partitioned |= partitioned
                title = "re-exported" if is_known and source is not None else name
                title += "" if method == "forward" else f" ({method})"
                stage = self.lineage.add(title, description, snapshot, source)
                if taps:
                    from tensorglass.observe.capture import InputTap

                    tap = InputTap(functools.partial(self._keep, stage.family, snapshot))
                    self._taps.append((graph, graph.register_forward_pre_hook(tap, with_kwargs=True).remove))

    def untap(self, module: object = None) -> None:
        """Stops keeping the inputs of `module`, or by default of every module."""
        for tapped, remove in self._taps:
            if module is None or tapped is module:
                remove()

    def _keep(self, family: Family, snapshot: GraphSnapshot, arguments: list[Any]) -> None:
        if len(family.calibration) < self._samples and (inputs := snapshot.inputs_from(arguments)) is not None:
            family.calibration.append(inputs)

    def _snapshots(self, graph: Any) -> Iterator[tuple[str, GraphSnapshot]]:
        if isinstance(graph, str | bytes | os.PathLike) or _is_instance(graph, "onnx", "ModelProto"):
            from tensorglass.observe.imported import ImportedSnapshot

            yield "forward", ImportedSnapshot(graph)
        elif _is_instance(graph, "torch.export", "ExportedProgram") or _is_instance(graph, "torch.fx", "GraphModule"):
            from tensorglass.observe.fx import FxSnapshot

            yield "forward", FxSnapshot(graph, self._weights)
        elif _is_instance(graph, "executorch.exir", "EdgeProgramManager"):
            for method in sorted(graph.methods):
                yield from ((method, snapshot) for _, snapshot in self._snapshots(graph.exported_program(method)))
        elif _is_instance(graph, "executorch.exir", "ExecutorchProgramManager"):
            from tensorglass.observe.pte import PteSnapshot

            yield from ((method, PteSnapshot(graph, method, self._weights)) for method in sorted(graph.methods))
        elif _is_instance(graph, "torch.onnx", "ONNXProgram"):
            yield from self._snapshots(graph.model_proto)
        elif _is_instance(graph, "torch.nn", "Module"):
            raise InputError("a module has no graph until it is exported; record torch.export.export(module, inputs)")
        else:
            raise InputError(
                f"a {type(graph).__name__} can't be recorded; give an ExportedProgram, an FX GraphModule, an "
                "ExecuTorch program manager, an ONNX model or a model's path"
            )

    @functools.cached_property
    def _weights(self) -> WeightCopies:
        from tensorglass.observe.fx import WeightCopies

        return WeightCopies()


def _is_instance(value: object, module: str, name: str) -> bool:
    """This imports nothing: if the module is not loaded, the value can't be one of its instances."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
