"""Example inputs for a model, chosen by the names of its arguments, which all architectures share."""

from __future__ import annotations

import inspect
from typing import Any, NamedTuple

import torch

from tensorglass.errors import UnsupportedError

BATCH, LENGTH, PAST, TOTAL = "batch_size", "sequence_length", "past_sequence_length", "total_sequence_length"
ENCODER_LENGTH, DECODER_LENGTH = "encoder_sequence_length", "decoder_sequence_length"

_SIZES = {BATCH: 2, LENGTH: 7, PAST: 5, TOTAL: 12, DECODER_LENGTH: 3, "image_batch_size": 3, "num_samples": 16_000}
"""Tracing would fix a size of 0 or 1."""
_USUAL_IMAGE_SIZE = 224


class Example(NamedTuple):
    tensor: torch.Tensor
    axes: tuple[str | None, ...]
    """The name of each axis that may vary. Tracing finds out whether the model lets it."""


def arguments_of(model: Any) -> set[str]:
    return set(inspect.signature(model.forward).parameters)


def ones(*axes: str) -> Example:
    return Example(torch.ones([_SIZES[axis] for axis in axes], dtype=torch.int64), axes)


def positions() -> Example:
    return Example(ones(BATCH, LENGTH).tensor.cumsum(1) + _SIZES[PAST] - 1, (BATCH, LENGTH))


def own_inputs(model: Any) -> dict[str, Example]:
    """What a tokenizer or a processor gives for this model."""
    takes, config = arguments_of(model), model.config
    examples: dict[str, Example] = {}
    # A text model whose main input is something else, such as speech, may take tokens for another purpose.
    if "input_ids" in takes and (model.main_input_name == "input_ids" or not model.can_generate()):
        examples |= _text(config.get_text_config(), takes)
    if "pixel_values" in takes:
        examples |= _image(getattr(config, "vision_config", config), takes, "image_batch_size" if examples else BATCH)
    elif "input_features" in takes and hasattr(config, "max_source_positions"):
        examples["input_features"] = _random(BATCH, config.num_mel_bins, 2 * config.max_source_positions)
    elif "input_values" in takes:
        is_spectrogram = hasattr(config, "num_mel_bins") and hasattr(config, "max_length")
        sizes = (config.max_length, config.num_mel_bins) if is_spectrogram else ("num_samples",)
        examples["input_values"] = _random(BATCH, *sizes)
    if model.main_input_name not in examples and "input_ids" not in examples:
        raise UnsupportedError(
            f"the shape of its input {model.main_input_name!r} is not known; export it yourself, with torch.export"
        )
    return examples


def _text(config: Any, takes: set[str]) -> dict[str, Example]:
    tokens = ones(BATCH, LENGTH)
    if isinstance(end := getattr(config, "eos_token_id", None), int) and 0 <= end < config.vocab_size:
        tokens.tensor[:, -1] = end  # some heads look for it
    examples = {"input_ids": tokens}
    if "attention_mask" in takes:
        examples["attention_mask"] = ones(BATCH, LENGTH)
    if "token_type_ids" in takes and getattr(config, "type_vocab_size", 0) > 1:
        examples["token_type_ids"] = ones(BATCH, LENGTH)
    return examples


def _image(config: Any, takes: set[str], batch: str) -> dict[str, Example]:
    config = getattr(config, "encoder", config)
    size = getattr(config, "image_size", None) or _USUAL_IMAGE_SIZE
    height, width = (size, size) if isinstance(size, int) else size
    pixels = _random(batch, getattr(config, "num_channels", 3), height, width).tensor
    # Attention in windows pads each stage by branches on the size, which take many minutes to trace for any size.
    axes = (None, None) if hasattr(config, "window_size") else ("height", "width")
    examples = {"pixel_values": Example(pixels, (batch, None, *axes))}
    if "pixel_mask" in takes:
        examples["pixel_mask"] = Example(torch.ones_like(pixels[:, 0], dtype=torch.int64), (batch, *axes))
    return examples


def _random(*axes: str | int) -> Example:
    sizes = [_SIZES[axis] if isinstance(axis, str) else axis for axis in axes]
    return Example(torch.randn(sizes), tuple(axis if isinstance(axis, str) else None for axis in axes))
