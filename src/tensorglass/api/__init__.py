"""ONNX Runtime's Python interface, so that a program moves over by changing its import."""
