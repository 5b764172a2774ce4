"""`compile`, and the adapters that let a program for ONNX Runtime or PyTorch move over by changing one line."""
