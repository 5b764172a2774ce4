"""Folders with a tiny decoder and a tokenizer whose tokens are bytes."""

import json

import onnx

from support.decoders import decoder, encoder

SPECIAL = {"<s>": 256, "</s>": 257, "<turn>": 258, "<image>": 259}
TEMPLATE = "{{ bos_token }}{% for m in messages %}<turn>{{ m.role }}:{{ m.content }}{% endfor %}<turn>"


def byte_tokenizer():
    """Each byte is the token of that number. Byte-level vocabularies spell the invisible bytes from U+0100 on."""
    invisible = [*range(33), *range(127, 161), 173]
    vocabulary = {chr(256 + invisible.index(byte) if byte in invisible else byte): byte for byte in range(256)}
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    return {
        "version": "1.0",
        "added_tokens": [{"id": token, "content": text, **flags} for text, token in SPECIAL.items()],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }


def save_folder(path, files=None):
    """`files` adds to the usual ones or replaces them, and None leaves one out."""
    usual = {"onnx/model.onnx": decoder(), "tokenizer.json": byte_tokenizer()}
    for name, content in (usual | (files or {})).items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, onnx.ModelProto):
            onnx.save(content, path / name)
        elif content is not None:
            (path / name).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return path


def save_embedder(path, pooling=None, normalize=True, files=None):
    kinds = {"": "Transformer", "pool": "Pooling"} | ({"unit": "Normalize"} if normalize else {})
    modules = [{"path": folder, "type": f"sentence_transformers.models.{kind}"} for folder, kind in kinds.items()]
    own = {"modules.json": modules, "pool/config.json": pooling or {"pooling_mode_mean_tokens": True}}
    return save_folder(path, {"onnx/model.onnx": encoder(), **own, **(files or {})})
