"""The roofline of a device."""

from __future__ import annotations

from collections.abc import Iterable

from tensorglass.runtime.device import Device, Limits
from tensorglass.runtime.gpu.architectures import ARCHITECTURES
from tensorglass.runtime.gpu.device import EMULATED, GpuDevice
from tensorglass.runtime.host import Cpu
from tensorglass.runtime.program import KernelTime


def limits_of(device: Device, kernels: Iterable[KernelTime] = ()) -> Limits:
    """A CPU's rates for other multiplications than float32's are measured only if these kernels use them."""
    if isinstance(device.platform.processor, Cpu):
        from tensorglass.backends.cpu.backend import measure_limits

        return measure_limits(device.platform.processor, device.platform.threads, {kernel.kernel for kernel in kernels})
    assert isinstance(device, GpuDevice)
    card, rates = device.card, ARCHITECTURES[device.card.architecture]
    clocks = card.multiprocessors * card.clocks_per_second
    narrow = clocks * rates.tensor_rate
    tensor_cores = {"fp16": narrow, "bf16": narrow, "tf32": narrow / 2, "tf32x3": narrow / 6, "int8": narrow * 2}
    basis = "imaginary" if device.name == EMULATED else "nominal"
    return Limits(clocks * rates.float32_rate, card.bytes_per_second, tensor_cores, basis)
