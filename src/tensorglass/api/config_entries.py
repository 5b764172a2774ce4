"""Checks a session's configuration entries. None has any effect, so only the harmless ones pass silently."""

from __future__ import annotations

import re

_SWITCH, _COUNT, _TEXT = ("[01]", "'0' or '1'"), (r"-?\d+", "a whole number"), (".*", "text")

_TUNING = {
    "optimization.disable_specified_optimizers": _TEXT,
    "optimization.enable_cast_chain_elimination": _SWITCH,
    "optimization.enable_gelu_approximation": _SWITCH,
    "mlas.disable_kleidiai": _SWITCH,
    "mlas.enable_gemm_fastmath_arm64_bfloat16": _SWITCH,
    "session.allow_released_opsets_only": _SWITCH,
    "session.disable_aot_function_inlining": _SWITCH,
    "session.disable_double_qdq_remover": _SWITCH,
    "session.disable_prepacking": _SWITCH,
    "session.disable_quant_qdq": _SWITCH,
    "session.dynamic_block_base": _COUNT,
    "session.enable_quant_qdq_cleanup": _SWITCH,
    "session.force_spinning_stop": _SWITCH,
    "session.inter_op.allow_spinning": _SWITCH,
    "session.inter_op.spin_duration_us": _COUNT,
    "session.intra_op.allow_spinning": _SWITCH,
    "session.intra_op.spin_duration_us": _COUNT,
    "session.load_model_format": ("ONNX", "'ONNX'"),
    "session.qdq_matmulnbits_accuracy_level": ("[0-4]", "a number from 0 to 4"),
    "session.qdqisint8allowed": _SWITCH,
    "session.set_denormal_as_zero": _SWITCH,
    "session.strict_shape_type_inference": _SWITCH,
    "session.use_device_allocator_for_initializers": _SWITCH,
    "session.use_env_allocators": _SWITCH,
    "session.x64quantprecision": _SWITCH,
}
"""The entries that only tune ONNX Runtime, each with a pattern of its values and the same in words."""


def complaint(key: str, value: str) -> str | None:
    if key not in _TUNING:
        return f"tensorglass has no use for the configuration entry {key!r}"
    pattern, words = _TUNING[key]
    return None if re.fullmatch(pattern, value) else f"the configuration entry {key!r} takes {words}, not {value!r}"
