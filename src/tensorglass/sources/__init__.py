"""Finds a model, recognises its format, fingerprints it, and reads it into the IR."""
