import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from support.command_line import WEIGHTS, X, Y, save_dense_model

from tensorglass.bench.jobs import prepare
from tensorglass.compare.engines import EngineError
from tensorglass.compare.process import EngineProcess


@pytest.fixture
def job(tmp_path):
    return prepare(save_dense_model(tmp_path / "m.onnx"), 1, {"x": X}, dims={"batch": 3}).job


def assert_runs(engine, job):
    with EngineProcess(engine) as process:
        process.load(job)
        np.testing.assert_allclose(process.run()[0], Y, atol=1e-5)
        assert 0 < process.time(0.01) < 1
        assert process.threads == 1


@pytest.mark.parametrize(
    "engine", ["tensorglass", *(pytest.param(e, marks=pytest.mark.slow) for e in ("onnxruntime", "openvino", "tract"))]
)
def test_each_engine_computes_the_model(engine, job, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)
    pytest.importorskip(engine)
    assert_runs(engine, job)


@pytest.mark.slow
def test_torch_runs_the_program_beside_the_model(job):
    torch = pytest.importorskip("torch")
    module = torch.nn.Sequential(torch.nn.Linear(8, 5, bias=False), torch.nn.ReLU())
    module[0].weight.data = torch.from_numpy(WEIGHTS.T.copy())
    torch.export.save(torch.export.export(module, (torch.from_numpy(X),)), job.path.with_suffix(".pt2"))
    assert_runs("torch", job)


def test_torch_says_what_it_needs(job):
    with pytest.raises(EngineError, match=r"m\.pt2"), EngineProcess("torch") as process:
        process.load(job)


@pytest.mark.parametrize(
    ("package", "message"),
    [
        ("raise ModuleNotFoundError(name='tract')", r"not installed.*tensorglass\[tract\]"),
        ("import os; print('last words', flush=True); os._exit(3)", r"tract crashed \(exit status 3\): last words"),
        ("raise RuntimeError('no\\nway')", "tract failed: RuntimeError: no way"),
    ],
)
def test_a_broken_engine_is_a_clear_error(package, message, job, tmp_path, monkeypatch):
    (tmp_path / "tract.py").write_text(package)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(EngineError, match=message), EngineProcess("tract") as process:
        process.load(job)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_an_engine_is_suspended_between_requests_and_its_death_is_noticed(job):
    pytest.importorskip("onnxruntime")
    with EngineProcess("onnxruntime") as child:
        child.load(job)
        child.time(0.01)
        deadline = time.monotonic() + 10
        while "T (stopped)" not in Path(f"/proc/{child.process.pid}/status").read_text():
            assert time.monotonic() < deadline
        os.kill(child.process.pid, signal.SIGKILL)
        with pytest.raises(EngineError, match="onnxruntime crashed"):
            child.run()
