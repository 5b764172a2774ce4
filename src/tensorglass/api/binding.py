"""The stand-in for `onnxruntime.IOBinding`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tensorglass.api.exceptions import Incomplete, also
from tensorglass.api.values import OrtValue, describe, dtype_of, placed, refusal
from tensorglass.errors import Error, InputError, UnsupportedError
from tensorglass.runtime import memory
from tensorglass.samples.fitting import require_known
from tensorglass.sources.pins import checked_sizes

if TYPE_CHECKING:
    from tensorglass.api.options import RunOptions
    from tensorglass.api.session import InferenceSession


class IOBinding(Incomplete):
    """For `run_with_iobinding`. An input is read where it is, and an output is copied to its place."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._destinations: dict[str, OrtValue | str] = {}
        """For each output, the caller's value, or the type of the device on which a run makes a new one."""
        self._outputs: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self.bind_ortvalue_input(name, arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        try:
            require_known("input", [name], self._session._model._specs)
        except InputError as error:
            raise also(error, RuntimeError) from None
        self._inputs[name] = ortvalue

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        """The caller keeps the memory at `buffer_ptr` alive."""
        self.bind_ortvalue_input(name, _at_address(device_type, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        if not isinstance(ortvalue, OrtValue):
            raise also(InputError(f"an output is bound to an OrtValue, not {type(ortvalue).__name__}"), TypeError)
        self._destinations[name] = self._outputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run makes a new value."""
        if buffer_ptr is None:
            self._destinations[name], self._outputs[name] = device_type, OrtValue(None)
        elif element_type is None or shape is None:
            raise also(InputError(f"the memory for the output {name!r} needs an element_type and a shape"), ValueError)
        else:
            self.bind_ortvalue_output(name, _at_address(device_type, element_type, shape, buffer_ptr))

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        return list(self._outputs.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [value.numpy().copy() if value.is_tensor() else value._content for value in self._outputs.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._destinations.clear()
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """Every copy is complete when its call returns."""

    def synchronize_outputs(self) -> None:
        """Every run is complete when its call returns."""

    def _run(self, run_options: RunOptions | None) -> None:
        if not self._destinations:
            raise refusal("no output is bound; call bind_output first")
        try:
            results = self._session._outputs(list(self._destinations), self._inputs, run_options)
        except Error as error:
            raise also(error, RuntimeError) from None
        for (name, destination), result in zip(self._destinations.items(), results, strict=True):
            if isinstance(destination, str):
                self._outputs[name] = placed(result, destination, self._session._model._device)
                continue
            value = placed(result, "cpu", self._session._model._device)
            if (made := describe(value._tensor)) != (bound := describe(destination._tensor)):
                raise refusal(f"the output {name!r} is {made}, but it is bound to {bound}")
            destination.update_inplace(value)


def _at_address(device_type: str, element_type: Any, shape: Sequence[int], address: int) -> OrtValue:
    if device_type != "cpu":
        advice = "bind an OrtValue, such as OrtValue.from_dlpack(tensor), or call run()"
        raise also(UnsupportedError(f"tensorglass can't bind an address on {device_type!r}; {advice}"), RuntimeError)
    sizes = checked_sizes(shape, "the shape")
    if not isinstance(address, int) or (address <= 0 and 0 not in sizes):
        raise refusal(f"buffer_ptr must be an address, not {address!r}")
    return OrtValue(memory.view_at(address, dtype_of(element_type), sizes))
