"""Drives a model from its source to running code."""
