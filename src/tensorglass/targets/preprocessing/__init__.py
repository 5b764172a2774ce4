"""Makes a `View` by repeating what ONNX Runtime does to a model before it asks a provider."""

from tensorglass.targets.preprocessing.first_pass import build_view

__all__ = ["build_view"]
