"""From a checkpoint's files to an ONNX file, by way of transformers and our PyTorch reader."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.checkpoint import loading
from tensorglass.formats.checkpoint.calls import Call, call_for
from tensorglass.formats.checkpoint.tracing import traced_graph
from tensorglass.formats.frameworks import explaining
from tensorglass.formats.onnx.editing.messages import as_model
from tensorglass.formats.onnx.writer import write_graph
from tensorglass.formats.onnx.writer.saving import save_apart
from tensorglass.ir.graph import Graph

Say = Callable[[str], None]

_IMAGE_SIZES = {"height", "width"}
_NODE_METADATA_VERSION = 10


@torch.no_grad()  # type: ignore[untyped-decorator]
def convert(format: str, files: Sequence[Path], part: str | None, output: Path, progress: Say) -> None:
    progress("loading its weights")
    model, call, outputs = _usable_model(files, part, progress)
    progress(f"tracing {type(model).__name__}")
    graph = _graph(model, call, outputs, progress)
    progress("saving the result")
    written = as_model(write_graph(graph, keep_checks=True))
    proto = written.proto
    proto.ir_version = max(onnx.helper.find_min_ir_version_for(proto.opset_import), _NODE_METADATA_VERSION)
    proto.producer_name, proto.graph.name = "tensorglass", type(model).__name__
    proto.metadata_props.add(key="can_generate", value=str(model.can_generate()))
    with explaining("the result can't be saved in the cache"):
        save_apart(written, output)


def _usable_model(files: Sequence[Path], part: str | None, progress: Say) -> tuple[Any, Call, list[str]]:
    """The model, its call, and those outputs for which the checkpoint has all the weights."""
    config, weights = loading.read_config(files[0]), loading.read_weights(files[1:])
    for kind in loading.model_classes(config):
        model = loading.build_model(kind, config, weights)
        with explaining(f"{kind.__name__} fails on the inputs that we know", UnsupportedError):
            call = call_for(model, part)
            results = call.on_examples()
        if lacking := [name for name, x in results.items() if x.isnan().any()]:
            progress(f"leaving out {kind.__name__}'s {lacking[0]}, for which it lacks weights")
        outputs = [name for name in results if name not in lacking]
        if outputs and next(iter(results)) in outputs:
            return model, call, outputs
    raise ModelError("its weights are not those of the model that config.json describes, or some are missing or NaN")


def _graph(model: Any, call: Call, outputs: list[str], progress: Say) -> Graph:
    try:
        return traced_graph(model, call, outputs, fixed=())
    except ModelError:
        if not any(_IMAGE_SIZES.intersection(example.axes) for example in call.examples.values()):
            raise
    progress("tracing it again, for images of one size")
    return traced_graph(model, call, outputs, fixed=_IMAGE_SIZES)
