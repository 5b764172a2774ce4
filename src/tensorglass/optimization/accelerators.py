"""The targets whose code another compiler makes. Neither can be timed here, so their times are estimates."""

from __future__ import annotations

import functools
import math
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tensorglass.conversion.converter import quiet_coremltools
from tensorglass.engine.devices import open_device
from tensorglass.engine.model import Model, compile
from tensorglass.errors import RunError
from tensorglass.files import atomic_write
from tensorglass.formats.coreml import writer as coreml
from tensorglass.formats.onnx.writer import save_model, write_model
from tensorglass.ir.copying import GraphCopy
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Graph
from tensorglass.ir.interpreter import Interpreter
from tensorglass.optimization.costs import Roofline
from tensorglass.optimization.recipes import FLOAT, Recipe
from tensorglass.optimization.targets import Built, Target
from tensorglass.progress import Progress
from tensorglass.quantize.masks import fit_masks_to_float16
from tensorglass.quantize.measures import outputs_of
from tensorglass.runtime.cache import Cache
from tensorglass.samples.datasets import Feeds, Samples
from tensorglass.samples.evaluation import run_samples
from tensorglass.sources.model_source import ModelSource
from tensorglass.sources.output_paths import naming_output
from tensorglass.sources.pins import pin
from tensorglass.targets.delegates.mixed import MixedModel
from tensorglass.targets.delegates.providers import find_delegate
from tensorglass.targets.placement import place
from tensorglass.targets.registry import find_target
from tensorglass.verification.precision import Float16Ranges

_RANGE_SAMPLES = 16
_HEADROOM = 2
"""Other inputs may give larger values, so a layer counts as overflowing if it comes within this factor."""


class Qnn(Target):
    """The HTP runs an op in integers only if all its tensors are, so a form applies to the whole graph."""

    name, suffixes, forms = "qnn", (".onnx", ".bin"), ("int8", "int16")
    needs_pins, is_uniform, unquantized = True, True, "float16"
    roofline = Roofline({"int8": 30e12, "int16": 15e12, FLOAT: 8e12}, 60e9)

    def promising(self, goal: str, is_bound_by_weights: bool, has_convolutions: bool) -> Sequence[str]:
        return "int8", "int16"

    def build(self, graph: Graph, recipe: Recipe, progress: Progress) -> Built:
        """The HTP computes a float model in float16, in which a huge mask would be infinite."""
        fit_masks_to_float16(graph := GraphCopy(graph).whole())
        options = {"soc": self._setting.soc} if self._setting.soc else {}
        path, target = Path(tempfile.mkdtemp(dir=self._setting.folder), "repaired.onnx"), find_target("qnn", **options)
        save_model(write_model(graph, self._setting.model.signature), written := path.with_name("written.onnx"))
        progress("repairing", 0, 1)
        predicted = place(written, target, confirm=False)
        if predicted.partitions != 1 or any(x.cause != "edge-quantization" for x in predicted.causes):
            place(written, target, confirm=False, fix=path, inputs=self._feeds)
        else:
            path = written
        obstacle, notes = target.unavailable(), list[str]()

        def write(output: Path) -> Sequence[Path]:
            is_binary = output.suffix.lower() == ".bin"
            placed = place(path, target, context_binary=output if is_binary else None)
            if is_binary and placed.context_binary is None:
                raise RunError(str(placed.provider_error))
            if not is_binary:
                with naming_output(output), path.open("rb") as source, atomic_write(output) as file:
                    shutil.copyfileobj(source, file)
            judge = "Qualcomm's compiler" if placed.confirmed else f"a prediction ({placed.unconfirmed})"
            notes.append(
                f"{judge} puts {placed.compute_share:.1%} of the work on the HTP; partitions: {placed.partitions}"
            )
            return [output]

        progress("compiling for the HTP", 0, 1)
        notes.append(
            f"errors are from our kernels, as {obstacle}" if obstacle else "errors are from Qualcomm's simulator"
        )
        model = compile(path) if obstacle else _on_the_htp(path, options)
        return Built(functools.partial(outputs_of, model), write, notes)

    finish = build

    def study(self, graph: Graph, samples: Samples, progress: Progress) -> None:
        self._feeds = samples[0].feeds


def _on_the_htp(path: Path, options: Mapping[str, str]) -> Model:
    cache, host = Cache(), open_device()
    provider = find_delegate("qnn", options, host.platform.threads)
    return MixedModel(ModelSource(path, cache), None, None, None, host, cache, None, provider, "allow")


class CoreMl(Target):
    """All that is not kept in float32 is computed in float16, as the Neural Engine needs."""

    name, suffixes, forms = "coreml", (".mlpackage",), ("weights4", "weights8", "float16")
    needs_pins = True
    roofline = Roofline(dict.fromkeys(forms, 15e12) | {FLOAT: 2e12}, 60e9)

    def promising(self, goal: str, is_bound_by_weights: bool, has_convolutions: bool) -> Sequence[str]:
        """Whether narrow weights are faster depends on the chip, so they are used only to save bytes."""
        return self.forms if goal == "size" or is_bound_by_weights else ("float16",)

    def study(self, graph: Graph, samples: Samples, progress: Progress) -> None:
        ranges, few = Float16Ranges(), samples[:: math.ceil(len(samples) / _RANGE_SAMPLES)]
        list(run_samples(functools.partial(ranges.include, graph), few, "looking for overflows", progress))
        problems = (x for x in ranges.problems(_HEADROOM) if x.kind != "underflow" and x.tensor != "constant")
        self._overflowing = frozenset(problem.name for problem in problems)

    def build(self, graph: Graph, recipe: Recipe, progress: Progress) -> Built:
        """Its errors are those of the program as it is read back, with each op's result rounded to its type."""
        exact = frozenset(name for name, form in recipe.layers.items() if form == FLOAT)
        precision = DType.F32 if len(exact) == len(recipe.layers) else DType.F16
        options = coreml.Options(precision, exact=exact, overflowing=self._overflowing)
        program = coreml.write_program(GraphCopy(graph).whole(), options, {})
        coreml.save_text(program, text := Path(tempfile.mkdtemp(dir=self._setting.folder), "model.mil"))
        source = ModelSource(text, Cache(enabled=False))
        pinned = pin(source.signature(), None, None, None)
        read_back = source.read(pinned)

        def run(feeds: Feeds) -> list[Array]:
            pairs = zip(pinned.inputs, graph.input_names, strict=True)
            given = {spec.name: np.atleast_1d(feeds[name]).astype(spec.dtype) for spec, name in pairs}
            outputs = Interpreter(round_each_op=True).run(read_back, given).values()
            return [y.astype(value.dtype.numpy) for y, value in zip(outputs, graph.outputs, strict=True)]

        def write(output: Path) -> Sequence[Path]:
            with quiet_coremltools() as coremltools, naming_output(output):
                return coreml.save_package(program, output, coremltools, self._setting.model.signature.metadata)

        kept = f"{len(self._overflowing)} of the layers overflow float16 or nearly do, and stay in float32"
        notes = [kept] if self._overflowing and precision is DType.F16 else []
        renamed = [f"{old!r} is named {new!r}" for old, new in program.renamed.items()]
        return Built(
            run,
            write,
            [*notes, *program.notes, *renamed, "errors are from a simulation of float16, and not from Core ML"],
        )

    finish = build
