"""A damaged artefact is refused, and a save that fails harms nothing."""

import errno
import io
import os
import signal
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from support.artefacts import assert_dense, dense_artefact
from support.command_line import save_dense_model
from support.onnx_graphs import parse
from support.scripts import posix

import tensorglass as tg
from tensorglass.runtime import container
from tensorglass.runtime.cache import Cache
from tensorglass.systems import system

NEGATE = parse("g (float[n] x) => (float[n] y) { y = Neg(x) }")


def compile_again(model):
    """That reads the portable model."""
    model._variants.prepare(model._pinned._replace(speculative=False), lambda *_: None)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "m.tglass").write_bytes(dense_artefact())
    return tmp_path / "m.tglass"


def flipped(content, position):
    return content[:position] + bytes([content[position] ^ 1 << position % 8]) + content[position + 1 :]


def test_every_altered_byte_and_every_truncation_is_refused(monkeypatch):
    monkeypatch.setattr(container, "_BLOCK_BYTES", 256)
    monkeypatch.setattr(container.blocks.host, "available_cores", lambda: 1)
    writer = container.Writer(file := io.BytesIO())
    spans = [writer.add(bytes(range(length))) for length in (0, 100, 250)]
    size, whole = writer.finish({"spans": spans}), file.getvalue()
    assert size == len(whole)
    opened = container.Container(whole, Cache(False))
    assert opened.section(opened.index["spans"][2]).tobytes() == bytes(range(250))
    for position in range(len(whole)):
        for damaged in (flipped(whole, position), whole[:position], whole + whole[position:]):
            with pytest.raises(tg.ModelError):
                container.Container(damaged, Cache(False))


def test_the_error_names_the_file(path):
    whole = dense_artefact()
    flips = [flipped(whole, at) for at in (0, 20, len(whole) // 2)]
    for damaged in [b"", whole[:5], whole[:-1], whole + b"\0", *flips]:
        path.write_bytes(damaged)
        for opening in (tg.load, tg.compile):
            with pytest.raises(tg.ModelError, match=r"m\.tglass: it is (empty|damaged|truncated or damaged)"):
                opening(path)


def test_the_layout_is_as_documented():
    whole = dense_artefact()
    offset, length = struct.unpack("<QQ", whole[-52:-36])
    assert whole[:12] == b"\x89TGLASS\n\1\0\0\0" and whole[offset : offset + length].startswith(b'{"written_by"')
    assert whole[offset + length : -52] == struct.pack("<I", zlib.crc32(whole[: offset + length]))


def test_a_newer_version_is_refused_by_name(path):
    path.write_bytes(dense_artefact()[:8] + struct.pack("<I", 77) + dense_artefact()[12:])
    with pytest.raises(tg.ModelError, match=r"format version 77.*upgrade"):
        tg.load(path)


def test_load_takes_only_artefacts(tmp_path):
    with pytest.raises(tg.ModelError, match=r"m\.onnx is not a \.tglass artefact"):
        tg.load(save_dense_model(tmp_path / "m.onnx"))
    with pytest.raises(tg.ModelError, match="does not exist"):
        tg.load(tmp_path / "absent.tglass")
    with pytest.raises(tg.InputError, match="path"):
        tg.load(3)


def test_a_check_is_remembered_only_for_an_unchanged_file(path, monkeypatch):
    monkeypatch.setattr(container, "_SETTLED_NANOSECONDS", -(10**9))
    tg.load(path)
    with monkeypatch.context() as patch:
        patch.delattr(container.Container, "verify")
        assert_dense(tg.load(path))
    before, changed = path.stat(), system.changed_at(path)
    while system.changed_at(path) == changed:
        path.write_bytes(flipped(dense_artefact(), 100))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(tg.ModelError, match="damaged"):
        tg.load(path)


def test_saving_over_a_file_in_use(path):
    live = tg.load(path)
    tg.compile(NEGATE).save(path)
    assert_dense(live)
    assert tg.load(path).run({"x": [1]})["y"] == -1
    compile_again(live)
    live.save(path)
    assert_dense(tg.load(path))


@pytest.mark.parametrize("content", [lambda whole: flipped(whole, len(whole) // 2), lambda whole: b""])
@posix
def test_a_file_that_was_overwritten_in_place_is_not_read_again(content, path):
    live = tg.compile(path, cache=False)
    path.write_bytes(content(dense_artefact()))
    for action in (lambda: compile_again(live), lambda: live.save(path.with_name("copy.tglass"))):
        with pytest.raises(tg.ModelError, match=r"damaged|overwritten"):
            action()


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def no_space(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(container.Writer, "finish", no_space)
    with pytest.raises(tg.InputError, match="can't be written: No space"):
        tg.compile(NEGATE).save(path)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], dense_artefact())


@pytest.mark.parametrize("name", ["m.onnx", "absent/m.tglass", "a\0.tglass"])
def test_bad_names(name, tmp_path):
    with pytest.raises(tg.InputError):
        tg.compile(NEGATE).save(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("step", ["container.Writer.add", "container.Writer.finish", "os.fsync", "os.replace"])
@posix
def test_a_killed_save_leaves_the_old_file(step, path):
    script = (
        "import os, sys, tensorglass as tg; from tensorglass.runtime import container; model = tg.load(sys.argv[1]);"
        f"{step} = lambda *_: os.kill(os.getpid(), 9); model.save(sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    assert path.read_bytes() == dense_artefact()


def test_sections_of_many_blocks():
    data = np.random.default_rng(0).integers(0, 256, 9 << 20, np.uint8)
    writer = container.Writer(file := io.BytesIO())
    writer.finish({"span": (span := writer.add(data))})
    assert span[0] % 16384 == 0
    assert np.array_equal(container.Container(file.getvalue(), Cache(False)).section(span), data)
    with pytest.raises(tg.ModelError, match="damaged"):
        container.Container(flipped(file.getvalue(), 5 << 20), Cache(False))
