"""`observing` and `observe_script`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tensorglass.errors import InputError
from tensorglass.files import FilePath
from tensorglass.observe.hooks import Hooks
from tensorglass.observe.patching import Patches
from tensorglass.observe.recorder import ScriptRecorder
from tensorglass.observe.reporting import ObserverSettings, build_archive
from tensorglass.observe.script import describe, run_script, status_of
from tensorglass.progress import Progress, silent
from tensorglass.reporting.lens import Lens
from tensorglass.reporting.report import Report, check_output
from tensorglass.samples.datasets import Source
from tensorglass.samples.images import ImageOptions


class Observer:
    """What `observing` gives to its block."""

    def __init__(self, settings: ObserverSettings, files: Iterable[FilePath | None]) -> None:
        self._settings, self._recorder = settings, ScriptRecorder(settings.samples)
        self._files = [_writable(file) for file in files if file is not None]
        self._report: Report | None = None

    def record(self, name: str, graph: Any, inputs: Sequence[Any] | None = None) -> None:
        """Add a stage. The graph is copied, so it may be changed afterwards.

        `graph` is an `ExportedProgram`, an FX `GraphModule`, an ExecuTorch program manager, an ONNX model or a model's
        path. `inputs` are example arguments, one for each of its inputs.
        """
        if self._report is not None:
            raise InputError(f"the stage {name!r} comes too late; call record inside the `with` block")
        if not isinstance(name, str):
            raise InputError(f"a stage's name must be text, not a {type(name).__name__}; call record(name, graph)")
        self._recorder.add(name, "", graph, example=inputs)

    @property
    def report(self) -> Report:
        if self._report is None:
            raise InputError("the report is made when the `with` block ends; read it after that")
        return self._report

    @contextmanager
    def _watching(self) -> Iterator[None]:
        try:
            with Patches(Hooks(self._recorder).table()):
                yield
        finally:
            self._recorder.untap()

    def _finish(self, title: str, subject: str, stop: BaseException | None) -> None:
        recorder, self._recorder = self._recorder, ScriptRecorder(0)  # the copies of the weights can go
        failure = f"{subject} {ending}" if (ending := describe(stop)) else ""
        self._report = Report(build_archive(title, recorder.lineage, self._settings, failure, recorder.notes))
        for file in self._files:
            self._report.save(file)


class ScriptResult(NamedTuple):
    report: Report
    status: int
    """The status with which `python SCRIPT.py` would have exited."""


@contextmanager
def observing(
    output: FilePath | None = None,
    data: Source | None = None,
    *,
    archive: FilePath | None = None,
    labels: bool = False,
    images: ImageOptions | None = None,
    samples: int = 10,
    lenses: Iterable[Lens] = (),
    progress: Progress | None = None,
) -> Iterator[Observer]:
    """Record a stage at each export, PT2E quantization and ExecuTorch lowering in the block, and at each `record`.

    When the block ends, even by an exception, the stages are measured on `data`, or else on the first `samples`
    calibration inputs. The report is saved to `output` and to `archive`, each an `.html` or a `.json` file.
    """
    settings = ObserverSettings(data, images, labels, samples, lenses, progress or silent)
    observer, stop = Observer(settings, [output, archive]), None
    try:
        with observer._watching():
            yield observer
    except BaseException as error:
        stop = error
        raise
    finally:
        observer._finish("Observed stages", "The block", stop)


def observe_script(
    script: FilePath,
    args: Sequence[FilePath] = (),
    output: FilePath | None = None,
    data: Source | None = None,
    *,
    archive: FilePath | None = None,
    labels: bool = False,
    images: ImageOptions | None = None,
    samples: int = 10,
    lenses: Iterable[Lens] = (),
    progress: Progress | None = None,
) -> ScriptResult:
    """Run a script as `__main__`, in this process, under `observing`. However it ends, it has a report."""
    if not (isinstance(script, str | os.PathLike) and os.path.isfile(script)):
        raise InputError(f"there is no script {script}; give the path of a Python file")
    if isinstance(args, str):
        raise InputError("args must be a list of the script's arguments, and not one string")
    observer = Observer(ObserverSettings(data, images, labels, samples, lenses, progress or silent), [output, archive])
    with observer._watching():
        stop = run_script(os.fspath(script), list(map(str, args)))
    observer._finish(Path(script).name, "The script", stop)
    return ScriptResult(observer.report, status_of(stop))


def _writable(file: FilePath) -> Path:
    check_output(file)
    return Path(file).absolute()
