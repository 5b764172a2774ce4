"""Stage records, lenses, verification and the viewer."""
