"""tensorglass doctor, and what the extras say of a platform."""

import importlib.metadata
import json
import os

import numpy as np
import pytest
from click.testing import CliRunner
from support import native

import tensorglass as tg
from tensorglass import extras
from tensorglass.cli import main
from tensorglass.engine import diagnosis

REQUIREMENTS = [
    "numpy>=2",
    "pytest; extra == 'present'",
    "no-such-package; extra == 'absent'",
    "vendor-kit; sys_platform == 'plan9' and extra == 'foreign'",
    "ruff; extra == 'dev'",
]


@pytest.fixture(autouse=True)
def declared(monkeypatch):
    monkeypatch.setattr(importlib.metadata, "requires", lambda _: REQUIREMENTS)


def doctor(*options):
    return CliRunner().invoke(main, ["doctor", *options], catch_exceptions=False)


@pytest.mark.slow
def test_a_sound_machine():
    result = doctor("--json")
    found = json.loads(result.stdout)
    assert (result.exit_code, found["passed"], found["checks"][0]) == (0, True, {"device": "cpu", "problem": None})
    assert found["processor"]["instruction_sets"] == native.NATIVE and found["processor"]["name"]
    assert 1 <= found["processor"]["default_threads"] <= found["processor"]["available_threads"] <= os.cpu_count()
    assert 0 < found["free_memory_bytes"] <= found["memory_bytes"] and found["cache"]["is_writable"]
    assert found["versions"] == {"numpy": np.__version__}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("known_answers._TOLERANCE = -1", "wrong answers from float matmul"),
        ("known_answers._is_right = lambda *_: os._exit(7)", "crashed (exit status 7)"),
    ],
)
def test_a_wrong_answer_or_a_crash_is_reported(tmp_path, monkeypatch, fault, message):
    (tmp_path / "sitecustomize.py").write_text(f"import os\nfrom tensorglass.engine import known_answers\n{fault}")
    monkeypatch.syspath_prepend(tmp_path)
    result = doctor()
    assert result.exit_code == 1 and message in result.stdout


def test_the_extras_and_an_unwritable_cache(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TENSORGLASS_CACHE", str(tmp_path / "file/cache"))
    monkeypatch.setattr(
        diagnosis, "_in_a_child", lambda function, *_: (None, None) if function == "describe_gpu" else []
    )
    lines = [" ".join(line.split()) for line in doctor().stdout.splitlines()]
    assert lines[-3:] == [
        f"present pytest {pytest.__version__}",
        "absent not installed",
        "foreign not on this platform, which has no vendor-kit",
    ]
    assert any(line.startswith("cache") and line.endswith("it can't be written") for line in lines)


@pytest.mark.parametrize(
    ("extra", "advice"), [("absent", "pip install"), ("foreign", "no vendor-kit for this platform")]
)
def test_the_advice_for_a_missing_extra(extra, advice):
    with pytest.raises(tg.InputError, match=advice):
        extras.require_extra(extra, "no_such_module", "this")
