"""The peer on a GPU: `torch.compile`, replayed as a CUDA graph. Only an engine's child process imports this."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.export.passes import move_to_device_pass
from torch.utils._pytree import tree_leaves

from tensorglass.ir.dtypes import Array

_WARM_UPS = 3


def as_cuda_graph(exported: Any, feeds: Sequence[Array], device: str, math: str) -> Callable[[], list[Array]]:
    """Like ours, each call takes NumPy arrays to the card through pinned memory, and brings the outputs back."""
    torch.cuda.set_device(int(device.partition(":")[2] or 0))
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = math == "tf32"
    narrow = {"fp16": torch.float16, "bf16": torch.bfloat16}.get(math)
    # Freezing narrows the weights once, and not in every call.
    module = torch.compile(move_to_device_pass(exported, device).module(), options={"freezing": True})
    given = [torch.from_numpy(x) for x in feeds]
    pinned, inputs = [x.pin_memory() for x in given], [x.to(device) for x in given]
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.no_grad(), torch.autocast("cuda", narrow, enabled=narrow is not None, cache_enabled=False):
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UPS):
                module(*inputs)
        with torch.cuda.graph(graph, stream=stream):
            outputs = [y.float() if y.dtype == narrow else y for y in tree_leaves(module(*inputs))]
    results = [torch.empty(y.shape, dtype=y.dtype, pin_memory=True) for y in outputs]

    def run() -> list[Array]:
        for x, staged, target in zip(given, pinned, inputs, strict=True):
            target.copy_(staged.copy_(x), non_blocking=True)
        graph.replay()
        for result, y in zip(results, outputs, strict=True):
            result.copy_(y, non_blocking=True)
        torch.cuda.synchronize()
        return [result.numpy().copy() for result in results]

    return run
