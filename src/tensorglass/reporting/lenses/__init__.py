"""The lenses that are built in."""
