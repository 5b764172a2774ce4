"""The way of a model, from its source to a program. Only a cache miss imports this, and with it ONNX and a back end."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tensorglass.backends import objects
from tensorglass.engine.collector import collector_paused as collector_paused
from tensorglass.engine.origin import Origin
from tensorglass.engine.pins import Variant
from tensorglass.engine.variants import Progress as Progress
from tensorglass.ir import dims, ops
from tensorglass.ir.caches import find_caches
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph, Value
from tensorglass.ir.signature import NeedsInputShapesError, NotATensorError
from tensorglass.ir.structures import MARK
from tensorglass.ir.types import TensorType
from tensorglass.passes import pipeline
from tensorglass.passes.driver import Driver
from tensorglass.passes.forests import expand_forests
from tensorglass.passes.log import PassLog
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.device import Gpu, Platform
from tensorglass.runtime.program import Program
from tensorglass.schedule import graphs
from tensorglass.schedule.backend import Backend
from tensorglass.schedule.steps import Schedule

Taps = Callable[[Graph], Sequence[Value]]
"""Picks, in the fused graph, the values after which a traced run pauses. That changes no kernel."""


class Scheduled(NamedTuple):
    schedule: Schedule
    log: list[PassLog]


class Built(NamedTuple):
    program: Program
    weights: Array
    schedule: Schedule
    log: list[PassLog]


def backend_for(platform: Platform, optimistic: bool = True, shares_weights: bool = False) -> Backend[Any]:
    if isinstance(platform.processor, Gpu):
        from tensorglass.backends.gpu.backend import GpuBackend

        return GpuBackend(platform.processor, platform.math, optimistic)
    from tensorglass.backends.cpu.backend import CpuBackend
    from tensorglass.backends.cpu.isa import Target

    return CpuBackend(
        Target.of(platform.processor, platform.threads, optimistic)._replace(
            exact=platform.math == "exact", shares_weights=shares_weights
        )
    )


def read(origin: Origin, variant: Variant, optimistic: bool = False, in_parts: bool = False) -> Graph:
    """Only a caller that can run a failed call again may ask for an optimistic graph.

    Only one that deals with `ir.structures` may ask for outputs in parts.
    """
    with origin.naming_errors():
        types = input_types(variant)
        graph = origin.parsed.read(types, variant.values, optimistic, any_rank=in_parts)
        for name in graph.output_names:
            if MARK in name and not in_parts:
                raise NotATensorError(name.partition(MARK)[0])
        return graph


def input_types(variant: Variant) -> dict[str, TensorType]:
    types = {}
    for name, element, shape in variant.inputs:
        if shape is None:
            raise NeedsInputShapesError(f"input {name!r} has no declared rank")
        types[name] = TensorType(element, tuple(dims.symbol(d) if isinstance(d, str) else d for d in shape))
    return types


def optimise(
    graph: Graph,
    backend: Backend[Any],
    driver: Driver,
    progress: Progress,
    on_stage: Callable[[str, Graph], None] = lambda *_: None,
) -> None:
    """Rewrites `graph` in place. `on_stage` sees it at each stage, before the next one changes it."""
    stages = {"imported": (), "simplified": pipeline.SIMPLIFY, "fused": (*backend.passes(), *pipeline.FUSE)}
    for done, (stage, passes) in enumerate(stages.items()):
        progress("optimising", done, len(stages))
        driver.run(graph, passes)
        if stage == "simplified" and ops.Forest not in backend.lowerings:
            expand_forests(graph, driver)
        on_stage(stage, graph)


def schedule(
    graph: Graph,
    backend: Backend[Any],
    progress: Progress,
    on_stage: Callable[[str, Graph], None] = lambda *_: None,
    stateful: bool = False,
    taps: Taps = lambda _: (),
    on_kernel: Callable[[str], None] = lambda _: None,
) -> Scheduled:
    driver = Driver()
    optimise(graph, backend, driver, progress, on_stage)
    caches = find_caches(graph) if stateful else ()
    plan = graphs.lower(graph, backend, functools.partial(progress, "writing kernels"), caches, taps(graph), on_kernel)
    return Scheduled(plan, driver.log)


def build(
    graph: Graph,
    backend: Backend[Any],
    cache: Cache,
    progress: Progress,
    stateful: bool = False,
    taps: Taps = lambda _: (),
) -> Built:
    """Rewrites `graph` in place."""
    with objects.ObjectCode(backend.toolchain(), cache) as code:
        plan, log = schedule(graph, backend, progress, stateful=stateful, taps=taps, on_kernel=code.request)
        return Built(*objects.link(plan, backend, code, functools.partial(progress, "compiling kernels")), plan, log)
