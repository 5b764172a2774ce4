"""Scripts that need no PyTorch: how they are run, how they end, and ONNX stages."""

import importlib
import inspect
import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import tensorglass as tg
from tensorglass.observe.patching import Patches


def write(folder, text, name="script.py"):
    (folder / name).write_text(text)
    return folder / name


def model(scale):
    return onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        g (float[2, 3] x) => (float[2, 3] y) <float k = {{{scale}}}> {{
            [first] a = Abs(x)
            [scaled] b = Mul(a, k)
            [last] y = Sqrt(b)
        }}""")


def fact(stage, name):
    return next(fact.value for found in stage.findings for fact in found.facts if fact.name == name)


def test_the_command_gives_the_script_its_arguments_and_takes_its_status(tmp_path):
    write(tmp_path, "", "neighbour.py")
    script = write(
        tmp_path,
        "import json, os, sys, neighbour, atexit\n"
        "atexit.register(lambda: print('torch' in sys.modules))\n"
        "print(json.dumps([__name__, sys.argv, sys.path[0]]))\nos.chdir('..')\nsys.exit(3)",
    )
    command = [sys.executable, "-m", "tensorglass", "observe", "-o", "r.html", "--archive", "r.json"]
    done = subprocess.run([*command, script, "-o", "x", "--help"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 3, done.stderr
    seen, has_torch = done.stdout.splitlines()
    assert json.loads(seen) == ["__main__", [str(script), "-o", "x", "--help"], str(tmp_path.resolve())]
    assert has_torch == "False"
    assert "status 3" in json.loads((tmp_path / "r.json").read_text())["summary"]["verdict"]
    assert (tmp_path / "r.html").exists()


@pytest.mark.parametrize(
    ("text", "status", "words"),
    [
        ("pass", 0, "No stage"),
        ("raise SystemExit", 0, "No stage"),
        ("raise SystemExit('no weights')", 1, "no weights"),
        ("raise ValueError('bad shape')", 1, "ValueError: bad shape"),
        ("raise KeyboardInterrupt", 130, "interrupted"),
        ("def (", 1, "SyntaxError"),
    ],
)
def test_every_ending_has_a_report(tmp_path, text, status, words):
    before = list(sys.argv), list(sys.path), list(sys.meta_path), os.getcwd()
    report, got = tg.observe_script(write(tmp_path, text), output=tmp_path / "r.json")
    assert got == status
    assert words in report.archive.summary.verdict
    assert (tmp_path / "r.json").exists()
    assert (sys.argv, sys.path, sys.meta_path, os.getcwd()) == before


@pytest.mark.parametrize("options", [{"output": "absent/r.html"}, {"data": "absent"}, {"samples": 0}])
def test_bad_options_are_refused_before_the_script_runs(tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tg.InputError):
        tg.observe_script(write(tmp_path, "open('ran', 'w').close()"), **options)
    assert not (tmp_path / "ran").exists()


def test_a_missing_script_is_named():
    with pytest.raises(tg.InputError, match=r"absent\.py"):
        tg.observe_script("absent.py")


@pytest.mark.parametrize("early", [False, True])
def test_a_patch_reaches_every_name_and_leaves_no_trace(tmp_path, monkeypatch, early):
    name = f"patched_library_{early}"
    write(tmp_path, "def make(k):\n    return lambda x, y=2, *, z=3: k * x * y * z\nf = make(5)", f"{name}.py")
    monkeypatch.syspath_prepend(tmp_path)
    f = importlib.import_module(name).f if early else None
    with Patches({name: {"f": lambda call: -call()}}):
        f = f or importlib.import_module(name).f
        assert (f(1), f(1, z=1)) == (-30, -10)
        assert str(inspect.signature(f)) == "(x, y=2, *, z=3)"
    assert (f(1), vars(f)) == (30, {})
    assert type(sys.modules.pop(name).__loader__).__name__ == "SourceFileLoader"


def test_onnx_stages_are_compared_layer_by_layer(tmp_path):
    x = np.random.default_rng(0).normal(size=(2, 3)).astype(np.float32)
    onnx.save(model(9.0), tmp_path / "after.onnx")
    with tg.observing(data=[{"x": x}]) as observer:
        observer.record("before", model(4.0))
        observer.record("after", tmp_path / "after.onnx")
    archive = observer.report.archive
    assert fact(archive.stages[1], "relative error") == pytest.approx(0.5)
    assert fact(archive.stages[1], "MSE") == pytest.approx(np.abs(x).mean(), rel=1e-5)
    worst, *others = archive.summary.errors
    assert (archive.layers[worst.layers[0]].name, worst.value) == ("scaled", pytest.approx(1.25))
    assert not any(other.value for other in others)


@pytest.mark.parametrize(("narrow", "status"), [("int16", "warning"), ("float16", "good")])
def test_only_a_16_bit_float_widens_the_tolerance(narrow, status):
    def scaled(scale):
        return onnx.parser.parse_model(f"""
            <ir_version: 9, opset_import: ["": 19]>
            g ({narrow}[3] x) => (float[3] y) <float k = {{{scale}}}> {{ a = Cast<to = 1>(x)  y = Mul(a, k) }}""")

    with tg.observing(data=[{"x": np.ones(3, narrow)}]) as observer:
        observer.record("before", scaled(1.0))
        observer.record("after", scaled(1.005))
    assert observer.report.summary.status == status


def test_a_block_that_raises_still_has_its_report(tmp_path):
    with pytest.raises(ZeroDivisionError), tg.observing(tmp_path / "r.json") as observer:
        observer.record("only", model(1.0))
        with pytest.raises(tg.InputError, match="can't be recorded"):
            observer.record("number", 3)
        raise ZeroDivisionError
    assert [stage["name"] for stage in json.loads((tmp_path / "r.json").read_text())["stages"]] == ["only"]
    assert observer.report.archive.summary.status == "bad"
