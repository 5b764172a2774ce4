"""What the stand-ins for NVIDIA's and AMD's drivers share."""

import inspect
import itertools
import traceback
from ctypes import CFUNCTYPE, POINTER, c_int, c_uint64

import numpy as np

from tensorglass.runtime import memory
from tensorglass.runtime.gpu.emulated import EmulatedDriver

OUT_OF_MEMORY, INVALID_CONTEXT, UNKNOWN = 2, 201, 999
Int, Word = c_int, c_uint64
Out = POINTER(c_uint64)


def _host(address, nbytes):
    return memory.view_at(address, np.dtype(np.uint8), [nbytes])


class FakeDriver:
    """A driver's function is a method with C types as its annotations. It passes the work on to the emulated GPU."""

    def __init__(self):
        self.driver, self.calls, self.live = EmulatedDriver(64 << 20), [], {}
        self._handles = itertools.count(0x1000)

    def _may_call(self, name):
        """Whether the calling thread has the right context or device for that function."""
        raise NotImplementedError

    def _in_c(self, name):
        method = getattr(self, name)

        def call(*arguments):
            self.calls.append(name)
            if not self._may_call(name):
                return INVALID_CONTEXT
            try:
                method(*arguments)
            except MemoryError:
                return OUT_OF_MEMORY
            except Exception:
                traceback.print_exc()
                return UNKNOWN
            return 0

        types = [parameter.annotation for parameter in inspect.signature(method).parameters.values()]
        return CFUNCTYPE(c_int, *types)(call)

    def _new(self, out, thing):
        out[0] = next(self._handles)
        self.live[out[0]] = thing

    def _destroy(self, handle: Word):
        del self.live[handle]

    def _allocate(self, out: Out, nbytes: Word):
        assert nbytes
        out[0] = self.driver.allocate(nbytes)
        self.live[out[0]] = nbytes

    def _free(self, address: Word):
        self.driver.free(address)
        del self.live[address]

    def _pin(self, out: Out, nbytes: Word):
        out[0] = memory.address(block := self.driver.pinned(nbytes))
        self.live[out[0]] = block

    def _synchronize(self, stream: Word):
        self.live[stream].synchronize()

    def _upload(self, target: Word, source: Word, nbytes: Word, stream: Word):
        self.live[stream].upload(target, _host(source, nbytes))

    def _download(self, target: Word, source: Word, nbytes: Word, stream: Word):
        self.live[stream].download(_host(target, nbytes), source)

    def _copy(self, target: Word, source: Word, nbytes: Word, stream: Word):
        self.live[stream].copy(target, source, nbytes)
