"""Accelerators: what each takes of a model, why not the rest, the repair, and running there."""
