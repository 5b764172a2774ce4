"""What libraries need of this package to run a model. Found only if ONNX Runtime is not installed."""
