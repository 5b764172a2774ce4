import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tensorglass.runtime.kept_folders import kept_folder


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORGLASS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def keep(key, content):
    return kept_folder(key, lambda folder: (folder / "file").write_bytes(content), lambda: None) / "file"


def test_a_folder_is_filled_once_and_again_if_it_is_damaged():
    assert keep("a", b"first").read_bytes() == keep("a", b"second").read_bytes() == b"first"
    keep("a", b"").write_bytes(b"worst")
    assert keep("a", b"third").read_bytes() == b"third"


def test_a_failure_leaves_no_folder(cache):
    def fail(folder):
        (folder / "file").write_bytes(b"half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        kept_folder("a", fail, lambda: None)
    assert not any(path.is_dir() for path in (cache / "converted").iterdir())


def test_the_second_of_two_waits_for_the_first():
    is_waiting, filled = threading.Event(), []

    def fill(folder):
        assert is_waiting.wait(30)
        filled.append((folder / "file").write_bytes(b"x"))

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: kept_folder("a", fill, is_waiting.set), range(2))
    assert first == second and len(filled) == 1


def test_only_folders_that_have_not_been_used_for_a_day_are_evicted(monkeypatch):
    monkeypatch.setenv("TENSORGLASS_CACHE_MB", "1")
    old, recent = keep("old", bytes(1 << 20)), keep("recent", bytes(1 << 20))
    os.utime(old.parent, (0, time.time() - 25 * 3600))
    assert keep("new", bytes(1 << 20)).exists() and recent.exists() and not old.exists()


def test_a_cache_that_can_not_be_written(cache):
    cache.write_text("a file is in the way")
    assert keep("a", b"first").read_bytes() == keep("a", b"second").read_bytes() == b"first"
