"""Reads ONNX."""

from tensorglass.formats.onnx.model import OnnxModel

__all__ = ["OnnxModel"]
