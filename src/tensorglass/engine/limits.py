"""The roofline of a device."""

from __future__ import annotations

from tensorglass.backends.cpu.limits import measure_limits
from tensorglass.runtime.device import Device, Limits
from tensorglass.runtime.host import Cpu


def limits_of(device: Device) -> Limits:
    assert isinstance(device.platform.processor, Cpu)
    return measure_limits(device.platform.processor, device.platform.threads)
