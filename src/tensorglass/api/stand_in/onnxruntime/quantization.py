"""Found only if ONNX Runtime is not installed."""

raise ImportError(
    "tensorglass stands in for onnxruntime, and has no onnxruntime.quantization; "
    "use tensorglass.quantize_model, or install onnxruntime too",
    name=__name__,
)
