"""Writes the IR as standard ONNX operators."""

from tensorglass.formats.onnx.writer.model import write_graph, write_model
from tensorglass.formats.onnx.writer.saving import save_model

__all__ = ["save_model", "write_graph", "write_model"]
