"""The command that a remedy ends in. It repeats the user's own, so that it can be pasted wherever it is shown."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensorglass.sources.model_source import Source
from tensorglass.targets.target import Target

REPAIRED_FOR = "tensorglass.repaired_for"
"""A key of a repaired graph's metadata, which holds the target's description."""
_MOST_LISTED = 8


class Command(NamedTuple):
    """As text, it is the command that repairs the model."""

    model: str
    target: Sequence[str]
    pins: Mapping[tuple[str, str], str]
    """The text after the equals sign, by option and name."""
    is_spent: bool = False
    """A repair has been tried on this model, so only a new pin could make it do more."""

    @staticmethod
    def of(
        source: Source,
        target: Target,
        shapes: Mapping[str, Sequence[int]] | None,
        dims: Mapping[str, int] | None,
        values: Mapping[str, Any] | None,
    ) -> Command:
        pins = {("--shape", name): ",".join(map(str, shape)) for name, shape in (shapes or {}).items()}
        pins |= {("--dim", name): str(size) for name, size in (dims or {}).items()}
        pins |= {("--value", name): _spelled(np.asarray(value)) for name, value in (values or {}).items()}
        return Command(
            os.fspath(source) if isinstance(source, str | os.PathLike) else "MODEL", target.arguments(), pins
        )

    def pinning(self, option: str, pins: Mapping[str, str]) -> Command:
        """With some more pins of one option."""
        more = {(option, name): text for name, text in pins.items()}
        return self._replace(pins={**self.pins, **more}, is_spent=self.is_spent and not more)

    def __str__(self) -> str:
        words = [word for (option, name), text in self.pins.items() for word in (option, f"{name}={text}")]
        output = "fixed-2.onnx" if Path(self.model).name == "fixed.onnx" else "fixed.onnx"
        return shlex.join(["tensorglass", "place", self.model, *self.target, *words, "--fix", "-o", output])


def _spelled(value: np.ndarray[Any, Any]) -> str:
    is_listed = value.ndim <= 1 and 0 < value.size <= _MOST_LISTED
    return ",".join(str(number).lower() for number in value.flat) if is_listed else "F.npy"
