import mmap
import os

import numpy as np
import pytest

from tensorglass.runtime.file_pages import FilePages

pytestmark = pytest.mark.skipif(
    os.name != "posix" or not os.path.exists("/proc/self/pagemap"), reason="needs Linux's page map"
)


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "some weights").write_bytes(bytes(3 * mmap.PAGESIZE))
    return path


def pages_of(array):
    return FilePages.at(array.ctypes.data, array.nbytes)


@pytest.mark.parametrize("position", [0, mmap.PAGESIZE, -1])
def test_a_write_to_memory_is_seen_and_a_read_is_not(path, position):
    array = np.memmap(path, mode="c")[5:-5]
    pages = pages_of(array)
    assert not array.any() and pages.are_unchanged()
    array[position] = 1
    assert not pages.are_unchanged()
    assert pages_of(array) is None


def test_a_write_to_the_file_is_seen(path):
    os.utime(path, (0, 0))
    pages = pages_of(array := np.memmap(path, mode="c"))
    with path.open("r+b") as file:
        file.write(b"\1")
    assert array[0] == 1 and not pages.are_unchanged()


def test_memory_that_can_change_unseen_is_declined(path):
    assert [pages_of(array) for array in (np.zeros(1 << 20), np.memmap(path, mode="r+"))] == [None, None]
