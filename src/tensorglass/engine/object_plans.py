"""The schedules that an object file carries. It can't compile another when a call breaks an assumption."""

from __future__ import annotations

import functools
from collections import Counter
from contextlib import suppress

from tensorglass.engine import compiler
from tensorglass.engine.variants import with_names_apart
from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.ir.signature import TensorSpec
from tensorglass.progress import Progress
from tensorglass.runtime.device import Platform
from tensorglass.runtime.host import Cpu
from tensorglass.samples.fitting import list_names
from tensorglass.schedule.steps import CheckSizes, HostCall, Launch, Schedule, Step, walk
from tensorglass.sources.model_source import ModelSource
from tensorglass.sources.pins import Variant


def schedules(source: ModelSource, variant: Variant, cpu: Cpu, math: str, progress: Progress) -> list[Schedule]:
    """A speculative schedule and then, if a call could break its assumptions, one that assumes nothing."""
    planned = functools.partial(_schedule, source, Platform(cpu, 2, math), progress)  # two threads serve for any number
    usual = planned(variant)
    careful, apart = variant._replace(speculative=False), _with_all_names_apart(variant.inputs)
    if apart != variant.inputs:
        # A model that can't be compiled with these sizes apart has them checked to be equal.
        with suppress(ModelError):
            return [usual, planned(careful._replace(inputs=apart))]
    return [usual, planned(careful)] if any(map(_may_give_up, walk(usual.steps))) else [usual]


def _schedule(source: ModelSource, platform: Platform, progress: Progress, variant: Variant) -> Schedule:
    progress("reading", 0, 1)
    graph = source.read(variant, variant.speculative)
    with source.naming_errors():
        plan = compiler.schedule(graph, compiler.backend_for(platform, variant.speculative), progress).schedule
        _refuse_numpy_steps(plan)
    return plan


def _refuse_numpy_steps(plan: Schedule) -> None:
    steps = [step for step in walk(plan.steps) if isinstance(step, HostCall)]
    if layers := [layer for step in steps for layer in step.provenance]:
        operators = ", ".join(dict.fromkeys(layer.op_type for layer in layers))
        raise UnsupportedError(
            f"an object file can't hold {operators}, which runs in NumPy, at {list_names([x.name for x in layers])}; "
            "cut it from the model, or write a .tglass artefact"
        )
    if steps:
        raise UnsupportedError(f"an object file can't hold {steps[0].op.function}, which runs in NumPy")


def _may_give_up(step: Step) -> bool:
    """Whether the step can find an assumption broken."""
    if isinstance(step, Launch):
        return step.speculates
    return isinstance(step, CheckSizes) and step.op.kind == "assumption"


def _with_all_names_apart(specs: tuple[TensorSpec, ...]) -> tuple[TensorSpec, ...]:
    """A file's names for sizes are hints, so axes that it names alike may differ in a call."""
    uses: Counter[int | str] = Counter(size for spec in specs for size in spec.shape or () if isinstance(size, str))
    shared = [name for name, count in uses.items() if count > 1]
    return tuple(with_names_apart(spec, shared) for spec in specs)
