"""Adding Qualcomm's plug-in to an ONNX Runtime session."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Mapping
from typing import Any

from tensorglass.errors import InputError
from tensorglass.extras import require_extra
from tensorglass.targets import real_runtime
from tensorglass.targets.qnn.socs import DEFAULT_SOC, soc_named

PROVIDER = "QNNExecutionProvider"
_PLUGIN = "onnxruntime_qnn"


def is_installed() -> bool:
    return bool(real_runtime.find() and importlib.util.find_spec(_PLUGIN))


def require_plugin(purpose: str) -> None:
    real_runtime.require("qnn", purpose)
    require_extra("qnn", _PLUGIN, purpose)


def devices() -> list[Any]:
    """The provider's devices. The first call registers the plug-in."""
    require_plugin("the QNN provider")
    runtime, plugin = real_runtime.load(), importlib.import_module(_PLUGIN)

    def registered() -> list[Any]:
        return [device for device in runtime.get_ep_devices() if device.ep_name == PROVIDER]

    if not registered():
        runtime.register_execution_provider_library(PROVIDER, plugin.get_library_path())
    if not registered():
        raise InputError("onnxruntime-qnn finds neither a Qualcomm device nor its simulator on this machine")
    return registered()


def provider_options(soc: str = DEFAULT_SOC) -> dict[str, str]:
    """The options that select a SoC's HTP. Without one, the simulator's floats are unrealistically exact."""
    chip = soc_named(soc)
    require_plugin("the QNN provider")
    return {
        "backend_path": importlib.import_module(_PLUGIN).get_qnn_htp_path(),
        "soc_model": str(chip.model),
        "htp_arch": str(chip.architecture),
    }


def add_provider(session_options: Any, soc: str = DEFAULT_SOC, options: Mapping[str, str] | None = None) -> None:
    """Put QNN first among the providers of an `onnxruntime.SessionOptions`."""
    session_options.add_provider_for_devices(devices(), {**provider_options(soc), **(options or {})})
