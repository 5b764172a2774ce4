"""Ahead-of-time output: an object file, its weights and a C header, for a program with no Python and no LLVM."""

from tensorglass.aot.workflow import ObjectFiles, compile_object

__all__ = ["ObjectFiles", "compile_object"]
