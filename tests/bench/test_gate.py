import json

import numpy as np
import pytest

from tensorglass.bench import Baseline, EngineResult, ModelResult, Report, bench
from tensorglass.bench.race import Calibration
from tensorglass.bench.results import digest
from tensorglass.cli.bench_tables import gate_table
from tensorglass.cli.terminal import to_json
from tensorglass.errors import InputError


def result(seconds, noise=0.0, name="m.onnx", threads=2, output=(3.0, 4.0, np.nan, -np.inf)):
    return ModelResult(
        name,
        [EngineResult("tensorglass", "1", threads, [seconds])],
        batch=8,
        shapes={"x": (8, 4)},
        calibration=Calibration([1.0], [1 + noise]),
        digest=digest([np.array(output), np.zeros((0, 2)), np.array(True)]),
    )


def document(*results):
    return json.loads(to_json(Report(results, 2, "machine").to_json()))


@pytest.mark.parametrize(
    ("new", "old_noise", "outcome"),
    [
        (result(1.04), 0, "same"),
        (result(1.06), 0, "slower"),
        (result(0.9), 0, "faster"),
        (result(1.19, 0.1), 0.1, "same"),
        (result(1.21, 0.1), 0.1, "slower"),
        (result(10, 0.9), 0.9, "slower"),
        (result(1, name="./m.onnx"), 0, "same"),
        (result(2, name="other.onnx"), 0, "new"),
        (result(2, threads=1), 0, "not comparable"),
        (ModelResult("m.onnx", error="broken"), 0, "failed"),
    ],
)
def test_verdicts(new, old_noise, outcome):
    verdict = Baseline(document(result(1.0, old_noise), ModelResult("other.onnx", error="broken"))).judge(new)
    assert (verdict.outcome, verdict.passed) == (outcome, outcome not in ("slower", "failed"))


def test_the_table_has_rates_accuracy_and_a_row_for_a_failure():
    baseline = Baseline(document(result(1.0)))
    results = [result(2.0, output=(3.0, 4.5, np.nan, -np.inf)), ModelResult("a|<b>", error="bad\nfile")]
    report = Report(results, 2, "machine", [baseline.judge(r) for r in results])
    _, _, slower, failed = (
        [cell.strip() for cell in line[1:-1].split(" | ")] for line in gate_table(report).splitlines()
    )
    assert slower == ["m.onnx", "8", "4.00", "8.00", "-50.0% (noise 5%)", "SLOWER", "1.0e-01 from baseline"]
    assert (failed[0], failed[5]) == (r"a\|\<b\>", r"FAILED: bad\\nfile")
    assert not report.passed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not JSON"),
        ("[]", "not written by"),
        (json.dumps(document() | {"version": 99}), "version 99"),
        (json.dumps(document() | {"models": [{"model": "m", "error": None}]}), "not written by"),
        (json.dumps(document() | {"models": [result(1.0).to_json() | {"rate": 0}]}), "not written by"),
    ],
    ids=["empty", "other", "version", "incomplete", "zero"],
)
def test_a_bad_baseline_is_refused(text, message, tmp_path):
    (tmp_path / "base.json").write_text(text)
    with pytest.raises(InputError, match=message):
        Baseline.load(tmp_path / "base.json")


@pytest.mark.parametrize(
    ("new", "max_error", "outcome"),
    [
        (result(1.0, output=(3.0, 4.5, np.nan, -np.inf)), None, "same"),
        (result(1.0, output=(3.0, 4.5, np.nan, -np.inf)), 0.11, "same"),
        (result(0.5, output=(3.0, 4.5, np.nan, -np.inf)), 0.09, "drifted"),
        (result(1.0, output=(3.0, 4.5, np.nan, -np.inf), threads=1), 0.09, "drifted"),
        (result(1.0, output=(3.0, np.nan, np.nan, -np.inf)), 10, "drifted"),
        (result(1.0, output=(3.0, 4.0)), 10, "drifted"),
        (result(1.0), 0, "same"),
    ],
)
def test_a_limit_on_the_error_fails_outputs_that_have_moved(new, max_error, outcome):
    verdict = Baseline(document(result(1.0))).judge(new, max_error)
    assert (verdict.outcome, verdict.passed) == (outcome, outcome == "same")


@pytest.mark.parametrize(
    ("options", "message"), [({"max_error": 0.1}, "--baseline"), ({"max_error": np.nan, "baseline": "b"}, "at least 0")]
)
def test_a_bad_limit_on_the_error_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        bench("m.onnx", **options)
