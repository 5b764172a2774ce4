import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support.compilations import count_compilations
from support.onnx_graphs import floats
from support.onnx_models import make_model

import tensorglass as tg

X = floats(3, 256)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORGLASS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture
def compilations(monkeypatch):
    return count_compilations(monkeypatch)


def save(path, seed=0, **options):
    """A model with 256 KB of weights, which are returned."""
    w, node = floats(256, 256, seed=seed), onnx.helper.make_node("MatMul", ["x", "w"], ["y"])
    onnx.save(make_model([node], {"x": X}, constants={"w": w}, shapes={"x": ["n", 256]}), path, **options)
    return w


def assert_multiplies(model, w):
    np.testing.assert_allclose(model.run({"x": X})["y"], X @ w, atol=1e-4)


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_a_warm_start_imports_no_compiler(path):
    save(path)
    script = f"""
import sys, tensorglass as tg
tg.compile({str(path)!r}).run({{"x": [[1] * 256]}})
print(*sorted({{"onnx", "llvmlite"}} & set(sys.modules)))
"""
    imported = [subprocess.check_output([sys.executable, "-c", script], text=True).split() for _ in range(2)]
    assert imported == [["llvmlite", "onnx"], []]


def test_the_key_is_the_content_and_not_the_path(path, compilations):
    w = save(path)
    tg.compile(path)
    assert_multiplies(tg.compile(path.rename(path.with_name("moved.onnx"))), w)
    assert compilations.call_count == 1


def test_changed_content_misses_even_with_the_same_size_and_time(path):
    for seed in range(3):
        w = save(path, seed)
        os.utime(path, (0, 0))
        assert_multiplies(tg.compile(path), w)


def test_changed_external_weights_miss(path, compilations):
    save(path, save_as_external_data=True, location="weights.bin")
    for seed in range(2):
        w = floats(256, 256, seed=seed)
        w.tofile(path.with_name("weights.bin"))
        for _ in range(2):
            assert_multiplies(tg.compile(path), w)
    assert compilations.call_count == 2


def test_changed_options_miss_but_share_weights(path, folder, compilations):
    w = save(path)
    for options in [{"threads": 1}, {"threads": 2}, {"threads": 1, "dims": {"n": 300}}] * 2:
        tg.compile(path, **options)
    assert (compilations.call_count, len(files(folder / "weights"))) == (3, 1)
    for x in (X, -X):
        np.testing.assert_allclose(tg.compile(path, values={"x": x}).run({})["y"], x @ w, atol=1e-4)


@pytest.mark.parametrize("kind", ["digests", "programs", "weights"])
@pytest.mark.parametrize(
    "damage",
    [lambda content: b"", lambda content: content[: len(content) // 2], lambda content: content[:-8] + b"\x7f" * 8],
    ids=["emptied", "cut", "overwritten"],
)
def test_a_damaged_entry_is_replaced(path, folder, compilations, kind, damage):
    w = save(path)
    tg.compile(path)
    for entry in files(folder / kind):
        entry.write_bytes(damage(entry.read_bytes()))
    assert_multiplies(tg.compile(path), w)
    compilations.reset_mock()
    assert_multiplies(tg.compile(path), w)
    assert not compilations.called


def test_a_folder_that_cannot_be_made_only_costs_time(path, monkeypatch):
    w = save(path)
    monkeypatch.setenv("TENSORGLASS_CACHE", str(path / "below a file"))
    assert_multiplies(tg.compile(path), w)


def test_nothing_is_written_when_the_cache_is_off(path, folder):
    w = save(path)
    assert_multiplies(tg.compile(path, cache=False), w)
    assert not folder.exists()


def test_the_oldest_entries_go_when_the_cache_is_full(path, folder, compilations, monkeypatch):
    monkeypatch.setenv("TENSORGLASS_CACHE_MB", "1")
    w, oldest = save(path), tg.compile(path)
    for seed in range(1, 8):
        save(path, seed)
        tg.compile(path)
        assert sum(entry.stat().st_size for entry in files(folder)) <= 1 << 20
    tg.compile(path)
    assert compilations.call_count == 8
    assert_multiplies(oldest, w)
