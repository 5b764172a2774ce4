"""The tables of rewrites. None knows any target: each offers another way to write a node."""
