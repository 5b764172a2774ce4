"""Files that earlier releases wrote still open."""

import json
import os
import pickle
import struct
from pathlib import Path

import pytest

import tensorglass as tg
from tensorglass.bench import gate
from tensorglass.reporting import archive
from tensorglass.runtime import container


def each_version(pattern, newest):
    """So raising a format's version fails here until `make.py` has been run, and dropping an old one always does."""
    cases = [(Path(__file__).with_name(pattern.format(version)), version) for version in range(1, newest + 1)]
    return pytest.mark.parametrize(("path", "version"), cases, ids=[path.name for path, _ in cases])


@each_version("affine-v{}.tglass", container.VERSION)
def test_an_artefact(path, version):
    assert struct.unpack_from("<I", path.read_bytes(), 8) == (version,)
    model = tg.load(path)
    assert [(spec.name, spec.describe()) for spec in model.inputs] == [("x", "float32[batch, 2]")]
    assert model.run({"x": [[1, 1], [2, 0]]})["y"].tolist() == [[14, 14], [12, 16]]
    assert model.run({"x": [[1, 1]], "bias": [0, 0]})["y"].tolist() == [[4, -6]]


@each_version("counter-v{}.tglass", container.VERSION)
def test_an_artefact_with_state(path, version):
    assert struct.unpack_from("<I", path.read_bytes(), 8) == (version,)
    model = tg.load(path)
    state = model.new_state()
    assert [model.run({"x": [1, 2]}, state)["y"].tolist() for _ in range(2)] == [[1, 2], [2, 4]]


@each_version("report-v{}.json", archive.VERSION)
def test_a_report_archive(path, version, tmp_path):
    assert json.loads(path.read_text())["version"] == version
    report = tg.Report.load(path)
    assert [layer.op_type for layer in report.archive.layers] == ["Neg"]
    report.save(tmp_path / "r.html")
    assert tg.Report.load(tmp_path / "r.html").archive == report.archive


@each_version("baseline-v{}.json", gate.VERSION)
def test_a_bench_baseline(path, version):
    document = json.loads(path.read_text())
    assert document["version"] == version
    (record,) = gate.Baseline.load(path)._records.items()
    assert (record[0], record[1].rate) == ("negate.onnx", document["models"][0]["rate"])


PICKLES = {
    f"{path.stem}: {name}": entry
    for path in Path(__file__).parent.glob("pickles-*.pickle")
    for name, entry in pickle.loads(path.read_bytes()).items()
}


@pytest.mark.parametrize(("pickled", "document"), PICKLES.values(), ids=PICKLES)
def test_a_pickle(pickled, document):
    if os.name == "nt" and b"PosixPath" in pickled:
        pytest.skip("Python can't make another system's paths")
    item = pickle.loads(pickled)
    if isinstance(item, tg.Model):
        assert item.run({"x": [[1, 1]]})["y"].tolist() == [[4, 6]]
    elif isinstance(item, tg.InferenceSession):
        assert item.run(None, {"x": [[1, 1]]})[0].tolist() == [[4, 6]]
    elif document is None:
        assert type(pickle.loads(pickle.dumps(item))) is type(item)
    else:
        assert with_keys_of(document, item.to_json()) == document


def with_keys_of(old, new):
    """A later release may say more."""
    if isinstance(old, dict):
        return {key: with_keys_of(value, new[key]) for key, value in old.items()}
    if isinstance(old, list):
        return [with_keys_of(*pair) for pair in zip(old, new, strict=True)]
    return new
