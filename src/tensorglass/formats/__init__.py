"""Model formats: each reads into the IR."""
