"""Qualcomm's Hexagon tensor processor, through the QNN provider of ONNX Runtime."""

from tensorglass.targets.qnn.target import QnnTarget

__all__ = ["QnnTarget"]
