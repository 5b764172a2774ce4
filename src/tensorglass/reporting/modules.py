"""Which of the user's modules each layer belongs to, and what to call a layer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tensorglass.reporting.archive import Layer

_DEEPEST = 16


def path_of(layer: Layer) -> tuple[str, ...]:
    """Such as `("layer3", "0", "conv1")`, from the format's record or else from a name like `/layer3/layer3.0/Add`."""
    name = layer.name.partition(";")[0]  # TensorFlow Lite joins the names of the layers that it fused
    scopes = [layer.module] if layer.module else name.split("/")[:-1] if "/" in name else [name] * ("." in name)
    path: list[str] = []
    outer = ""
    for scope in scopes:
        # PyTorch's older exporter repeats a container's name in those of its items.
        path += filter(None, scope.removeprefix(f"{outer}.").split("."))
        outer = scope
    return tuple(path[:_DEEPEST])


def only_rounds(layer: Layer) -> bool:
    """A quantizer adds such layers, and names them after tensors, not modules."""
    return "quantize" in layer.op_type.lower().replace("quantized", "")


def hides_module(layer: Layer) -> bool:
    """Whether its name was made up by an exporter, such as `node_Conv_317`."""
    return not layer.name.startswith(layer.module)


def titles_of(layers: Sequence[Layer]) -> list[str]:
    """A made-up name gives way to the module's path, or follows it if the module has more layers."""
    own = [layer for layer in layers if not only_rounds(layer)]
    sizes = Counter(layer.module for layer in own)
    parents = {".".join(path[:depth]) for path in map(path_of, own) for depth in range(1, len(path))}

    def title(layer: Layer) -> str:
        if not hides_module(layer):
            return layer.name
        is_alone = sizes[layer.module] == 1 and layer.module not in parents and not only_rounds(layer)
        return layer.module if is_alone else f"{layer.module}/{layer.name.removeprefix('node_')}"

    return list(map(title, layers))
