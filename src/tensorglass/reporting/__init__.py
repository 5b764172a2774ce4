"""Builds a report from the stages of a model, and draws it as a page."""
