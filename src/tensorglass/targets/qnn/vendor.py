"""Asks Qualcomm's real provider which nodes it takes, and has its compiler write a context binary."""

from __future__ import annotations

import functools
import re
import shutil
from collections import Counter
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorglass.files import atomic_write
from tensorglass.json_data import to_json_data
from tensorglass.sources.output_paths import check_destination, naming_output
from tensorglass.targets.qnn import worker
from tensorglass.targets.qnn.plugin import require_plugin
from tensorglass.targets.real_provider import Answer, ask_provider, read_assignment
from tensorglass.targets.target import Assignment, ProviderError
from tensorglass.targets.view import View

ASSIGN_SECONDS = 600.0
COMPILE_SECONDS = 3600.0
_DDR_LINE = re.compile(r"\b((?:spill|fill|write_total|read_total)_bytes) *= *(\d+)")


@dataclass(frozen=True)
class ContextBinary:
    """A model compiled for one SoC."""

    path: str
    file_bytes: int
    partitions: int
    provider: str
    ddr: Mapping[str, int] | None
    """The compiler's own count of bytes to and from DDR, over all partitions. Only versions 2.3 to 2.5 print it."""

    def to_json(self) -> dict[str, Any]:
        return dict(to_json_data(self))


def confirm(view: View, soc: str) -> Assignment:
    with _session(view, soc, "assign", ASSIGN_SECONDS) as (answer, _):
        return read_assignment(view, answer)


def compile_context(view: View, soc: str, output: Path) -> ContextBinary:
    """An `.onnx` output is the model with its partitions compiled in. Any other is the bare binary."""
    is_model = check_destination(output).suffix.lower() == ".onnx"
    with _session(view, soc, "embedded" if is_model else "binary", COMPILE_SECONDS) as (answer, folder):
        if not answer["partitions"]:
            raise ProviderError("QNN takes no node of the model, so there is nothing to compile")
        written = list(folder.glob(worker.CONTEXT_MODEL if is_model else "context*.bin"))
        if len(written) != 1:
            raise ProviderError(f"QNN wrote {len(written)} context files and not one; try an output ending in .onnx")
        with naming_output(output), written[0].open("rb") as compiled, atomic_write(output) as file:
            shutil.copyfileobj(compiled, file)
        size, ddr = written[0].stat().st_size, ddr_summary(answer["log"])
        return ContextBinary(str(output), size, len(answer["partitions"]), answer["provider"], ddr)


def ddr_summary(log: str) -> dict[str, int] | None:
    totals: Counter[str] = Counter()
    for key, count in _DDR_LINE.findall(log):
        totals[key] += int(count)
    return dict(totals) or None


def _session(view: View, soc: str, mode: str, seconds: float) -> AbstractContextManager[tuple[Answer, Path]]:
    require_plugin("Qualcomm's compiler")
    open_session = functools.partial(worker.open_session, soc=soc, mode=mode)
    return ask_provider(view, open_session, "QNN", "Qualcomm's compiler", seconds)
