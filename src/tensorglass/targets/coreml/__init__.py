"""ONNX Runtime's Core ML provider, as a table of rules written from its source."""

from tensorglass.targets.coreml.target import CoreMlTarget

__all__ = ["CoreMlTarget"]
