"""Reads programs of torch.export. `registry` and `operators` can be imported without torch."""
