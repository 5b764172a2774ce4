"""Times several kernels for each layer on a GPU, and gives a back end that writes the fastest."""

from __future__ import annotations

import functools
import json

from tensorglass.backends.gpu.backend import GpuBackend, Tuning
from tensorglass.engine import compiler
from tensorglass.errors import InputError
from tensorglass.ir.graph import Graph
from tensorglass.progress import Progress
from tensorglass.runtime.cache import Cache, compiler_identity, key_of
from tensorglass.runtime.device import Gpu, Platform
from tensorglass.runtime.gpu.device import GpuDevice
from tensorglass.samples.seeded import complete_inputs
from tensorglass.sources.pins import Variant


class _Winners(dict[str, int]):
    """They are kept in the cache one by one, so that other models and other batch sizes find those that they share."""

    def __init__(self, cache: Cache, card: str) -> None:
        self._cache, self._card = cache, card

    def __missing__(self, choice: str) -> int | None:
        stored = self._cache.read("programs", self._key(choice))
        return self.setdefault(choice, json.loads(stored)) if stored else None

    def keep(self, choice: str, number: int) -> None:
        self[choice] = number
        self._cache.write("programs", self._key(choice), json.dumps(number).encode())

    def _key(self, choice: str) -> str:
        return key_of(compiler_identity(), "tuning", self._card, choice)


def tuned_backend(graph: Graph, platform: Platform, variant: Variant, cache: Cache, progress: Progress) -> GpuBackend:
    """Rewrites `graph` in place."""
    gpu = platform.processor
    assert isinstance(gpu, Gpu)
    assert gpu.tuned_on
    if free := sorted({size for spec in variant.inputs for size in spec.shape or () if isinstance(size, str)}):
        raise InputError(f"tuning needs the inputs' sizes; pin {', '.join(map(repr, free))} with --dim or dims=")
    device = GpuDevice(gpu.tuned_on, platform.math)
    winners = _Winners(cache, device.description)
    backend = functools.partial(GpuBackend, gpu, platform.math, variant.speculative)
    trial = compiler.build(graph, backend(tuning=Tuning(winners.__getitem__, is_trial=True)), cache, progress, variant)
    feeds = complete_inputs(variant.inputs, {})
    inputs = [feeds[port.name] for port in trial.program.inputs]
    executable = device.load(trial.program, trial.weights)
    for choice, seconds in executable.time_candidates(inputs, functools.partial(progress, "tuning")).items():
        winners.keep(choice, min(seconds, key=seconds.__getitem__))
    return backend(tuning=Tuning(winners.__getitem__))
