"""The way of a model, from its source to a program. Only a cache miss imports this, and with it ONNX and LLVM."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from tensorglass.cpu import backend, lowering, rules
from tensorglass.cpu.isa import Target
from tensorglass.cpu.objects import ObjectCode
from tensorglass.cpu.schedule import Schedule
from tensorglass.engine.collector import collector_paused as collector_paused
from tensorglass.engine.origin import Origin
from tensorglass.engine.pins import Variant
from tensorglass.engine.self_check import trusted_cpu
from tensorglass.engine.variants import Progress as Progress
from tensorglass.ir import dims
from tensorglass.ir.caches import find_caches
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph
from tensorglass.ir.signature import NeedsInputShapesError
from tensorglass.ir.types import TensorType
from tensorglass.passes import pipeline
from tensorglass.passes.driver import Driver
from tensorglass.passes.log import PassLog
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.program import Program


class Scheduled(NamedTuple):
    schedule: Schedule
    log: list[PassLog]


def host_target(threads: int, optimistic: bool = True) -> Target:
    return Target.of(trusted_cpu(Cache()), threads, optimistic)


def read(origin: Origin, variant: Variant, optimistic: bool = False) -> Graph:
    """Only a caller that can run a failed call again may ask for an optimistic graph."""
    with origin.naming_errors():
        types = input_types(variant)
        return origin.parsed.read(types, variant.values, optimistic)


def input_types(variant: Variant) -> dict[str, TensorType]:
    types = {}
    for name, element, shape in variant.inputs:
        if shape is None:
            raise NeedsInputShapesError(f"input {name!r} has no declared rank")
        types[name] = TensorType(element, tuple(dims.symbol(d) if isinstance(d, str) else d for d in shape))
    return types


def optimise(
    graph: Graph,
    target: Target,
    driver: Driver,
    progress: Progress,
    on_stage: Callable[[str, Graph], None] = lambda *_: None,
) -> None:
    """Rewrites `graph` in place. `on_stage` sees it at each stage, before the next one changes it."""
    stages = {"imported": (), "simplified": pipeline.SIMPLIFY, "fused": (*rules.passes(target), *pipeline.FUSE)}
    for done, (stage, passes) in enumerate(stages.items()):
        progress("optimising", done, len(stages))
        driver.run(graph, passes)
        on_stage(stage, graph)


def schedule(
    graph: Graph,
    target: Target,
    progress: Progress,
    on_stage: Callable[[str, Graph], None] = lambda *_: None,
    stateful: bool = False,
    on_kernel: Callable[[str], None] = lambda _: None,
) -> Scheduled:
    driver = Driver()
    optimise(graph, target, driver, progress, on_stage)
    caches = find_caches(graph) if stateful else ()
    plan = lowering.lower(graph, target, functools.partial(progress, "writing kernels"), caches, (), on_kernel)
    return Scheduled(plan, driver.log)


def build(
    graph: Graph, target: Target, cache: Cache, progress: Progress, stateful: bool = False
) -> tuple[Program, Array]:
    with ObjectCode(target.isa, cache) as objects:
        plan = schedule(graph, target, progress, stateful=stateful, on_kernel=objects.request).schedule
        return backend.build_from(plan, objects, functools.partial(progress, "compiling kernels"))
