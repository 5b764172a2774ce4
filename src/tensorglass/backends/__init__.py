"""One package for each kind of processor: its rules, lowerings and kernels."""
