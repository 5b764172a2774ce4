"""Reads TFLite (LiteRT) files into the IR."""
