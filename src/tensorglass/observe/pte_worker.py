"""The child's side of `pte.PteSnapshot`: it runs a `.pte` on ExecuTorch's runtime."""

from __future__ import annotations

import importlib
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from tensorglass.children import one_line
from tensorglass.formats.torch.tensors import array_of
from tensorglass.ir.dtypes import Array


def _load(method: str, program: str, data: str | None = None) -> Any:
    runtime = importlib.import_module("executorch.runtime").Runtime.get()
    with suppress(ImportError, OSError):
        importlib.import_module("executorch.kernels.quantized")  # for what no delegate took
    loaded = runtime.load_program(program, **({"data_path": data} if data else {}))
    return loaded, loaded.load_method(method)  # the method reads the program's memory


class PteRunner:
    def __init__(self, method: str, *files: str) -> None:
        self._method, self._files = method, files
        self._loaded: Any = None

    def run(self, arguments: list[Any], afresh: bool) -> list[Array] | str:
        """The results, or the runtime's error message."""
        try:
            if afresh or not self._loaded:
                self._loaded = _load(self._method, *self._files)
            results = self._loaded[1].execute(arguments)
            return [np.array(array_of(x) if isinstance(x, torch.Tensor) else x) for x in results]
        except Exception as error:
            return one_line(str(error))
