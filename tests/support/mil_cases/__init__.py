"""Tables of MIL operations and their results from NumPy or PyTorch, one module for each family."""
