"""Reads programs of torch.export. `registry` and `operators` can be imported without torch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensorglass.formats.torch.model import TorchModel

__all__ = ["TorchModel"]


def __getattr__(name: str) -> Any:
    if name != "TorchModel":
        raise AttributeError(name)
    from tensorglass.formats.torch.model import TorchModel

    return TorchModel
