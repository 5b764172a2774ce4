"""A stand-in for libamdhip64, written from hip_runtime_api.h, that passes the work on to the emulated GPU."""

import ctypes
import inspect
import itertools
import struct
import traceback
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_float, c_int, c_uint64

import numpy as np

from tensorglass.runtime import memory
from tensorglass.runtime.gpu.driver import KernelLaunch, Rows
from tensorglass.runtime.gpu.emulated import EmulatedDriver

OUT_OF_MEMORY, UNKNOWN = 2, 999
Int, Word = c_int, c_uint64
Out = POINTER(c_uint64)


def _host(address, nbytes):
    return memory.view_at(address, np.dtype(np.uint8), [nbytes])


class FakeHip:
    """Each method whose name starts with `hip` is a function of the driver, with C types as its annotations.

    The machine has two GPUs, and all work must go to the second.
    """

    def __init__(self, architecture=b"gfx942:sramecc+:xnack-"):
        self.driver, self.calls, self.live, self.codes = EmulatedDriver(64 << 20), [], {}, {}
        self.current, self._architecture, self._handles, self._captured = 0, architecture, itertools.count(0x1000), {}

    def library(self):
        """As `ctypes.CDLL` would give it: the functions convert their arguments by ctypes' defaults."""
        functions = {name: self._in_c(method) for name, method in inspect.getmembers(self) if name.startswith("hip")}
        return type("Library", (), functions | {"hipGetErrorName": staticmethod(lambda _: b"hipErrorUnknown")})

    def _in_c(self, method):
        def call(*arguments):
            self.calls.append(method.__name__)
            try:
                assert self.current == 1 or "Device" in method.__name__
                method(*arguments)
            except MemoryError:
                return OUT_OF_MEMORY
            except Exception:
                traceback.print_exc()
                return UNKNOWN
            return 0

        types = [parameter.annotation for parameter in inspect.signature(method).parameters.values()]
        return ctypes.cast(CFUNCTYPE(c_int, *types)(call), type(ctypes.CDLL(None).free))

    def _new(self, out, thing):
        out[0] = next(self._handles)
        self.live[out[0]] = thing

    def hipGetDeviceCount(self, out: POINTER(Int)):
        out[0] = 2

    def hipGetDevice(self, out: POINTER(Int)):
        out[0] = self.current

    def hipSetDevice(self, index: Int):
        self.current = index

    def hipGetDevicePropertiesR0600(self, out: Word, index: Int):
        """The offsets are those that a C compiler gives for the header."""
        numbers = "256s32xQ52xi36xi216xii", b"Fake MI300X", 64 << 20, 2_100_000, 304, 2_600_000, 8192
        ctypes.memmove(out, struct.pack(*numbers).ljust(1160) + self._architecture.ljust(312, b"\0"), 1472)

    def hipMalloc(self, out: Out, nbytes: Word):
        out[0] = self.driver.allocate(nbytes)
        self.live[out[0]] = nbytes

    def hipFree(self, address: Word):
        self.driver.free(address)
        del self.live[address]

    def hipHostMalloc(self, out: Out, nbytes: Word, flags: Int):
        out[0] = memory.address(block := self.driver.pinned(nbytes))
        self.live[out[0]] = block

    def hipModuleLoadData(self, out: Out, image: Word):
        assert ctypes.string_at(image, 20)[::18] == b"\x7f\xe0"  # an ELF file for AMD's GPUs
        self._new(out, self.codes[image])

    def hipModuleGetFunction(self, out: Out, module: Word, name: c_char_p):
        assert name + b".kd\0" in self.live[module].binary
        out[0] = module

    def hipStreamCreateWithFlags(self, out: Out, flags: Int):
        self._new(out, None if flags else self.driver.stream())  # one that does not wait is only for capturing

    def hipStreamSynchronize(self, stream: Word):
        self.live[stream].synchronize()

    def hipMemcpyHtoDAsync(self, target: Word, source: Word, nbytes: Word, stream: Word):
        self.live[stream].upload(target, _host(source, nbytes))

    def hipMemcpyDtoHAsync(self, target: Word, source: Word, nbytes: Word, stream: Word):
        self.live[stream].download(_host(target, nbytes), source)

    def hipMemcpyDtoDAsync(self, target: Word, source: Word, nbytes: Word, stream: Word):
        self.live[stream].copy(target, source, nbytes)

    def hipMemcpy2DAsync(
        self, target: Word, pitch: Word, source: Word, step: Word, width: Word, height: Word, kind: Int, stream: Word
    ):
        assert kind == 3
        self.live[stream].copy(target, source, width, Rows(height, pitch, step))

    def hipModuleLaunchKernel(
        self, function: Word, a: Int, b: Int, c: Int, d: Int, e: Int, f: Int, shared: Int, stream: Word, given: Out
    ):
        code = self.live[function]
        assert (b, c, d, e, f, shared) == (1, 1, code.threads, 1, 1, code.shared_bytes)
        values = [ctypes.c_int64.from_address(given[i]).value for i in range(code.parameters)]
        launch = KernelLaunch(code, a, tuple(values[: 1 if code.reads_table else code.arguments]), 0)
        if stream in self._captured:
            self._captured[stream].append(launch)
        else:
            self.live[stream].launch([launch])

    def hipStreamBeginCapture(self, stream: Word, mode: Int):
        self._captured[stream] = []

    def hipStreamEndCapture(self, stream: Word, out: Out):
        self._new(out, self._captured.pop(stream))

    def hipGraphInstantiateWithFlags(self, out: Out, graph: Word, flags: Word):
        self._new(out, self.live[graph])

    def hipGraphLaunch(self, graph: Word, stream: Word):
        self.live[stream].launch(self.live[graph])

    def hipEventCreate(self, out: Out):
        self._new(out, None)

    def hipEventRecord(self, event: Word, stream: Word):
        """Each launch takes a millisecond."""
        self.live[event] = self.calls.count("hipModuleLaunchKernel")

    def hipEventElapsedTime(self, out: POINTER(c_float), start: Word, end: Word):
        out[0] = self.live[end] - self.live[start]

    def _destroy(self, handle: Word):
        del self.live[handle]

    hipHostFree = hipModuleUnload = hipStreamDestroy = hipGraphDestroy = hipGraphExecDestroy = _destroy
    hipEventDestroy = _destroy
