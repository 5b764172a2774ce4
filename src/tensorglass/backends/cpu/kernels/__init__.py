"""The kernels. Each is a Python function that writes one loop nest."""
