"""Writes a model out again, simplified."""
