"""Small models with seeded weights that have the architectures of published ones, which a plain clone lacks.

They need only NumPy and onnx, so their tests never skip, and tensorglass has no part in their expected values.
"""
