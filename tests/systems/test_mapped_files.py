"""Files that a model has mapped, which Windows can neither replace nor delete. These run on every system."""

import os
import time

import numpy as np
import onnx
import pytest
from support.command_line import X, Y, save_dense_model
from support.float_models import with_weights
from support.onnx_graphs import parse
from support.scripts import run_script, started

import tensorglass as tg
from tensorglass.files import atomic_write, scratch_folder
from tensorglass.formats.stored import map_file
from tensorglass.runtime.cache import Cache
from tensorglass.systems import system


def test_a_mapped_file_is_replaced_and_its_old_content_goes_with_the_mapping(tmp_path):
    (path := tmp_path / "file").write_bytes(b"old")
    mapped = map_file(path)
    with atomic_write(path) as file:
        file.write(b"newer")
    assert (mapped.tobytes(), path.read_bytes()) == (b"old", b"newer")
    del mapped
    assert os.listdir(tmp_path) == ["file"]


def test_a_scratch_folder_goes_although_a_file_in_it_is_mapped():
    with scratch_folder() as folder:
        (folder / "inner").mkdir()
        (folder / "inner/file").write_bytes(b"kept")
        mapped = map_file(folder / "inner/file")
    assert not folder.exists() and mapped.tobytes() == b"kept"


def test_a_loaded_artefact_is_saved_over(tmp_path):
    tg.compile(save_dense_model(tmp_path / "m.onnx")).save(path := tmp_path / "m.tglass")
    loaded = tg.load(path)
    tg.compile(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")).save(path)
    np.testing.assert_allclose(loaded.run({"x": X})["y"], Y, atol=1e-5)
    assert tg.load(path).run({"x": [1, 2]})["y"].tolist() == [-1, -2]


@pytest.mark.parametrize("cache", [True, False])
def test_a_compiled_models_source_can_be_exported_again(tmp_path, cache):
    def export(value):
        graph = with_weights(
            "g (float[1, 512] x) => (float[1, 512] y) { y = MatMul(x, w) }", w=np.full((512, 512), value)
        )
        onnx.save(graph, tmp_path / "m.onnx")
        return tg.compile(tmp_path / "m.onnx", cache=cache)

    results = [model.run({"x": np.ones((1, 512), np.float32)})["y"][0, 0] for model in (export(1), export(2))]
    assert results == [512, 1024]


def test_a_file_that_is_overwritten_with_its_old_time_has_changed(tmp_path):
    (path := tmp_path / "file").write_bytes(b"old")
    before, status = system.changed_at(path), path.stat()
    time.sleep(0.05)
    digest = Cache().digest(path)
    path.write_bytes(b"new")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert system.changed_at(path) > before and Cache().digest(path) != digest


SHARER = """
from support.onnx_graphs import floats
def multiplier(seed):
    model = parse("g (float[n, 256] x) => (float[n, 256] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(w := floats(256, 256, seed=seed), "w"))
    return tg.compile(model, threads=1), w
# Each keeps all its weights mapped, while both write the same entries and evict the other's.
x, held = floats(3, 256), [multiplier(seed % 8) for seed in range(16)]
assert all(np.allclose(model.run({"x": x})["y"], x @ w, atol=1e-3) for model, w in held)
"""


@pytest.mark.slow
def test_two_processes_share_one_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORGLASS_CACHE", str(tmp_path))
    monkeypatch.setenv("TENSORGLASS_CACHE_MB", "1")
    with started(SHARER) as other:
        run_script(SHARER)
        assert other.wait(300) == 0, other.stderr.read()

    monkeypatch.delenv("TENSORGLASS_CACHE_MB")
    run_script(SHARER)
    run_script(SHARER + "assert 'llvmlite' not in sys.modules")
    assert not list(tmp_path.rglob("*.partial"))
