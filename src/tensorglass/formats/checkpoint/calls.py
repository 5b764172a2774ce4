"""The calls of a model that can be exported, each as a function from named tensors to named tensors.

Caches are named as in the ONNX models on the hub: `past_key_values.0.key` goes in, and `present.0.key` comes out.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from transformers import DynamicCache, EncoderDecoderCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer
from transformers.modeling_outputs import BaseModelOutput

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.checkpoint import inputs
from tensorglass.formats.checkpoint.inputs import BATCH, DECODER_LENGTH, ENCODER_LENGTH, LENGTH, PAST, TOTAL, Example

Tensors = dict[str, torch.Tensor]

_PAST, _PRESENT = "past_key_values", "present"
_KEYS_AND_VALUES = (DynamicLayer, DynamicSlidingWindowLayer)


class Call(NamedTuple):
    function: Callable[[Tensors], Tensors]
    examples: dict[str, Example]

    def on_examples(self) -> Tensors:
        return self.function(_tensors(self.examples))


def call_for(model: Any, part: str | None) -> Call:
    has_parts = model.config.is_encoder_decoder and model.can_generate()
    if part is None:
        return _decoder_alone(model) if _has_plain_cache(model) and not has_parts else _whole(model)
    if not has_parts:
        raise ModelError(f"only an encoder-decoder that generates has parts; leave out #{part}")
    if part not in ("encoder", "decoder"):
        raise ModelError(f"it has no part {part!r}; name #encoder or #decoder")
    if not _has_plain_cache(model):
        raise UnsupportedError("its cache holds more than keys and values, so it runs only as a whole")
    return _encoder(model) if part == "encoder" else _decoder(model)


def _has_plain_cache(model: Any) -> bool:
    if not (model.can_generate() and "cache" in inputs.arguments_of(model)):
        return False
    return all(type(layer) in _KEYS_AND_VALUES for layer in DynamicCache(config=model.config).layers)


def _whole(model: Any) -> Call:
    takes, examples, forward = inputs.arguments_of(model), inputs.own_inputs(model), model.forward
    # A classifier makes its decoder's tokens from its input.
    if "decoder_input_ids" in takes and (model.can_generate() or model.base_model is model):
        examples["decoder_input_ids"] = inputs.ones(BATCH, DECODER_LENGTH)
    options = {"use_cache": False} if "use_cache" in takes else {}
    return Call(lambda given: _named_tensors(forward(**given, **options)), examples)


def _decoder_alone(model: Any) -> Call:
    forward = model.forward

    def step(given: Tensors) -> Tensors:
        cache = _cache_of(given, _PAST + ".{}")
        others = {name: x for name, x in given.items() if not name.startswith(_PAST)}
        return {"logits": forward(**others, cache=cache, use_cache=True).logits} | _entries(cache, _PRESENT + ".{}")

    examples = {"input_ids": inputs.ones(BATCH, LENGTH), "attention_mask": inputs.ones(BATCH, TOTAL)}
    if "position_ids" in inputs.arguments_of(model):
        examples["position_ids"] = inputs.positions()
    first = step({"input_ids": inputs.ones(BATCH, PAST).tensor})
    return Call(step, examples | _as_pasts(first, PAST))


def _encoder(model: Any) -> Call:
    """It also gives the keys and values that the decoder attends to, which are the same for each token."""
    encoder, forward = model.get_encoder(), model.forward

    def encode(given: Tensors) -> Tensors:
        states = encoder(**given).last_hidden_state
        start = torch.zeros_like(states[:, :1, 0], dtype=torch.int64)
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        forward(encoder_outputs=BaseModelOutput(states), decoder_input_ids=start, cache=cache, use_cache=True)
        return {"last_hidden_state": states} | _entries(cache.cross_attention_cache, _PRESENT + ".{}.encoder")

    return Call(encode, inputs.own_inputs(model))


def _decoder(model: Any) -> Call:
    forward, encoder = model.forward, _encoder(model)

    def step(given: Tensors) -> Tensors:
        own = _cache_of(given, _PAST + ".{}.decoder")
        result = forward(
            decoder_input_ids=given["input_ids"],
            encoder_outputs=BaseModelOutput(given["encoder_hidden_states"]),
            attention_mask=given.get("encoder_attention_mask"),
            cache=EncoderDecoderCache(own, _cache_of(given, _PAST + ".{}.encoder")),
            use_cache=True,
        )
        return {"logits": result.logits} | _entries(own, _PRESENT + ".{}.decoder")

    encoded = encoder.on_examples()
    examples = {"encoder_hidden_states": Example(encoded["last_hidden_state"], (BATCH, ENCODER_LENGTH, None))}
    if mask := encoder.examples.get("attention_mask"):
        examples["encoder_attention_mask"] = Example(mask.tensor, (BATCH, ENCODER_LENGTH))
    examples |= _as_pasts(encoded, ENCODER_LENGTH)
    first = step(_tensors(examples) | {"input_ids": inputs.ones(BATCH, PAST).tensor})
    return Call(step, {"input_ids": inputs.ones(BATCH, LENGTH)} | examples | _as_pasts(first, PAST))


def _cache_of(given: Tensors, pattern: str) -> Any:
    """It keeps every position, even where attention has a window, which the mask applies."""
    cache = DynamicCache()
    while f"{(prefix := pattern.format(len(cache.layers)))}.key" in given:
        cache.layers.append(layer := DynamicLayer())
        keys, values = given[f"{prefix}.key"], given[f"{prefix}.value"]
        layer.lazy_initialization(keys, values)
        layer.keys, layer.values = keys, values
    return cache


def _entries(cache: Any, pattern: str) -> Tensors:
    entries: Tensors = {}
    for number, layer in enumerate(cache.layers):
        entries |= {f"{pattern.format(number)}.key": layer.keys, f"{pattern.format(number)}.value": layer.values}
    return entries


def _as_pasts(outputs: Tensors, length: str) -> dict[str, Example]:
    return {
        name.replace(_PRESENT, _PAST): Example(x.contiguous(), (BATCH, None, length, None))
        for name, x in outputs.items()
        if name.startswith(_PRESENT)
    }


def _tensors(examples: Mapping[str, Example]) -> Tensors:
    return {name: example.tensor for name, example in examples.items()}


def _named_tensors(result: Mapping[str, Any]) -> Tensors:
    """Tuples of every layer's states, and the results of sub-models, are left out."""
    return {name: x for name, x in result.items() if isinstance(x, torch.Tensor)}
