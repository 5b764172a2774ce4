"""Ahead-of-time output: an object file and a C header, for a program that has no Python."""
