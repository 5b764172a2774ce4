"""What a server refuses to take on."""

from __future__ import annotations

from typing import NamedTuple


class Limits(NamedTuple):
    max_body_bytes: int = 32 << 20
    max_tensor_bytes: int = 64 << 20
    """For all of a request's inputs together, and likewise for its outputs."""
    max_tokens: int = 8192
    """For a prompt and its answer together. The model's own context length applies too."""
    max_audio_seconds: int = 1800
    max_queue: int = 128
    """The requests that one model may have waiting or running. Each of a request's `n` answers counts."""
    max_batch: int = 32
