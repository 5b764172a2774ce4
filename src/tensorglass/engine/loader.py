"""Gets a variant of a model running: from its artefact or the cache if it is there, and else by compiling it."""

from __future__ import annotations

import json
import time
from collections.abc import Callable

from tensorglass.collector import collector_paused, free_graphs
from tensorglass.ir.dtypes import Array
from tensorglass.progress import Progress
from tensorglass.runtime.cache import Cache, compiler_identity, key_of
from tensorglass.runtime.device import Device, Platform
from tensorglass.runtime.executable import Executable
from tensorglass.runtime.program import Program
from tensorglass.sources.model_source import ModelSource
from tensorglass.sources.pins import Variant, variant_key


def load(source: ModelSource, variant: Variant, device: Device, cache: Cache, progress: Progress) -> Executable:
    return device.load(*find_or_compile(source, variant, device.platform, cache, progress, device.runs))


def find_or_compile(
    source: ModelSource,
    variant: Variant,
    platform: Platform,
    cache: Cache,
    progress: Progress,
    fits: Callable[[str], bool],
) -> tuple[Program, Array]:
    """`fits` says by a platform's name whether an artefact's code for it will do."""
    if source.artefact:
        with source.naming_errors():
            held = source.artefact.programs(fits, platform.math, variant_key(variant))
        for native in held:
            if native.is_parallel or platform.threads == 1:
                return native.program, native.weights

    key = key_of(compiler_identity(), source.digest, variant.key(), platform)
    if source.digest and (stored := cache.read("programs", key)):
        header, _, program_bytes = stored.partition(b"\n")
        weights_key, external_digests = json.loads(header)
        if source.has_external_files(external_digests) and (weights := cache.map_weights(weights_key)) is not None:
            return Program.from_bytes(program_bytes), weights

    began = time.time_ns()
    program, weights = _compile(source, variant, platform, cache, progress)
    if source.digest and (weights_key := cache.store_weights(weights)):
        header = json.dumps([weights_key, source.external_digests()]).encode()
        # A weights file that was replaced meanwhile has the hash of something that was not compiled.
        if all(path.stat().st_ctime_ns < began for path in source.parsed.external_files):
            cache.write("programs", key, header + b"\n" + program.to_bytes())
        # The mapped copy is shared with every other variant and process that has these weights.
        weights = mapped if (mapped := cache.map_weights(weights_key)) is not None else weights
    cache.trim()
    source.release()
    free_graphs(len(weights))
    return program, weights


def _compile(
    source: ModelSource, variant: Variant, platform: Platform, cache: Cache, progress: Progress
) -> tuple[Program, Array]:
    from tensorglass.engine import compiler

    progress("reading", 0, 1)
    with collector_paused():
        graph = source.read(variant, variant.speculative, in_parts=True)
        with source.naming_errors():
            backend = compiler.backend_for(platform, variant.speculative)
            return compiler.build(graph, backend, cache, progress, variant.stateful)[:2]
