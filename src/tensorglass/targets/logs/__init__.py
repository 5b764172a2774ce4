"""ONNX Runtime logs from a real device: reading one, and comparing a prediction with it."""
