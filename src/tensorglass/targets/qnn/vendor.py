"""Asking Qualcomm's real provider and compiler, in a child process that may crash or hang without harm."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tensorglass.children import one_line, python_command
from tensorglass.errors import InputError
from tensorglass.files import atomic_write
from tensorglass.targets.child import ask_child
from tensorglass.targets.qnn.plugin import require_plugin
from tensorglass.targets.target import Assignment, ProviderError
from tensorglass.targets.view import Node, View

ASSIGN_SECONDS = 600.0
COMPILE_SECONDS = 3600.0
_WORKER = python_command("tensorglass.targets.qnn.worker")
_RENAMED = re.compile(r"_token_\d+$")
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
        return asdict(self)


def confirm(view: View, soc: str) -> Assignment:
    with _session(view, soc, "assign", ASSIGN_SECONDS) as (answer, _):
        return read_assignment(view, answer)


def compile_context(view: View, soc: str, output: Path) -> ContextBinary:
    """An `.onnx` output is the model with its partitions compiled in. Any other is the bare binary."""
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(f"can't write the context binary {output}: name a file in a folder that exists")
    is_model = output.suffix == ".onnx"
    with _session(view, soc, "embedded" if is_model else "binary", COMPILE_SECONDS) as (answer, folder):
        if not answer["partitions"]:
            raise ProviderError("QNN takes no node of the model, so there is nothing to compile; try --fix")
        written = list(folder.glob("context.onnx" if is_model else "context*.bin"))
        if len(written) != 1:
            raise ProviderError(f"QNN wrote {len(written)} context files and not one; try an output ending in .onnx")
        try:
            with written[0].open("rb") as compiled, atomic_write(output) as file:
                shutil.copyfileobj(compiled, file)
        except OSError as error:
            raise InputError(f"can't write the context binary {output}: {error.strerror}") from None
        size, ddr = written[0].stat().st_size, ddr_summary(answer["log"])
        return ContextBinary(str(output), size, len(answer["partitions"]), answer["provider"], ddr)


def ddr_summary(log: str) -> dict[str, int] | None:
    totals: Counter[str] = Counter()
    for key, count in _DDR_LINE.findall(log):
        totals[key] += int(count)
    return dict(totals) or None


def read_assignment(view: View, answer: Mapping[str, Any]) -> Assignment:
    """The provider's verdicts, which are on ONNX Runtime's rewritten graph, by the names of the view's nodes.

    A node is found by its name, or else by a tensor that it writes. One that was fused away follows its consumers.
    """
    verdicts = dict.fromkeys(answer["refused"], False) | {name: True for part in answer["partitions"] for name in part}
    known = answer["outputs"].keys() or {node.name for node in view.nodes}
    # A new node may be named like an old one that still stands, so an unchanged name wins.
    final_name = {_first_name(name, known): name for name in verdicts} | {name: name for name in verdicts}
    writer = {tensor: name for name, tensors in answer["outputs"].items() for tensor in tensors}

    accepted: dict[Node, bool] = {}
    reasons = {}
    for node in reversed(view.nodes):
        names = (node.name, *(writer.get(tensor.name) for tensor in node.writes))
        if name := next((name for name in names if name in final_name), None):
            accepted[node] = verdicts[final_name[name]]
            if not accepted[node] and (why := answer["reasons"].get(name) or answer["reasons"].get(final_name[name])):
                reasons[node.name] = one_line(why)
        elif users := [accepted[user] for tensor in node.writes for user in tensor.consumers if user in accepted]:
            accepted[node] = any(users)
        elif len(set(verdicts.values())) == 1:
            accepted[node] = bool(answer["partitions"])
    by_name = {node.name: verdict for node, verdict in accepted.items()}
    return Assignment(by_name, len(answer["partitions"]), reasons, answer["provider"])


def _first_name(name: str, known: Container[str]) -> str:
    """Each change of layout makes a node anew, with a suffix."""
    while name not in known and (suffix := _RENAMED.search(name)):
        name = name[: suffix.start()]
    return name


@contextmanager
def _session(view: View, soc: str, mode: str, seconds: float) -> Iterator[tuple[dict[str, Any], Path]]:
    """The worker's answer with its log, and the folder of what it wrote."""
    require_plugin("Qualcomm's compiler")
    with tempfile.TemporaryDirectory(prefix="tensorglass-qnn-") as scratch:
        folder = Path(scratch)
        model = view.source.save(folder / "model.onnx")
        command = [*_WORKER, os.path.abspath(model), scratch, soc, mode]
        answer = ask_child(command, folder, "Qualcomm's compiler", seconds)
        if "error" in answer:
            raise ProviderError(f"ONNX Runtime with QNN can't load the model: {one_line(answer['error'])}")
        yield answer, folder
