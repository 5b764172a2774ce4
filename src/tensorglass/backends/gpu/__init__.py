"""The GPU back end. It writes each kernel as Triton source.

Its front door is `backend`. This file imports nothing, since a child process needs only one small module of the rest.
"""
