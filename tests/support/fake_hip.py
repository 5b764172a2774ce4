"""A stand-in for libamdhip64, written from hip_runtime_api.h, that passes the work on to the emulated GPU."""

import ctypes
import struct
from ctypes import POINTER, c_char_p, c_float

from support.fake_driver import FakeDriver, Int, Out, Word
from tensorglass.runtime.gpu.driver import KernelLaunch, Rows


class FakeHip(FakeDriver):
    """Each method whose name starts with `hip` is a function of the driver.

    The machine has two GPUs, and all work must go to the second.
    """

    hipMalloc, hipFree = FakeDriver._allocate, FakeDriver._free
    hipMemcpyHtoDAsync, hipMemcpyDtoHAsync = FakeDriver._upload, FakeDriver._download
    hipMemcpyDtoDAsync, hipStreamSynchronize = FakeDriver._copy, FakeDriver._synchronize
    hipHostFree = hipModuleUnload = hipStreamDestroy = FakeDriver._destroy
    hipGraphDestroy = hipGraphExecDestroy = hipEventDestroy = FakeDriver._destroy

    def __init__(self, architecture=b"gfx942:sramecc+:xnack-"):
        super().__init__()
        self.codes, self.current, self._architecture, self._captured = {}, 0, architecture, {}

    def library(self):
        """As `ctypes.CDLL` would give it: the functions convert their arguments by ctypes' defaults."""
        untyped = type(ctypes.CDLL(None).free)
        functions = {name: ctypes.cast(self._in_c(name), untyped) for name in dir(self) if name.startswith("hip")}
        return type("Library", (), functions | {"hipGetErrorName": staticmethod(lambda _: b"hipErrorUnknown")})

    def _may_call(self, name):
        return self.current == 1 or "Device" in name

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

    def hipHostMalloc(self, out: Out, nbytes: Word, flags: Int):
        self._pin(out, nbytes)

    def hipModuleLoadData(self, out: Out, image: Word):
        assert ctypes.string_at(image, 20)[::18] == b"\x7f\xe0"  # an ELF file for AMD's GPUs
        self._new(out, self.codes[image])

    def hipModuleGetFunction(self, out: Out, module: Word, name: c_char_p):
        assert name + b".kd\0" in self.live[module].binary
        out[0] = module

    def hipStreamCreateWithFlags(self, out: Out, flags: Int):
        self._new(out, None if flags else self.driver.stream())  # one that does not wait is only for capturing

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
