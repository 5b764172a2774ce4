"""Gets a variant of a model running: from its artefact or the cache if it is there, and else by compiling it."""

from __future__ import annotations

import json
import time
from collections.abc import Callable

from tensorglass.engine.artefact import variant_key
from tensorglass.engine.collector import free_graphs
from tensorglass.engine.origin import Origin
from tensorglass.engine.pins import Variant
from tensorglass.engine.variants import Progress
from tensorglass.ir.dtypes import Array
from tensorglass.runtime.cache import Cache, compiler_identity, key_of
from tensorglass.runtime.device import Device, Platform
from tensorglass.runtime.executable import Executable
from tensorglass.runtime.program import Program


def load(origin: Origin, variant: Variant, device: Device, cache: Cache, progress: Progress) -> Executable:
    return device.load(*find_or_compile(origin, variant, device.platform, cache, progress, device.runs))


def find_or_compile(
    origin: Origin, variant: Variant, platform: Platform, cache: Cache, progress: Progress, fits: Callable[[str], bool]
) -> tuple[Program, Array]:
    """`fits` says by a platform's name whether an artefact's code for it will do."""
    if origin.artefact:
        with origin.naming_errors():
            held = origin.artefact.programs(fits, platform.math, variant_key(variant))
        for native in held:
            if native.is_parallel or platform.threads == 1:
                return native.program, native.weights

    key = key_of(compiler_identity(), origin.digest, variant.key(), platform)
    if origin.digest and (stored := cache.read("programs", key)):
        header, _, program_bytes = stored.partition(b"\n")
        weights_key, external_digests = json.loads(header)
        if origin.has_external_files(external_digests) and (weights := cache.map_weights(weights_key)) is not None:
            return Program.from_bytes(program_bytes), weights

    began = time.time_ns()
    program, weights = _compile(origin, variant, platform, cache, progress)
    if origin.digest and (weights_key := cache.store_weights(weights)):
        header = json.dumps([weights_key, origin.external_digests()]).encode()
        # A weights file that was replaced meanwhile has the hash of something that was not compiled.
        if all(path.stat().st_ctime_ns < began for path in origin.parsed.external_files):
            cache.write("programs", key, header + b"\n" + program.to_bytes())
        # The mapped copy is shared with every other variant and process that has these weights.
        weights = mapped if (mapped := cache.map_weights(weights_key)) is not None else weights
    cache.trim()
    origin.release()
    free_graphs(len(weights))
    return program, weights


def _compile(
    origin: Origin, variant: Variant, platform: Platform, cache: Cache, progress: Progress
) -> tuple[Program, Array]:
    from tensorglass.engine import compiler

    progress("reading", 0, 1)
    with compiler.collector_paused():
        graph = compiler.read(origin, variant, variant.optimistic, in_parts=True)
        with origin.naming_errors():
            backend = compiler.backend_for(platform, variant.optimistic)
            return compiler.build(graph, backend, cache, progress, variant.stateful)[:2]
