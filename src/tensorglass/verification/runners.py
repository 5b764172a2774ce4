"""Runs a case in the engine under test, and judges what comes back."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorglass.compare.engines import EngineCrashError, EngineError, EngineHangError, Job, Switches
from tensorglass.compare.process import EngineProcess
from tensorglass.engine.model import Model
from tensorglass.errors import Error
from tensorglass.formats.onnx import OnnxModel
from tensorglass.formats.onnx.writer import save_model, write_model
from tensorglass.formats.tflite.model import TfliteModel
from tensorglass.ir.dtypes import Array
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.device import Device
from tensorglass.verification.cases import Case, CheckedModel
from tensorglass.verification.isolation import IsolatedCpu
from tensorglass.verification.messages import without_backtrace
from tensorglass.verification.results import OutputCheck, Symptom
from tensorglass.verification.tolerance import Tolerance

OURS = "tensorglass"
_MARGIN = 4
"""An error counts as a fault if it is this many times what rounding gives."""


class Outcome(NamedTuple):
    symptom: Symptom | None
    checks: list[OutputCheck]
    error: str | None = None

    @staticmethod
    def of(checks: list[OutputCheck]) -> Outcome:
        return Outcome(None if all(check.passed for check in checks) else "mismatch", checks)

    def faulty_outputs(self, case: Case) -> list[str]:
        """The outputs whose error is larger than amplified rounding can explain."""
        failed = [check for check in self.checks if not check.passed]
        return [check.name for check in failed if check.relative_l2 >= _MARGIN * case.sensitivity.get(check.name, 0)]

    def is_fault(self, case: Case) -> bool:
        return bool(self.faulty_outputs(case)) if self.symptom == "mismatch" else self.symptom is not None


def judge(case: Case, tolerance: Tolerance, run: Callable[[], Mapping[str, Array]]) -> Outcome:
    expected = case.expected  # inputs that the reference refuses are the user's mistake, and not a finding
    try:
        got = run()
    except MemoryError:
        raise
    except EngineHangError as error:
        return Outcome("hang", [], str(error))
    except EngineCrashError as error:
        return Outcome("crash", [], str(error))
    except Error as error:
        return Outcome("refusal", [], without_backtrace(str(error)))
    except Exception as error:  # a bug in our own compiler is a finding like any other
        return Outcome("crash", [], f"{OURS} crashed: {type(error).__name__}: {error}")
    return Outcome.of(tolerance.check_all(got, expected))


class EngineRunner:
    """An engine runs all cases in one child process, which is replaced if it dies. A GPU reports its own faults."""

    def __init__(self, engine: str, device: Device, timeout: float, folder: Path) -> None:
        self.engine, self.device, self.threads, self.timeout = engine, device, device.platform.threads, timeout
        self.version = ""
        self._scratch = folder / "model.onnx"
        self._process: EngineProcess | None = None
        self._isolated = IsolatedCpu(device.platform, timeout) if engine == OURS and device.name == "cpu" else None
        self._compiled: weakref.WeakKeyDictionary[CheckedModel, Model] = weakref.WeakKeyDictionary()

    def attempt(self, case: Case, tolerance: Tolerance, switches: Switches | None = None) -> Outcome:
        if self.engine == OURS:
            return judge(case, tolerance, lambda: self._run_here(case))
        job = self._job(case, switches or Switches())
        return judge(case, tolerance, lambda: self._run_in_child(case, job))

    def log(self) -> str:
        """What the foreign engine's latest process has printed, even if it has died."""
        return self._process.log() if self._process else ""

    def close(self) -> None:
        if self._process:
            self._process.close()
        if self._isolated:
            self._isolated.close()

    def _run_here(self, case: Case) -> dict[str, Array]:
        """The source has no digest, so kernels may come from the cache, but the passes always run."""
        opened = case.model
        if opened not in self._compiled:
            pins = opened.shapes, opened.dims, opened.pinned.values
            self._compiled[opened] = Model(opened.source, *pins, self._isolated or self.device, Cache())
        return self._compiled[opened].run(case.feeds)

    def _job(self, case: Case, switches: Switches) -> Job:
        opened, parsed = case.model, case.model.source.parsed
        feeds = {**case.feeds, **opened.pinned.values}
        if self.engine == "litert" and isinstance(parsed, TfliteModel):
            path = opened.source.content
            if isinstance(path, bytes):
                (path := self._scratch.with_suffix(".tflite")).write_bytes(opened.source.content)
            return Job(path, opened.signature.inputs, feeds, self.threads, function=parsed.function)
        if not isinstance(parsed, OnnxModel):
            save_model(write_model(case.graph, opened.signature), self._scratch)
            feeds = {name: case.feeds[name] for name in case.graph.input_names}
            return Job(self._scratch, case.variant.inputs, feeds, self.threads, switches=switches)
        path = opened.onnx_file or save_model(parsed.proto, self._scratch)[0]
        return Job(path, opened.signature.inputs, feeds, self.threads, opened.shapes, opened.dims, switches=switches)

    def _run_in_child(self, case: Case, job: Job) -> dict[str, Array]:
        if self._process is None or self._process.process.returncode is not None:
            self.close()
            self._process = EngineProcess(self.engine)
            self._process.wait_for_start()  # the time limit is for the engine's work alone
            self._process.timeout = self.timeout
        self._process.load(job)
        self.version = self._process.version
        outputs = self._process.run()
        if len(outputs) != len(case.graph.output_names):
            raise EngineError(f"{self.engine} gave {len(outputs)} outputs, not {len(case.graph.output_names)}")
        return dict(zip(case.graph.output_names, map(np.asarray, outputs), strict=True))
