"""Each function here writes one kernel, for tensors whose layouts are already chosen."""
