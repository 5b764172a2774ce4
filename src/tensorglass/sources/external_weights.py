"""The weight files that a model's main file names."""

from __future__ import annotations

import mmap
import os
import re
from pathlib import Path

from tensorglass.sources.recognition import format_of

_CORE_ML_WEIGHTS = re.compile(rb'@model_path/([^"\x00-\x1f]+)')
"""A weight file's path, which Core ML's text and binary forms spell alike."""


def weight_names(main: Path) -> set[str]:
    format = format_of(main)
    with main.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if format == "coreml":
            return set(map(os.fsdecode, _CORE_ML_WEIGHTS.findall(content)))
        # The search spares a warm start the import of onnx, and the parsing of weights.
        if format != "onnx" or content.find(b"\n\x08location") < 0:
            return set()
    from tensorglass.formats.onnx.outline import without_weights
    from tensorglass.formats.onnx.tensors import weight_locations
    from tensorglass.formats.stored import map_model

    return weight_locations(without_weights(map_model(main)))
