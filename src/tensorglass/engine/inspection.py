"""What a model is, and what each stage of compilation made of it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensorglass.engine import compiler
from tensorglass.engine.devices import open_device
from tensorglass.engine.origin import Origin, Source
from tensorglass.engine.pins import Variant, pin
from tensorglass.engine.variants import Progress, silent
from tensorglass.errors import InputError
from tensorglass.formats.source import IncompleteModelError
from tensorglass.ir.dims import Dim
from tensorglass.ir.graph import Graph
from tensorglass.ir.printer import format_graph
from tensorglass.ir.signature import TensorSpec
from tensorglass.runtime.cache import Cache
from tensorglass.schedule.planner import plan_memory
from tensorglass.schedule.steps import HostCall, format_steps, walk

STAGES = ("imported", "simplified", "fused", "scheduled")


@dataclass(frozen=True)
class PassSummary:
    name: str
    nodes_before: int
    nodes_after: int
    fired: dict[str, int]
    declined: dict[str, int]
    """By rule and reason."""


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

    def to_json(self) -> dict[str, Any]:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        for side in ("inputs", "outputs"):
            fields[side] = [{"name": s.name, "dtype": s.element.label, "shape": _listed(s.shape)} for s in fields[side]]
        return fields | {"numpy_steps": list(self.numpy_steps), "passes": list(map(dataclasses.asdict, self.passes))}


def inspect(
    source: Source,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    values: Mapping[str, Any] | None = None,
    *,
    stage: str | None = None,
    progress: Progress | None = None,
) -> Inspection:
    """Take a model through every stage short of machine code. With `stage`, keep that one's text."""
    if stage is not None and stage not in STAGES:
        raise InputError(f"there is no stage {stage!r}; the stages are {', '.join(STAGES)}")
    origin = Origin(source, Cache(enabled=False))
    signature = None
    try:
        signature = origin.signature()
        return _compiled(origin, pin(signature, shapes, dims, values), stage, progress or silent)
    except IncompleteModelError as error:
        if stage is not None:
            raise
        inputs, outputs = signature[:2] if signature else ((), ())
        return Inspection(inputs, outputs, origin.parsed.op_counts(), 0, 0, 0, 0, 0, (), (), None, str(error))


def _compiled(origin: Origin, variant: Variant, stage: str | None, progress: Progress) -> Inspection:
    texts: dict[str | None, str] = {}

    def keep_text(name: str, graph: Graph) -> None:
        if name == stage:
            texts[name] = format_graph(graph)

    with compiler.collector_paused(), origin.naming_errors():
        graph = compiler.read(origin, variant, optimistic=True)
        weights = [value.data for value in graph.constants() if value.data.size > 1]
        backend = compiler.backend_for(open_device().platform)
        plan, log = compiler.schedule(graph, backend, progress, keep_text)
    if stage == "scheduled":
        texts[stage] = format_steps(plan.steps)
    memory = plan_memory(plan)
    host_calls = [step for step in walk(plan.steps) if isinstance(step, HostCall)]
    return Inspection(
        inputs=variant.inputs,
        outputs=tuple(TensorSpec(name, t.dtype, tuple(map(_shown, t.shape))) for name, t in plan.outputs),
        ops=origin.parsed.op_counts(),
        parameters=sum(data.size for data in weights),
        parameter_bytes=sum(data.nbytes for data in weights),
        flops=_shown(sum(launch.flops for launch in plan.launches())),
        arena_bytes=_shown(memory.arena_bytes if isinstance(memory.arena_bytes, int) else memory.peak_bytes),
        kernels=len(plan.launches()),
        numpy_steps=tuple(f"{layer.op_type} {layer.name}" for step in host_calls for layer in step.origins),
        passes=tuple(PassSummary(p.name, p.nodes_before, p.nodes_after, p.fired(), p.declined()) for p in log),
        stage_text=texts.get(stage),
    )


def _listed(shape: tuple[int | str, ...] | None) -> list[int | str] | None:
    return None if shape is None else list(shape)


def _shown(dim: Dim) -> int | str:
    return dim if isinstance(dim, int) else str(dim)
