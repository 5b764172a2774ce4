"""Runs what an ONNX Runtime provider accepts of a model there, and the rest on our kernels."""
