"""What a model is, and what each stage of compilation made of it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensorglass.collector import collector_paused
from tensorglass.engine import compiler
from tensorglass.engine.devices import (
    USUAL_ARCHITECTURES,
    architecture_here,
    gpu_platform,
    is_card,
    math_on,
    open_device,
)
from tensorglass.engine.structures import input_specs, output_specs, spec_to_json
from tensorglass.errors import InputError
from tensorglass.formats.parsed import IncompleteModelError
from tensorglass.ir.dims import Dim
from tensorglass.ir.graph import Graph, Node
from tensorglass.ir.printer import format_graph
from tensorglass.ir.signature import TensorSpec
from tensorglass.json_data import to_json_data
from tensorglass.progress import Progress, silent
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.device import Platform
from tensorglass.schedule.planner import plan_memory
from tensorglass.schedule.steps import HostCall, ReadSizes, format_steps, walk
from tensorglass.sources.model_source import ModelSource, Source
from tensorglass.sources.pins import Variant, pin

STAGES = ("imported", "simplified", "fused", "scheduled", "kernels")


@dataclass(frozen=True)
class PassSummary:
    name: str
    nodes_before: int
    nodes_after: int
    fired: dict[str, int]
    declined: dict[str, int]
    """How often each rule declined, for each reason."""


@dataclass(frozen=True)
class Inspection:
    """A figure that depends on symbolic sizes is given as the text of its expression."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    ops: dict[str, int]
    parameters: int
    parameter_bytes: int
    flops: int | str
    """With each loop's body and both sides of each branch counted once."""
    arena_bytes: int | str
    kernels: int
    numpy_steps: tuple[str, ...]
    passes: tuple[PassSummary, ...]
    stage_text: str | None
    incomplete: str | None = None
    """Why the model can't be run, if it lacks its weights or types. Then only the first three fields say anything."""
    device: str = "cpu"
    processor: str = ""
    """The instruction set or the architecture that the kernels were written for."""
    math: str = "default"
    """The math that is really used."""
    math_note: str = ""
    host_reads: tuple[str, ...] = ()
    """The layers that need a size or a condition from data. On a GPU, the host stops to wait for each."""

    def to_json(self) -> dict[str, Any]:
        ports = {"inputs": [*map(spec_to_json, self.inputs)], "outputs": [*map(spec_to_json, self.outputs)]}
        return {**to_json_data(self), **ports}


def inspect(
    source: Source,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    values: Mapping[str, Any] | None = None,
    *,
    stage: str | None = None,
    progress: Progress | None = None,
    device: str = "cpu",
    math: str | None = None,
    arch: str | None = None,
) -> Inspection:
    """Take a model through every stage short of machine code. With `stage`, keep that one's text.

    For the devices "cuda" and "rocm" no GPU is needed: `arch` defaults to this machine's, or else to sm_90 or gfx942.
    """
    if stage is not None and stage not in STAGES:
        raise InputError(f"there is no stage {stage!r}; the stages are {', '.join(STAGES)}")
    model_source = ModelSource(source, Cache(enabled=False))
    signature, math = None, model_source.math if math is None else math
    platform = _platform(device, math, arch)
    try:
        signature = model_source.signature(in_parts=True)
        result = _compiled(model_source, pin(signature, shapes, dims, values), platform, stage, progress or silent)
    except IncompleteModelError as error:
        if stage is not None:
            raise
        inputs, outputs = signature[:2] if signature else ((), ())
        return Inspection(inputs, outputs, model_source.parsed.op_counts(), 0, 0, 0, 0, 0, (), (), None, str(error))
    note = math if math == platform.math else f"{platform.math}, as this device gains nothing by {math}"
    return dataclasses.replace(result, device=device, processor=platform.name, math=platform.math, math_note=note)


def _platform(device: str, math: str, arch: str | None) -> Platform:
    math_on(device, math)
    if arch is None and is_card(device):
        arch = architecture_here(device) or USUAL_ARCHITECTURES[device.partition(":")[0]]
    return open_device(device, math=math).platform if arch is None else gpu_platform(device, arch, math)


def _compiled(
    source: ModelSource, variant: Variant, platform: Platform, stage: str | None, progress: Progress
) -> Inspection:
    texts: dict[str | None, str] = {}

    def keep_text(name: str, graph: Graph) -> None:
        if name == stage:
            texts[name] = format_graph(graph)

    with collector_paused(), source.naming_errors():
        graph = source.read(variant, speculative=True, in_parts=True)
        weights = [value.data for value in graph.constants() if value.data.size > 1]
        plan, log = compiler.schedule(graph, compiler.backend_for(platform), progress, keep_text)
    if stage == "scheduled":
        texts[stage] = format_steps(plan.steps)
    elif stage == "kernels":
        texts[stage] = "\n\n".join(dict.fromkeys(launch.source for launch in plan.launches()))
    memory, launches = plan_memory(plan), plan.launches(distinct=True)

    def layers(kind: type[HostCall | ReadSizes]) -> tuple[str, ...]:
        steps = (step for step in walk(plan.steps) if isinstance(step, kind))
        return tuple(f"{layer.op_type} {layer.name}" for step in steps for layer in step.provenance)

    structures = source.signature(in_parts=True).structures
    return Inspection(
        inputs=input_specs(variant.inputs, structures),
        outputs=output_specs(
            [TensorSpec(name, t.dtype, tuple(map(_shown, t.shape))) for name, t in plan.outputs], structures
        ),
        ops=source.parsed.op_counts(),
        parameters=sum(data.size for data in weights),
        parameter_bytes=sum(data.nbytes for data in weights),
        flops=_shown(sum(map(_flops, graph.walk()))),
        arena_bytes=_shown(memory.arena_bytes if isinstance(memory.arena_bytes, int) else memory.peak_bytes),
        kernels=len(launches),
        numpy_steps=layers(HostCall),
        host_reads=tuple(dict.fromkeys(layers(ReadSizes))),
        passes=tuple(PassSummary(p.name, p.nodes_before, p.nodes_after, p.fired(), p.declined()) for p in log),
        stage_text=texts.get(stage),
    )


def _shown(dim: Dim) -> int | str:
    return dim if isinstance(dim, int) else str(dim)


def _flops(node: Node) -> Dim:
    """By the op's definition. A kernel that uses Winograd's algorithm does fewer."""
    return node.op.flops([value.type for value in node.inputs], node.output.type) if len(node.outputs) == 1 else 0
