"""Turns a graph into a program: passes, then a schedule, then machine code. A warm start never imports this."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tensorglass.backends import objects
from tensorglass.ir import dims, ops
from tensorglass.ir.caches import find_caches
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph, Value
from tensorglass.ir.signature import SAMPLING
from tensorglass.passes import batching, pipeline, sampling
from tensorglass.passes.driver import Driver
from tensorglass.passes.forests import expand_forests
from tensorglass.passes.log import PassLog
from tensorglass.progress import Progress, silent
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.device import Gpu, Platform
from tensorglass.runtime.program import Program
from tensorglass.schedule import graphs
from tensorglass.schedule.backend import Backend
from tensorglass.schedule.constants import Constants
from tensorglass.schedule.steps import Schedule
from tensorglass.sources.pins import Variant, input_types

_PLAIN = Variant((), {})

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
    weights_key: str | None
    """Set if the weights are in the cache."""


def backend_for(
    platform: Platform, speculative: bool = True, shares_weights: bool = False, decodes: bool = False
) -> Backend[Any]:
    if isinstance(platform.processor, Gpu):
        from tensorglass.backends.gpu.backend import GpuBackend

        return GpuBackend(platform.processor, platform.math, speculative, decodes)
    from tensorglass.backends.cpu.backend import CpuBackend

    return CpuBackend.of(platform.processor, platform.threads, platform.math, speculative, shares_weights)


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
    variant: Variant = _PLAIN,
    taps: Taps = lambda _: (),
    on_kernel: Callable[[str], None] = lambda _: None,
) -> Scheduled:
    driver = Driver()
    batching.widen_outputs(graph, variant.last_rows)
    optimise(graph, backend, driver, progress, on_stage)
    caches = find_caches(graph) if variant.stateful else ()
    if variant.last_rows:
        graph = batching.keep_last_rows(graph, variant.last_rows)
    if variant.batched:
        given = (x for position, x in enumerate(graph.inputs) if position not in {cache.past for cache in caches})
        graph = batching.share_rows(graph, dims.symbols(*(size for x in given for size in x.shape)))
    if variant.samples:
        (logits,) = variant.last_rows
        sampler = sampling.sampler(graph, logits, input_types(variant)[SAMPLING.name])
        optimise(sampler, backend, driver, silent)
        graph = sampling.append_sampler(graph, logits, sampler)
    plan = graphs.lower(graph, backend, functools.partial(progress, "writing kernels"), caches, taps(graph), on_kernel)
    return Scheduled(plan, driver.log)


def build(
    graph: Graph,
    backend: Backend[Any],
    cache: Cache,
    progress: Progress,
    variant: Variant = _PLAIN,
    taps: Taps = lambda _: (),
    stores_weights: bool = False,
) -> Built:
    """Rewrites `graph` in place."""
    with objects.ObjectCode(backend, cache) as code:
        plan, log = schedule(graph, backend, progress, variant=variant, taps=taps, on_kernel=code.request)
        constants = Constants.of(plan, cache if stores_weights else None)  # first, as children may still be compiling
        program = code.link(plan, constants, functools.partial(progress, "compiling kernels"))
    return Built(program, constants.weights, plan, log, constants.weights_key)
