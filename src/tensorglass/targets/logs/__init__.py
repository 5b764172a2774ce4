"""Logs from a real device: reading one, saying what it shows, and comparing a prediction with it."""
