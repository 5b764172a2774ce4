"""The generations of GPUs that kernels are compiled for."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Architecture(NamedTuple):
    """The rates are floating-point operations for each clock of one multiprocessor, from the vendors' data sheets."""

    multiprocessors: int
    """Of a typical card. Tiles are chosen to fill so many."""
    shared_bytes: int
    """What one program may use."""
    tensor_rate: int
    """On 16-bit operands. It is half as much on TF32, and twice as much on int8."""
    float32_rate: int
    device: Literal["cuda", "rocm"] = "cuda"
    warp: int = 32
    multiplies_from_shared: bool = False
    """Whether its tensor cores read their operands from shared memory."""


_SMALL, _LARGE, _AMD = 99 << 10, 227 << 10, 64 << 10

ARCHITECTURES = {
    "sm_80": Architecture(108, _SMALL, 2048, 128),  # the A100 has more, but this code also runs on every sm_8x
    "sm_86": Architecture(72, _SMALL, 1024, 256),
    "sm_87": Architecture(16, _SMALL, 2048, 256),
    "sm_89": Architecture(76, _SMALL, 1024, 256),
    "sm_90": Architecture(132, _LARGE, 4096, 256, multiplies_from_shared=True),
    "sm_100": Architecture(148, _LARGE, 8192, 256, multiplies_from_shared=True),
    "sm_103": Architecture(148, _LARGE, 8192, 256, multiplies_from_shared=True),
    "sm_120": Architecture(84, _SMALL, 1024, 256),
    "sm_121": Architecture(48, _SMALL, 1024, 256),
    "gfx90a": Architecture(104, _AMD, 1024, 256, device="rocm", warp=64),
    "gfx942": Architecture(304, _AMD, 2048, 256, device="rocm", warp=64),
    "gfx1100": Architecture(96, _AMD, 512, 256, device="rocm"),
}
OLDEST = "sm_80"


def capability(architecture: str) -> int:
    return int(architecture.removeprefix("sm_"))


def runs_on(code: str, card: str) -> bool:
    """From sm_90 on, kernels use instructions that only their own architecture has. Jetson's code stands apart."""
    family = ("sm_80", "sm_86", "sm_89")
    return code == card or (code in family and card in family[family.index(code) :])
