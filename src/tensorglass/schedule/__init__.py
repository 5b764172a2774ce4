"""From a graph to steps on buffers, and from those to a program. It knows no processor."""
