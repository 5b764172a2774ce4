"""Finds a program in a model's artefact or in the cache, or else compiles it and stores it in the cache."""

from __future__ import annotations

import functools
import json
import time
from collections.abc import Callable
from typing import NamedTuple

from tensorglass.collector import collector_paused, free_graphs
from tensorglass.formats.artefact.index import Native
from tensorglass.ir.dtypes import Array
from tensorglass.progress import Progress
from tensorglass.runtime.cache import Cache, compiler_identity, key_of
from tensorglass.runtime.device import Device, Gpu, Platform
from tensorglass.runtime.executable import Executable
from tensorglass.runtime.program import Program
from tensorglass.sources.model_source import ModelSource
from tensorglass.sources.pins import Variant, variant_key
from tensorglass.systems import system


class Compilation(NamedTuple):
    program: Program
    weights: Array
    weights_key: str | None
    """Set if the weights are in the cache."""
    digests: dict[str, str] | None
    """Those of the files that the weights came from, or None if the program must not be stored."""


def load(source: ModelSource, variant: Variant, device: Device, cache: Cache, progress: Progress) -> Executable:
    return device.load(*find_or_compile(source, variant, device.platform, cache, progress, device.runs))


def stored(source: ModelSource, variant: Variant, platform: Platform, fits: Callable[[str], bool]) -> Native | None:
    """The artefact's code for this variant. `fits` says by a platform's name whether code for it will do."""
    if source.artefact is None:
        return None
    with source.naming_errors():
        held = source.artefact.programs(fits, platform.math, variant_key(variant))
    return next((native for native in held if native.is_parallel or platform.threads == 1), None)


def find_or_compile(
    source: ModelSource,
    variant: Variant,
    platform: Platform,
    cache: Cache,
    progress: Progress,
    fits: Callable[[str], bool],
) -> tuple[Program, Array]:
    is_tuned = isinstance(platform.processor, Gpu) and platform.processor.tuned_on and not variant.stateful
    if not is_tuned and (native := stored(source, variant, platform, fits)):
        return native.program, native.weights

    def build() -> Compilation:
        from tensorglass.engine import compiler

        began = time.time_ns()
        progress("reading", 0, 1)
        with source.naming_errors():
            read = functools.partial(source.read, variant, variant.speculative, in_parts=True)
            backend = compiler.backend_for(platform, variant.speculative, decodes=variant.stateful)
            if is_tuned:
                from tensorglass.engine.tuning import tuned_backend

                backend = tuned_backend(read(), platform, variant, cache, progress)
            is_cached = source.digest is not None
            built = compiler.build(read(), backend, cache, progress, variant, stores_weights=is_cached)
        files = source.parsed.external_files
        digests = source.fingerprint.weight_digests(files) if is_cached else None
        # A weights file that was replaced meanwhile has the hash of something that was not compiled.
        if digests and any(system.changed_at(path) >= began for path in files):
            digests = None
        source.release()
        return Compilation(built.program, built.weights, built.weights_key, digests)

    return cached_program(cache, (source.digest, variant.key(), platform), build, source.fingerprint.has_weights)


def cached_program(
    cache: Cache,
    parts: tuple[object, ...],
    build: Callable[[], Compilation],
    has_weights: Callable[[dict[str, str]], bool] = lambda _: True,
) -> tuple[Program, Array]:
    """The program that `parts` identify, and its weights. It is built and stored if the cache does not have it."""
    key = key_of(compiler_identity(), *parts)
    if entry := cache.read("programs", key):
        header, _, program_bytes = entry.partition(b"\n")
        weights_key, digests = json.loads(header)
        if has_weights(digests) and (weights := cache.map_weights(weights_key)) is not None:
            return Program.from_bytes(program_bytes), weights

    with collector_paused():
        program, weights, weights_key, digests = build()
    if digests is not None and weights_key:
        cache.write("programs", key, json.dumps([weights_key, digests]).encode() + b"\n" + program.to_bytes())
    cache.trim()
    free_graphs(len(weights))
    return program, weights
