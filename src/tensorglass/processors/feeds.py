"""The inputs that go with a text's tokens, by the names that all exporters use."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorglass.errors import UnsupportedError
from tensorglass.ir.dtypes import Array
from tensorglass.ir.signature import TensorSpec
from tensorglass.processors import config
from tensorglass.processors.folder import Folder

FOR_EACH_TOKEN: dict[str, Callable[[int], Array]] = {
    "attention_mask": np.ones,
    "token_type_ids": np.zeros,
    "position_ids": np.arange,
}


def empty_past(folder: Folder, past: TensorSpec) -> Array:
    """A decoder's cache for one sequence, before its first token."""
    shape = [1 if isinstance(size, str) and "batch" in size else size for size in past.shape or ()]
    if sum(isinstance(size, str) for size in shape) > 1 and isinstance(shape[-1], str):
        shape[-1] = config.head_size(folder) or shape[-1]
    if sum(isinstance(size, str) for size in shape) > 1 and isinstance(shape[0], str):
        shape[0] = 1
    if past.shape is None or sum(isinstance(size, str) for size in shape) > 1:
        raise UnsupportedError(f"{folder.label}: the sizes of {past.name!r}, {past.describe()}, are not stated")
    return np.zeros([size if isinstance(size, int) else 0 for size in shape], past.dtype)
