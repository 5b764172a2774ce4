"""A model whose partitions run in turn, on a delegate and on our kernels."""

from __future__ import annotations

import time
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tensorglass.engine.model import Model, Partition
from tensorglass.engine.recompiling import OnRecompile
from tensorglass.errors import InputError, RunError, UnsupportedError
from tensorglass.formats.onnx.editing.graph import OnnxValue
from tensorglass.ir.caches import find_caches
from tensorglass.ir.dims import Shape
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph
from tensorglass.passes import pipeline
from tensorglass.passes.driver import Driver
from tensorglass.progress import Progress
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.device import Device
from tensorglass.runtime.program import CachePort, KernelTime, Port, Slot
from tensorglass.samples.fitting import list_names
from tensorglass.sources.model_source import ModelSource
from tensorglass.sources.pins import Variant
from tensorglass.targets.delegates.assignment import assign, with_layer_names
from tensorglass.targets.delegates.providers import Delegate, ProviderSession, complaint
from tensorglass.targets.delegates.segments import Segment, Segmenter

HOST = "cpu"
_FEW = 0.1
"""A delegate that takes less than this share of the layers is unlikely to be doing what its user hopes."""
_SHOWN_OPS = 6


class _ChainPorts(NamedTuple):
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    caches: Sequence[CachePort] = ()


class MixedModel(Model):
    """Each variant is cut up anew, since what a provider takes depends on the sizes and values that are fixed."""

    def __init__(
        self,
        source: ModelSource,
        shapes: Mapping[str, Sequence[int]] | None,
        dims: Mapping[str, int] | None,
        values: Mapping[str, Any] | None,
        device: Device,
        cache: Cache,
        progress: Progress | None,
        delegate: Delegate,
        on_recompile: OnRecompile,
    ) -> None:
        self._loader = _ChainLoader(delegate)
        super().__init__(
            source, shapes, dims, values, device, cache, progress, self._loader.load, on_recompile=on_recompile
        )

    @property
    def partitions(self) -> tuple[Partition, ...]:
        return self._loader.latest.partitions if self._loader.latest else ()


class _ChainLoader:
    def __init__(self, delegate: Delegate) -> None:
        self._delegate, self._key = delegate, object()
        self.latest: _Chain | None = None

    def load(self, source: ModelSource, variant: Variant, device: Device, cache: Cache, progress: Progress) -> _Chain:
        """A variant with state has the same partitions as its twin without."""
        key = variant._replace(stateful=False).key()
        if self.latest is None or key != self._key:
            with source.naming_errors():
                progress("reading", 0, 1)
                segmenter = Segmenter(source, variant)
                progress(f"asking {self._delegate.name}", 0, 1)
                sessions = assign(segmenter, self._delegate)
                _require_work(self._delegate.name, segmenter, list(sessions), variant)
                runners = {
                    segment: session
                    or Model(ModelSource(segmenter.write(segment), cache), None, None, None, device, cache, progress)
                    for segment, session in sessions.items()
                }
            self._key, self.latest = key, _Chain(self._delegate.name, segmenter, runners)
        if variant.stateful:
            self.latest.program = self.latest.program._replace(caches=_caches(source.read(variant)))
        source.release()
        return self.latest


class _Stage(NamedTuple):
    """It keeps nothing of the parsed model, which holds a second copy of the weights."""

    runner: ProviderSession | Model
    inputs: Sequence[str]
    outputs: Sequence[str]
    layers: tuple[tuple[str, str], ...]

    def run(self, device: str, feeds: Mapping[str, Array]) -> Sequence[Array]:
        if isinstance(self.runner, Model):
            try:
                return list(self.runner.run(feeds).values())
            except InputError as error:
                raise RunError(f"the sizes of the inputs conflict: between partitions, {error}") from None
        try:
            return self.runner.run(feeds)
        except Exception as error:  # ONNX Runtime's errors have no common base
            reason = with_layer_names(complaint(error), [name for name, _ in self.layers])
            raise RunError(f"the delegate {device!r} failed: {reason}") from None


class _Chain:
    def __init__(self, device: str, segmenter: Segmenter, runners: Mapping[Segment, ProviderSession | Model]) -> None:
        graph, self._device = segmenter.graph, device
        self._constants = {y.name: y.data for y in graph.outputs if y.data is not None}
        self.program = _ChainPorts(_ports(graph.inputs), _ports(graph.outputs))
        self._stages = [
            _Stage(runner, _names(part.inputs), _names(part.outputs), tuple((n.name, n.op_type) for n in part.nodes))
            for part, runner in runners.items()
        ]
        self.partitions = tuple(
            Partition(device if segment.is_delegated else HOST, tuple(node.name for node in segment.nodes))
            for segment in runners
        )
        self._inputs, self._outputs = _names(graph.inputs), _names(graph.outputs)
        self._passed_through = {*self._inputs, *self._constants}
        last_reads = {name: position for position, stage in enumerate(self._stages) for name in stage.inputs}
        self._spent: list[list[str]] = [[] for _ in runners]
        for name in last_reads.keys() - self._outputs:
            self._spent[last_reads[name]].append(name)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._walk(inputs, lambda *_: None)

    def profile(self, inputs: Sequence[Array], runs: int) -> list[KernelTime]:
        """A delegated partition is one kernel, whose arithmetic and traffic are not known."""
        if runs < 1:
            raise InputError(f"runs must be at least 1, not {runs}")
        times: list[KernelTime] = []

        def measure(stage: _Stage, feeds: Mapping[str, Array]) -> None:
            if isinstance(stage.runner, Model):
                times.extend(stage.runner.profile(feeds, runs))
                return
            began = time.perf_counter()
            for _ in range(runs):
                stage.run(self._device, feeds)
            times.append(KernelTime(self._device, stage.layers, (time.perf_counter() - began) / runs, 1, 0, 0))

        self._walk(inputs, measure)
        return times

    def _walk(self, inputs: Sequence[Array], after: Callable[[_Stage, Mapping[str, Array]], None]) -> list[Array]:
        held = {**self._constants, **dict(zip(self._inputs, inputs, strict=True))}
        for stage, spent in zip(self._stages, self._spent, strict=True):
            feeds = {name: held[name] for name in stage.inputs}
            held.update(zip(stage.outputs, stage.run(self._device, feeds), strict=True))
            after(stage, feeds)
            for name in spent:
                del held[name]
        return [held[name].copy() if name in self._passed_through else held[name] for name in self._outputs]


def _require_work(device: str, segmenter: Segmenter, segments: Sequence[Segment], variant: Variant) -> None:
    left = Counter(node.op_type for segment in segments if not segment.is_delegated for node in segment.members)
    taken = sum(len(segment.members) for segment in segments if segment.is_delegated)
    if taken and taken >= _FEW * len(segmenter.members):
        return
    if not left:
        raise UnsupportedError(f"the delegate {device!r} takes nothing, as the model computes nothing; leave it out")
    symbols = dict.fromkeys(size for spec in variant.inputs for size in spec.shape or () if isinstance(size, str))
    ops = ", ".join(op for op, _ in left.most_common(_SHOWN_OPS)) + ", ..." * (len(left) > _SHOWN_OPS)
    remedies = [f"if it needs static shapes, pin {list_names(symbols)} with --dim or dims="] * bool(symbols)
    if device in ("coreml", "qnn"):
        remedies.append(f"`tensorglass place --target {device}` tells why, and its --fix repairs the model")
    remedy = "; ".join([*remedies, "also check its options and its driver"])
    message = (
        f"the delegate {device!r} takes {taken or 'none'} of {len(segmenter.members)} layers, refusing {ops}; {remedy}"
    )
    if not taken:
        raise UnsupportedError(message)
    warnings.warn(message, stacklevel=2)


def _names(values: Sequence[OnnxValue]) -> list[str]:
    return [value.name for value in values]


def _sizes(shape: Shape) -> list[int | str]:
    return [size if isinstance(size, int) else str(size) for size in shape]


def _ports(values: Sequence[OnnxValue]) -> list[Port]:
    return [Port(x.name, _sizes(x.sizes or ()), Slot(x.element.label, 0, ())) for x in values]


def _caches(graph: Graph) -> list[CachePort]:
    Driver().run(graph, pipeline.SIMPLIFY)
    return [
        CachePort(
            graph.input_names[past], graph.output_names[present], axis, _sizes(graph.outputs[present].shape), 0, 0
        )
        for past, present, axis in find_caches(graph)
    ]
