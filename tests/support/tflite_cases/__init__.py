"""Small TFLite models, mostly of one operator, whose results LiteRT knows."""

from support.tflite_cases import arithmetic, layers, movement, programs, quantized  # noqa: F401 (they fill the list)
from support.tflite_cases.case import CASES

__all__ = ["CASES"]
