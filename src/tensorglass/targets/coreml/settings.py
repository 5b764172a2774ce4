"""The options that decide which rules apply."""

from __future__ import annotations

import re
from typing import NamedTuple

from tensorglass.errors import InputError

OLDEST, NEWEST = 22, 32
"""The releases of ONNX Runtime whose rules are known. A release is written as its minor number: 22 is 1.22."""

NETWORK, PROGRAM = "NeuralNetwork", "MLProgram"


class Settings(NamedTuple):
    model_format: str
    release: int
    static_shapes: bool

    @property
    def is_program(self) -> bool:
        return self.model_format == PROGRAM


def format_named(name: str) -> str:
    for known in (NETWORK, PROGRAM):
        if re.sub(r"[-_ ]", "", str(name)).lower() == known.lower():
            return known
    raise InputError(f"unknown Core ML model format {name!r}; the formats are {NETWORK} (the default) and {PROGRAM}")


def release_named(version: str) -> int:
    """The minor number of "1.22", "v1.22.1" or "1.23.0.dev20250601". It may be later than `NEWEST`."""
    valid = f"give one from 1.{OLDEST} (May 2025) to 1.{NEWEST}, or 'latest'"
    if not isinstance(version, str):  # As a number, 1.30 would be 1.3.
        raise InputError(f"the ONNX Runtime version must be text, not {version!r}; {valid}")
    if version.strip().lower() == "latest":
        return NEWEST
    match = re.fullmatch(r"v?1\.(\d{1,3})([.+-][\w.+-]*)?", version.strip())
    if not match:
        raise InputError(f"unknown ONNX Runtime version {version!r}; {valid}")
    if int(match[1]) < OLDEST:
        raise InputError(f"the Core ML rules of ONNX Runtime {version} are not known; {valid}")
    return int(match[1])
