"""The benchmark from start to end."""

from __future__ import annotations

import functools
import os
import platform
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tensorglass.bench.gate import FORMAT, VERSION, Baseline, Verdict
from tensorglass.bench.jobs import Prepared, prepare
from tensorglass.bench.profile import Profile
from tensorglass.bench.race import calibrate, race
from tensorglass.bench.results import EngineResult, ModelResult, digest
from tensorglass.compare.engines import ENGINES, Job
from tensorglass.compare.metrics import Difference, worst_difference
from tensorglass.compare.process import EngineProcess
from tensorglass.engine.devices import math_on, open_device, thread_count
from tensorglass.engine.limits import limits_of
from tensorglass.errors import Error, InputError
from tensorglass.files import FilePath
from tensorglass.ir.dtypes import Array
from tensorglass.json_data import to_json_data
from tensorglass.progress import Progress
from tensorglass.samples.fitting import require_dicts
from tensorglass.systems import system

_TURN_SECONDS = 0.15


@dataclass(frozen=True)
class Report:
    models: Sequence[ModelResult]
    threads: int
    machine: str
    verdicts: Sequence[Verdict] | None = None
    """One for each model, if there was a baseline."""

    @property
    def passed(self) -> bool:
        """Every model ran, and none is slower than in the baseline or has drifted from it."""
        return not any(model.error for model in self.models) and all(v.passed for v in self.verdicts or ())

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "version": VERSION,
            "machine": self.machine,
            "threads": self.threads,
            "passed": self.passed,
            "models": [model.to_json() for model in self.models],
            "verdicts": to_json_data(self.verdicts),
        }


def bench(
    sources: FilePath | Iterable[FilePath],
    vs: Iterable[str] = (),
    *,
    engine: str = "tensorglass",
    inputs: Mapping[str, Any] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    values: Mapping[str, Any] | None = None,
    threads: int | None = None,
    rounds: int = 6,
    profile: bool = False,
    baseline: Baseline | FilePath | None = None,
    progress: Progress | None = None,
    device: str = "cpu",
    math: str | None = None,
    max_error: float | None = None,
    tune: bool = False,
) -> Report:
    """Time each model in `engine` and in the peers `vs`, and check their outputs against each other.

    Each engine has its own process, and they take turns. `engine` first races a copy of itself, for `rounds` rounds
    and then more until the two tie; the peers are raced for as many. A model or a peer that fails is a result with an
    `error`, and the others still run. A model that seems slower than in `baseline` is measured a second time, and the
    better result counts. With `max_error`, a model also fails if the relative error of its outputs from the baseline's
    is above that. `inputs`, `shapes`, `dims` and `values` apply to every model.

    On a GPU, the peer "torch" is `torch.compile` replayed as a CUDA graph. The other peers stay on the CPU.
    `tune` is as for `compile`.
    """
    peers = list(dict.fromkeys([vs] if isinstance(vs, str) else vs))
    if unknown := [name for name in (engine, *peers) if name not in ENGINES]:
        raise InputError(f"there is no engine {unknown[0]!r}; choose from {', '.join(ENGINES)}")
    if profile and engine != "tensorglass":
        raise InputError("only tensorglass can be profiled")
    if not isinstance(rounds, int) or rounds < 1:
        raise InputError(f"rounds must be a whole number of at least 1, not {rounds!r}")
    if max_error is not None and baseline is None:
        raise InputError("the error is measured from a baseline; give one with --baseline, or leave --max-error out")
    if max_error is not None and not (isinstance(max_error, int | float) and max_error >= 0):
        raise InputError(f"the largest error must be a number of at least 0, not {max_error!r}")
    require_dicts(inputs=inputs, shapes=shapes, dims=dims, values=values)
    paths, threads = _paths(sources), thread_count(threads)
    math_on(device, "default" if math is None else math)
    if engine not in ("tensorglass", "torch") and (device != "cpu" or math is not None or tune):
        raise InputError(f"{engine} is timed only on the CPU, with its own math; leave out the device and the math")
    machine = _machine() + ("" if device == "cpu" else f", {open_device(device).description}")
    if isinstance(baseline, str | os.PathLike):
        baseline = Baseline.load(baseline)

    def measure(source: FilePath) -> ModelResult:
        def report(phase: str, done: int, total: int) -> None:
            if progress:
                progress(f"{Path(source).name}: {phase}", done, total)

        try:
            report("reading", 0, 1)
            prepared = prepare(source, threads, inputs, shapes, dims, values)
            prepared = prepared._replace(job=replace(prepared.job, device=device, math=math, tune=tune))
            return _measure(os.fspath(source), prepared, engine, peers, rounds, profile, report)
        except Error as error:
            return ModelResult(os.fspath(source), error=str(error))

    results = []
    for source in paths:
        result = measure(source)
        if baseline and baseline.judge(result).outcome == "slower":
            second = measure(source)
            result = second if second.error or second.seconds < result.seconds else result
        results.append(result)
    verdicts = [baseline.judge(result, max_error) for result in results] if baseline else None
    return Report(results, threads, machine, verdicts)


def _paths(sources: Any) -> list[FilePath]:
    paths = list(sources) if isinstance(sources, Iterable) and not isinstance(sources, str | bytes) else [sources]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError("each engine loads a model from its file; give a path, or a list of paths")
    return paths


def _measure(
    name: str, prepared: Prepared, engine: str, peers: Sequence[str], rounds: int, profile: bool, progress: Progress
) -> ModelResult:
    job = prepared.job
    with ExitStack() as stack:
        subject, outputs = _start(stack, engine, job, progress)
        turn = functools.partial(subject.time, _TURN_SECONDS)
        with ExitStack() as twin_stack:
            twin, _ = _start(twin_stack, engine, job, progress)
            calibration = calibrate(turn, functools.partial(twin.time, _TURN_SECONDS), rounds, progress)

        rivals = [_Peer(stack, peer, job, outputs, progress) for peer in peers]
        times, *peer_times = [calibration.times] * (1 + len(rivals))
        if not all(rival.error for rival in rivals):
            times, *peer_times = race([turn, *(rival.turn for rival in rivals)], len(calibration.times), progress)
        return ModelResult(
            name,
            engines=[_result(subject, times)]
            + [rival.result(own) for rival, own in zip(rivals, peer_times, strict=True)],
            batch=_batch_size(list(job.feeds.values()), outputs),
            shapes={name: array.shape for name, array in job.feeds.items()},
            seeded_inputs=prepared.seeded_inputs,
            inputs_file=str(prepared.inputs_file) if prepared.inputs_file else None,
            calibration=calibration,
            digest=digest(outputs),
            profile=_profile(subject, progress) if profile else None,
        )


def _start(stack: ExitStack, engine: str, job: Job, progress: Progress) -> tuple[EngineProcess, list[Array]]:
    """A warmed-up engine, and its outputs."""
    progress(f"loading in {engine}", 0, 1)
    process = stack.enter_context(EngineProcess(engine, job.threads, progress))
    process.load(job)
    outputs = process.run()
    process.time(_TURN_SECONDS)
    return process, outputs


class _Peer:
    """A contender whose failure, at any point, does not stop the race."""

    def __init__(self, stack: ExitStack, engine: str, job: Job, expected: list[Array], progress: Progress) -> None:
        self._engine = engine
        self.error: str | None = None
        try:
            self._process, outputs = _start(stack, engine, job, progress)
            self._difference = worst_difference(expected, outputs)
        except Error as error:
            self.error = str(error)

    def turn(self) -> float:
        try:
            return float("nan") if self.error else self._process.time(_TURN_SECONDS)
        except Error as error:
            self.error = str(error)
            return float("nan")

    def result(self, times: Sequence[float]) -> EngineResult:
        if self.error:
            return EngineResult(self._engine, error=self.error)
        return _result(self._process, times, self._difference)


def _result(process: EngineProcess, times: Sequence[float], difference: Difference | None = None) -> EngineResult:
    setting = process.engine, process.version, process.threads
    return EngineResult(*setting, times, difference, device=process.device, math=process.math)


def _profile(process: EngineProcess, progress: Progress) -> Profile:
    progress("profiling", 0, 1)
    timed = process.profile()
    limits = limits_of(open_device(process.device, process.threads), timed.kernels)
    return Profile(timed.kernels, *limits, disturbance=timed.disturbance)


def _batch_size(inputs: Sequence[Array], outputs: Sequence[Array]) -> int:
    """The leading size that the first input and the first output share, or else 1."""
    if inputs and outputs and inputs[0].ndim > 1 and inputs[0].shape[:1] == outputs[0].shape[:1]:
        return max(len(inputs[0]), 1)
    return 1


def _machine() -> str:
    return f"{system.processor_name()}, {platform.system()}"
