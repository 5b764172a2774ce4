"""The intermediate representation: dimensions, types, ops, graphs, and their meaning in NumPy."""
