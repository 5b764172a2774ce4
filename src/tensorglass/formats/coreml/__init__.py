"""Core ML's ML Programs: packages, compiled folders and MIL text."""
