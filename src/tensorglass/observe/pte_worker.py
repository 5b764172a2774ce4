"""The child process that runs a `.pte`. It answers `pte.PteSnapshot` until its input closes."""

from __future__ import annotations

import importlib
import sys
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from tensorglass.children import one_line, parent_channel
from tensorglass.formats.torch.tensors import array_of


def _load(method: str, program: str, data: str | None = None) -> Any:
    runtime = importlib.import_module("executorch.runtime").Runtime.get()
    with suppress(ImportError, OSError):
        importlib.import_module("executorch.kernels.quantized")  # for what no delegate took
    loaded = runtime.load_program(program, **({"data_path": data} if data else {}))
    return loaded, loaded.load_method(method)  # the method reads the program's memory


def main() -> None:
    with parent_channel() as (requests, reply):
        loaded = None
        for arguments, afresh in requests:
            try:
                loaded = _load(*sys.argv[1:]) if afresh or not loaded else loaded
                results = loaded[1].execute(arguments)
                reply([np.array(array_of(x) if isinstance(x, torch.Tensor) else x) for x in results])
            except Exception as error:
                reply(one_line(str(error)))


if __name__ == "__main__":
    main()
