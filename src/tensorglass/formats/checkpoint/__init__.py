"""Exports a transformers checkpoint as ONNX. Only the child process of `sources/converting.py` imports it."""
