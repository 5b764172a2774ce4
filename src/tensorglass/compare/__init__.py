"""Measures how results differ, and runs engines in child processes to get them."""
