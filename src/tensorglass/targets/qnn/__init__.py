"""Qualcomm's Hexagon tensor processor, through the QNN provider of ONNX Runtime."""

from tensorglass.targets.qnn.target import QnnTarget
from tensorglass.targets.qnn.vendor import ContextBinary

__all__ = ["ContextBinary", "QnnTarget"]
