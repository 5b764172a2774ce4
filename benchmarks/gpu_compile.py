"""Compiles models for GPUs, with no card, and shows what their kernels need. Fails if a product spills registers."""

import os
import re
import subprocess
import sys
import tempfile
import time
from importlib.resources import files
from pathlib import Path

from common import FLOAT_MODELS, make_parser, sources

import tensorglass as tg
from tensorglass.engine.origin import open_artefact
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.gpu.code import kernels_of


def registers_and_stack(kernel):
    """Triton's kernels have no arrays on the stack, so what is there was spilled or belongs to a libdevice function."""
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(kernel.binary)
        command = [files("triton") / "backends/nvidia/bin/cuobjdump", "--dump-resource-usage", file.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return tuple(map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()))


def compile_cold(source, arch, math):
    """The seconds, and the distinct kernels of all its programs."""
    with tempfile.TemporaryDirectory() as os.environ["TENSORGLASS_CACHE"]:
        path, began = Path(os.environ["TENSORGLASS_CACHE"], "model.tglass"), time.perf_counter()
        tg.compile_artefact(source, path, device="cuda", arch=arch, math=math)
        seconds, artefact = time.perf_counter() - began, open_artefact(path, Cache(enabled=False))
        programs = artefact.programs(arch.__eq__, math)
        return seconds, {kernel for native in programs for kernel in kernels_of(native.program)}


def main():
    parser = make_parser(__doc__, FLOAT_MODELS)
    parser.add_argument("--arch", default="sm_80,sm_90", metavar="NAME,...")
    parser.add_argument("--math", default="default,fp16", metavar="NAME,...")
    arguments, spilled = parser.parse_args(), False
    print("| Model | Architecture | Math | Seconds | Kernels | Most shared KiB | Most registers | Stack bytes |")
    print("| --- | --- | --- | --: | --: | --: | --: | --- |")
    for name, source in sources(parser, arguments.models).items():
        for arch, math in ((a, m) for a in arguments.arch.split(",") for m in arguments.math.split(",")):
            seconds, kernels = compile_cold(source, arch, math)
            usage = {kernel: registers_and_stack(kernel) for kernel in kernels}
            stacks = {kernel: stack for kernel, (_, stack) in usage.items() if stack}
            spilled |= any("tl.dot" in kernel.source for kernel in stacks)
            shared = max((kernel.shared_bytes for kernel in kernels), default=0) >> 10
            registers = max((count for count, _ in usage.values()), default=0)
            listed = ", ".join(sorted({f"{kernel.entry} {stack}" for kernel, stack in stacks.items()})) or "none"
            print(
                "|",
                " | ".join(map(str, [name, arch, math, f"{seconds:.1f}", len(kernels), shared, registers, listed])),
                "|",
                flush=True,
            )
    return int(spilled)


if __name__ == "__main__":
    sys.exit(main())
