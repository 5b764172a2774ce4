"""Has tf2onnx convert a TensorFlow model. Only the child process of `sources/converting.py` imports it."""
