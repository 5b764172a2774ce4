"""ONNX Runtime's global functions, for machinery that tensorglass lacks. Doing nothing changes no result."""

from __future__ import annotations

import enum
import warnings
from typing import Any, NamedTuple

from tensorglass.version import __version__


class OrtAllocatorType(enum.IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtMemoryInfo(NamedTuple):
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType


class OrtArenaCfg:
    def __init__(self, *settings: Any) -> None:
        """An arena takes its size from the program, so there is nothing to tune."""


def create_and_register_allocator(memory_info: OrtMemoryInfo, arena_config: OrtArenaCfg | None) -> None:
    """Each running call has an arena of its own."""


def disable_telemetry_events() -> None:
    """tensorglass has no telemetry."""


def enable_telemetry_events() -> None:
    """tensorglass has no telemetry."""


def set_default_logger_verbosity(level: int) -> None:
    """There is no log."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """A GPU needs only its driver."""


def set_seed(seed: int) -> None:
    warnings.warn("tensorglass has no global seed; give a random operator its own `seed` attribute", stacklevel=2)


def get_version_string() -> str:
    """The release of ONNX Runtime whose interface we follow. Libraries refuse one that is too old."""
    return "1.32.0"


def get_build_info() -> str:
    return f"tensorglass {__version__}, in place of ONNX Runtime {get_version_string()}"
