import errno
import os
import shutil
import subprocess
import sys
import time
from contextlib import nullcontext

import numpy as np
import onnx
import pytest
from support.compilations import count_compilations
from support.onnx_graphs import floats
from support.onnx_models import make_model

import tensorglass as tg
from tensorglass.backends import objects
from tensorglass.files import atomic_write
from tensorglass.runtime import blocks, cache
from tensorglass.systems import system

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
        with atomic_write(path.with_name("weights.bin")) as file:  # `compilations` keeps the old one mapped
            file.write(w.tobytes())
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


@pytest.mark.parametrize("kind", ["digests", "programs", "uses", "weights"])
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


def swap(entries):
    contents = [entry.read_bytes() for entry in entries]
    for entry, content in zip(entries, contents[1:] + contents[:1], strict=True):
        entry.write_bytes(content)


def flip_a_bit(entries):
    for entry in entries:
        content = bytearray(entry.read_bytes())
        content[len(content) // 2] ^= 0x40
        entry.write_bytes(content)


def make_folders(entries):
    for entry in entries:
        entry.unlink()
        entry.mkdir()


@pytest.mark.parametrize("damage", [swap, flip_a_bit, make_folders])
@pytest.mark.parametrize("kind", ["digests", pytest.param("kernels", marks=pytest.mark.slow), "programs", "weights"])
def test_entries_are_not_taken_on_trust(tmp_path, folder, kind, damage):
    weights = {path: save(path, seed) for seed, path in enumerate([tmp_path / "a.onnx", tmp_path / "b.onnx"])}
    if kind == "kernels":
        objects._recent.clear()
    for path in weights:
        tg.compile(path)
    entries = sorted(files(folder / kind))
    assert len(entries) > 1
    damage(entries)
    if kind == "kernels":
        objects._recent.clear()
        shutil.rmtree(folder / "programs")
    for path, w in weights.items():
        assert_multiplies(tg.compile(path), w)


def test_a_model_keeps_the_weights_that_it_mapped(path, folder):
    w, model = save(path), tg.compile(path)
    [entry] = files(folder / "weights")
    with atomic_write(entry) as file:
        file.write(bytes(entry.stat().st_size))
    assert_multiplies(model, w)
    assert_multiplies(tg.compile(path), w)
    system.remove_folder(folder)
    assert_multiplies(model, w)


def test_weights_lost_in_a_power_cut_are_noticed(path, folder, monkeypatch):
    """The file has its size and times, but its contents never reached the disk."""
    state = cache._state
    monkeypatch.setattr(cache, "_state", lambda file: (*state(file)[:3], 0, 0))
    w = save(path)
    tg.compile(path)
    [entry] = files(folder / "weights")
    entry.write_bytes(bytes(entry.stat().st_size))
    monkeypatch.setattr(cache, "_boot", lambda: -1)
    assert_multiplies(tg.compile(path), w)


def test_a_file_system_with_whole_seconds_hides_no_change(path, monkeypatch):
    state, second = cache._state, 1_700_000_000 * 10**9
    monkeypatch.setattr(cache, "_state", lambda file: (*state(file)[:3], second, second))
    monkeypatch.setattr(cache.time, "time_ns", lambda: second + 10**9 // 2)
    for seed in range(2):
        w = save(path, seed)
        assert_multiplies(tg.compile(path), w)


def test_weights_that_are_replaced_during_a_compilation_are_not_taken_for_the_old(path):
    save(path, save_as_external_data=True, location="weights.bin")
    new = floats(256, 256, seed=1)

    def replace(phase, *_):
        if phase == "writing kernels":
            time.sleep(0.02)  # file times move in ticks
            with atomic_write(path.with_name("weights.bin")) as file:
                file.write(new.tobytes())

    tg.compile(path, progress=replace)
    assert_multiplies(tg.compile(path), new)


@pytest.mark.parametrize("new", [b"", None], ids=["emptied", "overwritten"])
def test_a_model_that_changes_during_its_compilation_is_compiled_as_it_was(path, new):
    w, old = save(path), path.read_bytes()

    def overwrite(phase, *_):
        if phase == "optimising":
            save(path, seed=1) if new is None else path.write_bytes(new)

    assert_multiplies(tg.compile(path, progress=overwrite), w)
    path.write_bytes(old)
    assert_multiplies(tg.compile(path), w)


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()], ids=["full", "interrupted"])
def test_weights_that_are_half_written_leave_nothing(folder, failure):
    class Failing(blocks.Pieces):
        def read(self, start, stop):
            if start == 2 * blocks.BLOCK_BYTES:
                raise failure
            return super().read(start, stop)

    with nullcontext() if isinstance(failure, OSError) else pytest.raises(KeyboardInterrupt):
        assert cache.Cache().store_weights(Failing([], [], 5 * blocks.BLOCK_BYTES)) is None
    assert not files(folder)


def test_weights_of_many_blocks_are_stored_once_and_verified(folder, monkeypatch):
    w = floats(1200, 1100).T
    pieces = blocks.Pieces([w], [0], w.nbytes)
    (key, first), (_, second) = (cache.Cache().store_weights(pieces) for _ in range(2))
    assert first is second and first.tobytes() == w.tobytes()
    assert files(folder / "weights") == [folder / "weights" / key]
    monkeypatch.setattr(cache, "_boot", lambda: -1)
    assert cache.Cache().map_weights(key) is first
    del first, second  # Windows lets nobody overwrite a mapped file
    flip_a_bit(files(folder / "weights"))
    monkeypatch.setattr(cache, "_boot", lambda: -2)
    assert cache.Cache().map_weights(key) is None


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
@pytest.mark.parametrize("function", ["mkdir", "replace", "utime"])
def test_a_full_or_read_only_folder_serves_what_it_has(path, folder, compilations, monkeypatch, code, function):
    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    save(path)
    tg.compile(path)
    monkeypatch.setattr(os, function, refuse)
    for seed in (1, 0):
        w = save(path, seed)
        assert_multiplies(tg.compile(path), w)
    assert compilations.call_count == 2
    assert not list(folder.rglob("*.partial"))


@pytest.mark.parametrize("name", ["", "kernels", "programs", "weights"])
def test_a_file_in_the_place_of_a_folder_is_kept(path, folder, name):
    w = save(path)
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text("mine")
    assert_multiplies(tg.compile(path), w)
    assert (folder / name).read_text() == "mine"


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
        still_mapped = w.nbytes * (os.name == "nt")
        assert sum(entry.stat().st_size for entry in files(folder)) <= (1 << 20) + still_mapped
    tg.compile(path)
    assert compilations.call_count == 8
    assert_multiplies(oldest, w)
