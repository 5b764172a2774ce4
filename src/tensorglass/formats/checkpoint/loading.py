"""Builds a checkpoint's model. transformers is handed the configuration and the weights, and opens no file itself."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.frameworks import explaining
from tensorglass.formats.stored import failed_download, map_file

_OWN_CODE = "it needs code from its repository, which is never run; export it yourself, with torch.export or to ONNX"


def read_config(path: Path) -> Any:
    with explaining(f"{path.name} can't be read"):
        stated = dict(json.loads(path.read_bytes()))
    if stated.get("quantization_config"):
        raise UnsupportedError("its weights are quantized for another library; use the original, and `quantize` that")
    if stated.get("auto_map") and not _named_class(stated.get("architectures")):
        raise UnsupportedError(_OWN_CODE)
    with explaining(f"transformers {transformers.__version__} does not know its architecture", UnsupportedError):
        config = transformers.AutoConfig.from_pretrained(path, trust_remote_code=False)
    config.return_dict, config.output_attentions, config.output_hidden_states = True, False, False
    return config


def read_weights(paths: Sequence[Path]) -> dict[str, torch.Tensor]:
    weights: dict[str, torch.Tensor] = {}
    for path in paths:
        if impostor := failed_download(map_file(path)):
            raise ModelError(f"{path.name} is {impostor}")
        with explaining(f"{path.name} is truncated or damaged"):
            weights |= safetensors.torch.load_file(path)
    return weights


def model_classes(config: Any) -> list[Any]:
    """The class that the checkpoint names, with its head, and then the architecture without a head."""
    found = [_named_class(config.architectures), transformers.MODEL_MAPPING.get(type(config), None)]
    classes = list(dict.fromkeys(kind for kind in found if isinstance(kind, type)))
    if not classes:
        raise UnsupportedError(f"transformers {transformers.__version__} has no class {config.architectures}")
    return classes


def _named_class(architectures: Any) -> Any:
    name = architectures[0] if isinstance(architectures, list) and architectures else None
    found = getattr(transformers, name, None) if isinstance(name, str) else None
    return found if isinstance(found, type) and issubclass(found, transformers.PreTrainedModel) else None


def build_model(kind: Any, config: Any, weights: dict[str, torch.Tensor]) -> Any:
    """In float32. A weight that the checkpoint lacks is NaN instead of random, so what depends on it can be seen."""
    # Left to itself, the configuration could name a kernel on the hub as its attention.
    has_soft_cap = getattr(config.get_text_config(), "attn_logit_softcapping", None)
    attention = None if kind._supports_sdpa and not has_soft_cap else "eager"
    config._attn_implementation = attention
    with explaining(f"transformers can't load it as {kind.__name__}"):
        model, report = kind.from_pretrained(
            None,
            config=config,
            state_dict=dict(weights),
            dtype=torch.float32,
            attn_implementation=attention,
            experts_implementation="batched_mm" if kind._can_set_experts_implementation() else None,
            output_loading_info=True,
        )
    for name, parameter in model.requires_grad_(False).named_parameters():
        if name in report["missing_keys"]:
            parameter.fill_(torch.nan)
    return model.eval()
