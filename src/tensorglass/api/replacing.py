"""Makes `import onnxruntime` give tensorglass."""

from __future__ import annotations

import warnings

from tensorglass.targets import real_runtime


def replace_onnxruntime() -> None:
    """From now on `import onnxruntime` gives tensorglass, whether or not ONNX Runtime is installed.

    That holds in the children that `multiprocessing` starts too. Call it before importing a library that uses it.
    """
    if real_runtime.put_stand_in_first():
        warnings.warn(
            "onnxruntime was imported already, and the modules that imported it keep the real one; "
            "call replace_onnxruntime() before importing them",
            stacklevel=2,
        )
