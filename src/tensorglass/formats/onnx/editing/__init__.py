"""The one editable ONNX graph, built on onnx-ir.

The writer builds one, and placement, repair, delegation and shrinking edit one. They need ONNX's own op types,
attributes and opsets, which our IR does not keep.
"""
