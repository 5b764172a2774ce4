"""From a kernel's source to a card's machine code. It needs Triton but no GPU, and runs in a child process."""

from __future__ import annotations

import os
import tempfile

from tensorglass.runtime.gpu.architectures import ARCHITECTURES, capability
from tensorglass.runtime.gpu.code import VECTOR_BYTES, KernelCode, import_source

_WARP = 32


def keep_as_source(source: str) -> bytes:
    return KernelCode(source).to_bytes()


def compile_kernel(source: str, architecture: str) -> bytes:
    os.environ.update(TRITON_INTERPRET="0", TRITON_DISABLE_LINE_INFO="1")
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    module = import_source(source)
    names, target = list(module["SIGNATURE"]), GPUTarget("cuda", capability(architecture), _WARP)
    aligned = {(names.index(name),): [["tt.divisibility", VECTOR_BYTES]] for name in module["ALIGNED"]}
    function = ASTSource(module["KERNEL"], module["SIGNATURE"], {}, aligned)
    # Each operation rounds as the model says, and tiny numbers are kept: a floor or a comparison may follow.
    options = {"num_warps": module["WARPS"], "enable_fp_fusion": False, "enable_reflect_ftz": False}
    with tempfile.TemporaryDirectory() as os.environ["TRITON_CACHE_DIR"]:  # we have a cache of our own
        for stages in range(module["STAGES"], 0, -1):
            kernel = triton.compile(function, target, options | {"num_stages": stages})
            if (shared := kernel.metadata.shared) <= ARCHITECTURES[architecture].shared_bytes:
                break
        else:
            raise ValueError(f"{kernel.name} needs {shared} bytes of shared memory")
        declaration = kernel.asm["ptx"].partition(".entry")[2].partition(")")[0]
    assert not kernel.metadata.global_scratch_size
    threads = kernel.metadata.num_warps * _WARP
    return KernelCode(source, kernel.name, threads, shared, declaration.count(".param"), kernel.kernel).to_bytes()
