"""What the engine asks of a model, whatever its format."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from tensorglass.errors import ModelError
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph
from tensorglass.ir.signature import Signature
from tensorglass.ir.types import TensorType


class IncompleteModelError(ModelError):
    """The model can be described but not run, as its weights or its types are missing."""


class ParsedModel(Protocol):
    @property
    def external_files(self) -> list[Path]:
        """The weight files that `read` has opened."""

    def signature(self) -> Signature: ...

    def op_counts(self) -> dict[str, int]:
        """By the format's own names, the most common first."""

    def initial_buffers(self) -> dict[str, Array]:
        """What each of the signature's buffers holds before the first call."""

    def read(
        self,
        inputs: Mapping[str, TensorType],
        values: Mapping[str, Array],
        speculative: bool = False,
        any_rank: bool = False,
    ) -> Graph:
        """A graph that takes `inputs`, in that order. `values` and the stored defaults fill in for the others.

        A buffer that is among `inputs` adds its next value to the outputs, after the model's own. Any other buffer
        starts from its initial value. With `any_rank`, an output whose rank varies comes as `ir.structures` says.
        """
