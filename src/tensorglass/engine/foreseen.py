"""The variants that a model's calls are likely to need, as far as its programs tell before any call is made."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from tensorglass.engine.variants import ProgramPorts, may_have_caches, with_names_apart
from tensorglass.errors import ModelError
from tensorglass.ir.signature import TensorSpec
from tensorglass.runtime.device import Gpu, Platform
from tensorglass.runtime.program import VERY_LARGE, CachePort, Program
from tensorglass.sources.model_source import ModelSource
from tensorglass.sources.pins import Variant


def prepare_foreseen(
    source: ModelSource,
    declared: Variant,
    platform: Platform,
    prepare: Callable[[Variant], ProgramPorts],
    every_fallback: bool = False,
) -> None:
    """Calls `prepare` with the declared variant, with those that its state needs, and with their fallbacks.

    Without `every_fallback`, a model has none for rare values, since such code would hold the weights a second time.
    """
    signature = source.signature(in_parts=True)
    prepared = [(declared, first := prepare(declared))]
    caches: Sequence[CachePort] = ()
    if signature.buffers:
        buffered = declared._replace(inputs=(*declared.inputs, *(buffer.spec for buffer in signature.buffers)))
        prepared.append((buffered, prepare(buffered)))
    elif may_have_caches(first) and not signature.structures:
        caches = prepare(declared._replace(stateful=True)).caches
    # Only in ONNX may axes that are named alike differ.
    if source.is_onnx and (names := _borrowed_lengths(declared.inputs, caches)):
        apart = declared._replace(inputs=tuple(with_names_apart(spec, names) for spec in declared.inputs))
        with suppress(ModelError):  # it is left to a call that really needs it
            prepared.append((apart, prepare(apart)))

    # A decoder meets padded batches, and a GPU's compiler is an extra, which a server may lack.
    needs_fallback = every_fallback or caches or isinstance(platform.processor, Gpu)
    for variant, program in prepared:
        if needs_fallback and isinstance(program, Program) and _may_give_up(program, every_fallback):
            prepare(variant._replace(speculative=False))


def _borrowed_lengths(inputs: Sequence[TensorSpec], caches: Sequence[CachePort]) -> Collection[int | str]:
    """The names of caches' lengths that another kind of input has too, although a cache starts empty.

    An encoder's keys and values are a kind of their own: they have the form of a cache, but do not grow.
    """
    growing = {cache.past for cache in caches}
    specs = {spec.name: spec for spec in inputs}
    axes = {_form(specs[cache.past]): cache.axis for cache in caches}
    lengths = {spec.shape[axes[_form(spec)]] for spec in inputs if spec.shape and _form(spec) in axes}

    def kinds(length: int | str) -> set[tuple[bool, bool]]:
        return {(spec.name in growing, _form(spec) in axes) for spec in inputs if length in (spec.shape or ())}

    return {length for length in lengths if isinstance(length, str) and len(kinds(length)) > 1}


def _form(spec: TensorSpec) -> object:
    return spec.element, *(size if isinstance(size, int) else None for size in spec.shape or ())


def _may_give_up(program: Program, on_values: bool) -> bool:
    if any(check.kind == "assumption" and check.message != VERY_LARGE for check in program.checks.values()):
        return True
    return on_values and any(launch.speculates for launch in program.launches.values())
