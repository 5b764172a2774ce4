"""The child process that runs a `.pte`. It answers `pte.PteSnapshot` until its input closes."""

from __future__ import annotations

import importlib
import os
import pickle
import sys
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from tensorglass.formats.torch.tensors import array_of


def _load(method: str, program: str, data: str | None = None) -> Any:
    runtime = importlib.import_module("executorch.runtime").Runtime.get()
    with suppress(ImportError, OSError):
        importlib.import_module("executorch.kernels.quantized")  # for what no delegate took
    loaded = runtime.load_program(program, **({"data_path": data} if data else {}))
    return loaded, loaded.load_method(method)  # the method reads the program's memory


def main() -> None:
    with os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)  # whatever the runtime prints must not end up among the replies
        loaded = None
        while True:
            try:
                arguments, afresh = pickle.load(sys.stdin.buffer)
            except EOFError:
                return
            reply: object
            try:
                loaded = _load(*sys.argv[1:]) if afresh or not loaded else loaded
                results = loaded[1].execute(arguments)
                reply = [np.array(array_of(x) if isinstance(x, torch.Tensor) else x) for x in results]
            except Exception as error:
                reply = " ".join(str(error).split())[:400]
            replies.write(pickle.dumps(reply))
            replies.flush()


if __name__ == "__main__":
    main()
