"""Where the result is to run: its forms, how a candidate is run and timed, and how it is written."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

from tensorglass.compare.pinned_model import PinnedModel
from tensorglass.engine.devices import architecture_here, open_device
from tensorglass.engine.graphs import CompiledGraph
from tensorglass.engine.model import Model, compile
from tensorglass.engine.saving import compile_artefact
from tensorglass.formats.onnx.writer import save_model, write_model
from tensorglass.ir.graph import Graph
from tensorglass.optimization.costs import Roofline
from tensorglass.optimization.recipes import FLOAT, Recipe
from tensorglass.progress import Progress
from tensorglass.quantize.measures import outputs_of
from tensorglass.quantize.scoring import Run
from tensorglass.samples.datasets import Samples


class Built(NamedTuple):
    run: Run
    write: Callable[[Path], Sequence[Path]] | None = None
    """None for a stand-in, which is quicker to build than what would be written."""
    notes: Sequence[str] = ()


class Setting(NamedTuple):
    model: PinnedModel
    original: Model
    """On the CPU."""
    folder: Path
    """For temporary files."""
    soc: str | None
    arch: Sequence[str]


class Target:
    """The CPU. Each other target is a subclass."""

    name: ClassVar[str] = "cpu"
    suffixes: ClassVar[Sequence[str]] = (".onnx", ".tglass")
    forms: ClassVar[Sequence[str]] = (
        "per-token",
        "int8",
        "int4",
        "weights8",
        "float16",
        "dynamic",
        "weights4",
        "int16",
    )
    """All that a recipe may name, beside float32."""
    needs_pins: ClassVar[bool] = False
    is_uniform: ClassVar[bool] = False
    """All its layers take one form, and its forms are listed from the cheapest on."""
    unquantized: ClassVar[str] = FLOAT
    """What it computes a layer in that is left as it was."""
    roofline: Roofline | None = None
    """Set if it can't be timed."""

    def __init__(self, setting: Setting) -> None:
        self._setting, self.original = setting, setting.original

    def promising(self, goal: str, is_bound_by_weights: bool, has_convolutions: bool) -> Sequence[str]:
        """The forms to search among, the likeliest first. Narrow weights save time only where reading them takes it."""
        if is_bound_by_weights:
            return "int4", "per-token", "float16"
        bytes_first = ("int8", "per-token") if has_convolutions else ("per-token", "int8")
        return (*bytes_first, "float16") if goal == "speed" else (bytes_first[0], "int4", "weights8", "float16")

    def study(self, graph: Graph, samples: Samples, progress: Progress) -> None:
        """It may look at the float model first."""

    def build(self, graph: Graph, recipe: Recipe, progress: Progress) -> Built:
        device = open_device(self.original.device, self.original.threads)
        return Built(CompiledGraph(graph, device, progress).run)

    def finish(self, graph: Graph, recipe: Recipe, progress: Progress) -> Built:
        """The file that will be written is what is checked."""
        written, threads = write_model(graph, self._setting.model.signature), self.original.threads

        def write(path: Path) -> Sequence[Path]:
            if path.suffix.lower() == ".onnx":
                return save_model(written, path)
            compile_artefact(written, path, device=self.name, arch=self._setting.arch, progress=progress)
            return [path]

        model = compile(written, threads=threads, progress=progress, device=self.original.device)
        return Built(functools.partial(outputs_of, model), write)


class Cuda(Target):
    """The int8 forms are left out, as their speed on a GPU has not been measured."""

    name = "cuda"
    forms = ("float16-math", "weights4", "weights8", "float16")

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        if architecture_here("cuda"):
            model = setting.model
            self.original = compile(model.given, model.shapes, model.dims, model.values, device="cuda")
        else:
            self.roofline = Roofline(dict.fromkeys([FLOAT, *self.forms], 50e12) | {"float16-math": 300e12}, 2e12)

    def promising(self, goal: str, is_bound_by_weights: bool, has_convolutions: bool) -> Sequence[str]:
        return "weights4", "weights8", "float16-math"
