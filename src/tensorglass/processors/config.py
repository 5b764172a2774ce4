"""Reads a language model's settings from whichever of its configuration files has them."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from tensorglass.errors import ModelError
from tensorglass.processors.folder import Folder
from tensorglass.processors.tokenizer import Tokenizer

_LONGEST_TEXT = 1 << 15
_LARGEST_SETTING = 1e6


def whole_number(stated: Any) -> int | None:
    """Tools and people write 40 as 40.0 and as "40" too. None for anything else."""
    if isinstance(stated, str):
        with suppress(ValueError):
            stated = float(stated)
    if isinstance(stated, float):
        return int(stated) if stated.is_integer() else None
    return stated if isinstance(stated, int) and not isinstance(stated, bool) else None


def context_length(folder: Folder) -> int | None:
    if _architecture(folder, "relative_attention_num_buckets") and _architecture(folder, "is_encoder_decoder"):
        return None  # T5 has no table of positions, so it reads texts of any length
    keys = "max_position_embeddings", "n_positions", "max_seq_len", "max_target_positions"
    return _first_size(
        folder.setting("genai_config.json", "model.context_length"), *(_architecture(folder, key) for key in keys)
    )


def embedding_length(folder: Folder) -> int:
    limits = context_length(folder), _first_size(folder.setting("tokenizer_config.json", "model_max_length"))
    stated = _first_size(folder.setting("sentence_bert_config.json", "max_seq_length"))
    return stated or min(limit or _LONGEST_TEXT for limit in (*limits, None))


def is_decoder(folder: Folder) -> bool:
    return any(word in str(folder.setting("config.json", "architectures")) for word in ("CausalLM", "LMHeadModel"))


def generation_setting(folder: Folder, key: str) -> Any:
    """Older repositories have these in config.json."""
    return (folder.json("generation_config.json") or folder.json("config.json")).get(key)


def generation_number(folder: Folder, key: str) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        return number if abs(number := float(generation_setting(folder, key))) < _LARGEST_SETTING else None
    return None


def generation_tokens(folder: Folder, key: str) -> list[int]:
    return _tokens(generation_setting(folder, key))


def answer_length(folder: Folder) -> int | None:
    """The most tokens that an encoder-decoder is meant to give. `max_length` counts the token that it starts from."""
    new, whole = (_first_size(generation_setting(folder, key)) for key in ("max_new_tokens", "max_length"))
    return new or (whole and whole - 1)


def start_token(folder: Folder) -> int:
    key = "decoder_start_token_id"
    for token in _tokens(generation_setting(folder, key), _architecture(folder, key)):
        return token
    raise ModelError(f"{folder.label}: config.json has no {key}")


def head_size(folder: Folder) -> int | None:
    return _first_size(
        folder.setting("genai_config.json", "model.decoder.head_size"), _architecture(folder, "head_dim")
    )


def _first_size(*stated: Any) -> int | None:
    return next((size for size in map(whole_number, stated) if size and size > 0), None)


def positions_depend_on_length(folder: Folder) -> bool:
    """Some rotary embeddings take other frequencies for every token once the input is long."""
    scaling = _architecture(folder, "rope_scaling") or _architecture(folder, "rope_parameters")
    return isinstance(scaling, dict) and scaling.get("rope_type", scaling.get("type")) in ("dynamic", "longrope", "su")


def special_tokens(folder: Folder) -> dict[str, str]:
    """By role, such as `eos_token`."""
    entries = folder.json("special_tokens_map.json") | folder.json("tokenizer_config.json")
    texts = {role: x.get("content") if isinstance(x, dict) else x for role, x in entries.items()}
    return {role: text for role, text in texts.items() if role.endswith("_token") and isinstance(text, str)}


def end_tokens(folder: Folder, tokenizer: Tokenizer) -> frozenset[int]:
    named = tokenizer.encode(special_tokens(folder).get("eos_token", ""))
    stated = (
        folder.setting("genai_config.json", "model.eos_token_id"),
        folder.setting("generation_config.json", "eos_token_id"),
        _architecture(folder, "eos_token_id"),
        named if len(named) == 1 else None,
    )
    return frozenset(_tokens(*stated))


def _tokens(*stated: Any) -> list[int]:
    """Each setting may be one token or a list."""
    tokens = (whole_number(token) for x in stated for token in (x if isinstance(x, list) else [x]))
    return [token for token in tokens if token is not None and 0 <= token < 2**32]


def image_settings(folder: Folder) -> dict[str, Any]:
    settings = folder.json("preprocessor_config.json") or folder.setting("processor_config.json", "image_processor")
    return settings if isinstance(settings, dict) else {}


def image_token(folder: Folder, tokenizer: Tokenizer) -> tuple[str, int]:
    """The text and the number of the token that marks an image's place in a prompt."""
    numbers = [whole_number(_architecture(folder, key)) for key in ("image_token_id", "image_token_index")]
    stated = [tokenizer.decode([n], skip_special_tokens=False) for n in numbers if n is not None and 0 <= n < 2**32]
    for text in (*stated, special_tokens(folder).get("image_token", "<image>")):
        if len(tokens := tokenizer.encode(text)) == 1:
            return text, tokens[0]
    raise ModelError(f"{folder.label}: the tokenizer has no token for an image; check image_token_id in config.json")


def _architecture(folder: Folder, key: str) -> Any:
    found = folder.setting("config.json", f"text_config.{key}")
    return folder.setting("config.json", key) if found is None else found
