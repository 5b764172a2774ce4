"""Writes the IR as a Core ML program: one lowering, which is then saved as text or as a package."""

from tensorglass.formats.coreml.writer.model import Options, Written, write_program
from tensorglass.formats.coreml.writer.saving import save_package, save_text

__all__ = ["Options", "Written", "save_package", "save_text", "write_program"]
