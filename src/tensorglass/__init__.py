"""An inference compiler that you can see through."""

import sys

import lazy_loader

from tensorglass.moved import MovedModules

# Each name in `__init__.pyi` is imported on first use, so that `--help` loads no NumPy and a warm start no compiler.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

sys.meta_path.append(MovedModules())
