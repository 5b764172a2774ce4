"""Records the stages of a user's own export script. Only `fx`, `capture` and the runtime's child import torch."""
