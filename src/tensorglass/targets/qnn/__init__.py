"""Qualcomm's Hexagon tensor processor, through the QNN provider of ONNX Runtime."""
