"""The report as one HTML page that works offline."""

from tensorglass.reporting.viewer.page import embedded, inline, render

__all__ = ["embedded", "inline", "render"]
