"""What an accelerator takes of a model, why it does not take the rest, and the repair."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tensorglass.collector import collector_paused
from tensorglass.errors import InputError, ModelError
from tensorglass.files import FilePath
from tensorglass.samples.fitting import require_dicts
from tensorglass.sources.model_source import Source
from tensorglass.sources.output_paths import check_destination, check_model_destination
from tensorglass.targets.assessment import assess
from tensorglass.targets.prediction import predict
from tensorglass.targets.preprocessing import build_view
from tensorglass.targets.registry import find_target
from tensorglass.targets.remedies import REPAIRED_FOR, Command
from tensorglass.targets.results import Placement
from tensorglass.targets.source import OnnxSource, open_source
from tensorglass.targets.target import ProviderError, Target
from tensorglass.targets.view import View


def place(
    source: Source,
    target: str | Target | type[Target],
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    values: Mapping[str, Any] | None = None,
    confirm: bool | None = None,
    log: str | bytes | None = None,
    fix: FilePath | None = None,
    inputs: Mapping[str, Any] | None = None,
    context_binary: FilePath | None = None,
    **options: Any,
) -> Placement:
    """Say which nodes `target` accepts, and why it refuses the others. `options` are the target's own, such as `soc`.

    The real provider is asked if it is installed: `confirm=False` does not ask, and `confirm=True` insists that it be
    there. `log` is the content of an ONNX Runtime log to compare the prediction with. With `fix`, a repaired model is
    verified on `inputs` or on seeded values and written to that path, and the result describes it. `context_binary`
    is a path to compile the model to.
    """
    target = find_target(target, **options)
    _check_request(source, target, confirm, fix, context_binary)
    require_dicts(inputs=inputs)
    if log is not None:
        from tensorglass.targets.logs.reading import log_text

        log = log_text(log)
    if inputs and fix is None:
        raise InputError("input values serve only to verify a repair; add --fix, or pin sizes with --shape or --dim")
    with collector_paused():
        model, is_pinned = open_source(source, shapes, dims, values), bool(shapes or dims or values)
    command = Command.of(source, target, shapes, dims, values)
    if fix is None:
        is_spent = not is_pinned and any(
            (entry.key, entry.value) == (REPAIRED_FOR, target.describe()) for entry in model.proto.graph.metadata_props
        )
        result, view = _place(model, target, confirm, log, command._replace(is_spent=is_spent))
        if is_pinned:
            result = replace(
                result, notes=(*result.notes, "this holds for a model with the pins in it, as --fix writes")
            )
    else:
        from tensorglass.targets.repair import repair

        # The pins are part of the repair, so the original is placed without them.
        before, _ = _place(_unpinned(source, model) if is_pinned else model, target, confirm, log, command)
        repaired = repair(model, target, Path(fix), inputs)
        result, view = _place(open_source(fix), target, confirm, None, command._replace(is_spent=True))
        result = replace(result, before=before, repair=repaired, output=os.fspath(fix))
    return result if context_binary is None else _compiled(result, view, target, Path(context_binary))


def _check_request(
    source: Source, target: Target, confirm: bool | None, fix: FilePath | None, binary: FilePath | None
) -> None:
    """Before any slow work."""
    if binary is not None and not hasattr(target, "compile_context"):
        raise InputError(f"the target {target.name!r} has no context binary; qnn has")
    if (confirm or binary is not None) and (obstacle := target.unavailable()):
        raise InputError(f"the real provider is needed, but {obstacle}")
    if fix is not None:
        check_model_destination(fix, "the repaired model", source)
    if binary is not None:
        check_destination(binary)


def _unpinned(source: Source, pinned: OnnxSource) -> OnnxSource:
    try:
        return open_source(source)
    except ModelError:  # another format may have no ONNX form without its pins
        return pinned


def _place(
    model: OnnxSource, target: Target, confirm: bool | None, log: str | None, command: Command
) -> tuple[Placement, View]:
    with collector_paused(), model.naming_errors():
        view = build_view(model, target.runtime_version)
        prediction = predict(view, target)
    checked = None
    if log is not None:
        from tensorglass.targets.logs.checking import check_log

        count = sum(part.accepted for part in prediction.partitions)
        checked = check_log(log, view, prediction.accepted, count, target)
    answer = failure = None
    obstacle = "the provider was not asked" if confirm is False else target.unavailable()
    if obstacle is None:
        try:
            answer = target.confirm(view)
        except ProviderError as error:
            obstacle, failure = "the provider gave no answer", str(error)
    result = assess(view, target, prediction, answer, command)
    return replace(result, unconfirmed=obstacle, provider_error=failure, log=checked), view


def _compiled(result: Placement, view: View, target: Any, path: Path) -> Placement:
    try:
        return replace(result, context_binary=target.compile_context(view, path))
    except ProviderError as error:
        return replace(result, provider_error=f"no context binary was written: {error}")
