"""From a kernel's source to a card's machine code. It needs Triton but no GPU, and runs in a child process."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from collections.abc import Mapping
from typing import Any

from tensorglass.runtime.gpu.architectures import ARCHITECTURES, capability
from tensorglass.runtime.gpu.code import VECTOR_BYTES, KernelCode, import_source

_USAGE = r"REG|\.vgpr_count", r"STACK|\.private_segment_fixed_size"
"""How NVIDIA's tools and AMD's name a thread's registers, and its stack."""
_MOST_REGISTERS = 255
_MOST_WARPS = 8
"""The threads of more than this could not each have the most registers."""


def keep_as_source(source: str) -> bytes:
    return KernelCode(source).to_bytes()


def compile_kernel(source: str, architecture: str) -> bytes:
    os.environ.update(TRITON_INTERPRET="0", TRITON_DISABLE_LINE_INFO="1")
    module, most_shared = import_source(source), ARCHITECTURES[architecture].shared_bytes
    for stages in range(module["STAGES"], 0, -1):
        if (code := _compile(source, module, architecture, num_stages=stages)).shared_bytes <= most_shared:
            break
    else:
        raise ValueError(f"{code.entry} needs {code.shared_bytes} bytes of shared memory")
    if code.stack_bytes and (remedy := _spill_remedy(code, module["WARPS"], ARCHITECTURES[architecture].device)):
        roomy = _compile(source, module, architecture, num_stages=stages, **remedy)
        code = roomy if roomy.stack_bytes < code.stack_bytes and roomy.shared_bytes <= most_shared else code
    return code.to_bytes()


def _spill_remedy(code: KernelCode, warps: int, device: str) -> dict[str, int]:
    if code.registers < _MOST_REGISTERS and device == "cuda":  # unless it is given a limit, ptxas may choose to spill
        return {"maxnreg": _MOST_REGISTERS}
    return {"num_warps": 2 * warps} if 2 * warps <= _MOST_WARPS else {}  # each thread then holds half as much


def _compile(source: str, module: Mapping[str, Any], architecture: str, **options: int) -> KernelCode:
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    names, warp = list(module["SIGNATURE"]), ARCHITECTURES[architecture].warp
    is_amd = ARCHITECTURES[architecture].device == "rocm"
    aligned = {(names.index(name),): [["tt.divisibility", VECTOR_BYTES]] for name in module["ALIGNED"]}
    function = ASTSource(module["KERNEL"], module["SIGNATURE"], {}, aligned)
    # Each operation rounds as the model says, and tiny numbers are kept: a floor or a comparison may follow.
    options = {"num_warps": module["WARPS"], "enable_fp_fusion": False, "enable_reflect_ftz": False} | options
    target = GPUTarget("hip", architecture, warp) if is_amd else GPUTarget("cuda", capability(architecture), warp)
    # We have a cache of our own. For the key of its, Triton would spend seconds on hashing its whole installation.
    triton.runtime.cache.triton_key = str
    with tempfile.TemporaryDirectory() as os.environ["TRITON_CACHE_DIR"]:
        kernel = triton.compile(function, target, options)
        declaration = kernel.asm["llir"].partition(f"@{kernel.name}(")[2].partition("\n")[0]
        usage = kernel.asm["amdgcn"] if is_amd else cuobjdump(kernel.kernel, "--dump-resource-usage")
    assert not getattr(kernel.metadata, "global_scratch_size", 0)
    registers, stack_bytes = (int(re.findall(rf"(?:{names}): *(\d+)", usage)[0]) for names in _USAGE)
    launch = kernel.name, kernel.metadata.num_warps * warp, kernel.metadata.shared, declaration.count("%")
    return KernelCode(source, *launch, registers, stack_bytes, kernel.kernel)


def cuobjdump(binary: bytes, option: str) -> str:
    """Triton ships this tool."""
    from triton import knobs

    tool = knobs.nvidia.cuobjdump.path
    with tempfile.NamedTemporaryFile() as file:
        file.write(binary)
        file.flush()
        return subprocess.check_output([tool, option, file.name], text=True, env={"PATH": os.path.dirname(tool)})
