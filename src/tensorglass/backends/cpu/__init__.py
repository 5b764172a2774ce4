"""The CPU back end: kernels in LLVM's language, linked into one image.

Its front door is `backend`. This file imports nothing, since a child process needs only one small module of the rest.
"""
