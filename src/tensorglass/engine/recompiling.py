"""Tells a user who asked for it that a model needs code which was not prepared, and why."""

from __future__ import annotations

import inspect
import itertools
import traceback
import warnings
from typing import Literal, get_args

from tensorglass.engine import loader
from tensorglass.errors import Error, InputError, ModelError, RunError
from tensorglass.runtime.device import Device
from tensorglass.samples.fitting import list_names
from tensorglass.sources.model_source import ModelSource
from tensorglass.sources.pins import Variant

OnRecompile = Literal["allow", "warn", "error"]


class RecompilePolicy:
    """The compile cache has no say, so that a program behaves on a new machine as it did where it was tested."""

    def __init__(self, action: OnRecompile, source: ModelSource, declared: Variant, device: Device) -> None:
        if action not in get_args(OnRecompile):
            raise InputError(f"on_recompile must be 'allow', 'warn' or 'error', not {action!r}")
        self.action, self._source, self._declared, self._device = action, source, declared, device

    def check_opening(self) -> None:
        """Compiling any other source is what the user asked for, and an artefact with no code has none to reuse."""
        artefact, platform = self._source.artefact, self._device.platform
        if artefact is None or not artefact.platforms or self._is_allowed(self._declared):
            return
        if not artefact.is_of_this_release:
            reason = "another release of tensorglass wrote it"
        elif not any(map(self._device.runs, artefact.platforms)):
            reason = f"its code is for {', '.join(artefact.platforms)}, and this device is {platform.name}"
        elif artefact.math != platform.math:
            reason = f"its math is {artefact.math!r}, not {platform.math!r}"
        elif self._declared.values or self._declared.inputs != artefact.portable.signature.inputs:
            reason = "it was compiled without these pins"
        elif loader.stored(self._source, self._declared, platform._replace(threads=1), self._device.runs):
            reason = "it was compiled for one thread"
        else:
            return  # its structure depends on its inputs, so each call answers for itself
        self._report(ModelError, f"the artefact must be compiled again, as {reason}; write it again for this use")

    def check_call(self, variant: Variant) -> None:
        if not self._is_allowed(variant):
            is_for_state = variant.stateful or self._adds_buffers(variant)
            remedy = "warm_up()" if is_for_state and variant.speculative else "warm_up(feeds) with such inputs"
            remedy = "warm_up(batches=True)" if variant.batched else remedy
            self._report(RunError, f"this call needs new code, as {self._reason(variant)}; call {remedy} beforehand")

    def _is_allowed(self, variant: Variant) -> bool:
        device = self._device
        return self.action == "allow" or bool(loader.stored(self._source, variant, device.platform, device.runs))

    def _adds_buffers(self, variant: Variant) -> bool:
        return any(buffer.spec in variant.inputs for buffer in self._source.signature(in_parts=True).buffers)

    def _reason(self, variant: Variant) -> str:
        declared = {spec.name: spec for spec in self._declared.inputs}
        if not variant.speculative:
            return "the fast code does not handle its padding, its sizes or its unusual values"
        if variant.batched:
            return "it is a batch of calls"
        if variant.stateful or self._adds_buffers(variant):
            return "it uses a state"
        if structural := [name for name in variant.values if name not in self._declared.values]:
            return f"the value of {list_names(structural)} decides the model's structure"
        if overriding := [spec.name for spec in variant.inputs if spec.name not in declared]:
            return f"it overrides the default of {list_names(overriding)}"
        renamed = {
            old: None
            for spec in variant.inputs
            for old, new in zip(declared[spec.name].shape or (), spec.shape or (), strict=False)
            if isinstance(old, str) and isinstance(new, str) and old != new
        }
        if renamed:
            return f"the axes named {list_names(renamed)} differ in size"
        if shaped := [spec.name for spec in variant.inputs if spec != declared[spec.name]]:
            return f"the shape of {list_names(shaped)} decides the model's structure"
        return "the code for its declared inputs is not loaded"

    def _report(self, error: type[Error], message: str) -> None:
        message = f"{self._source.label}: {message}" if self._source.label else message
        if self.action == "error":
            raise error(message)
        modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
        ours = sum(1 for _ in itertools.takewhile(lambda name: name.startswith("tensorglass."), modules))
        warnings.warn(message, stacklevel=ours + 1)
