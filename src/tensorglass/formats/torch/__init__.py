"""Reads programs of torch.export."""
