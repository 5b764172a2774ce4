"""ONNX Runtime logs from a real device: reading one, and holding a prediction against it."""
