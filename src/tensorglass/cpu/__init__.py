"""The CPU back end: from a graph to a schedule of kernels, and from those to a program."""
