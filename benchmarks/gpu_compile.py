"""Compiles models for GPUs, with no card, and shows what their kernels need. Fails if a product spills registers."""

import os
import sys
import tempfile
import time
from pathlib import Path

from common import FLOAT_MODELS, make_parser, sources

import tensorglass as tg
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.gpu.architectures import ARCHITECTURES
from tensorglass.runtime.gpu.code import kernels_of
from tensorglass.sources.model_source import open_artefact


def compile_cold(source, arch, math):
    """The seconds, and the distinct kernels of all its programs."""
    with tempfile.TemporaryDirectory() as os.environ["TENSORGLASS_CACHE"]:
        path, began = Path(os.environ["TENSORGLASS_CACHE"], "model.tglass"), time.perf_counter()
        tg.compile_artefact(source, path, device=ARCHITECTURES[arch].device, arch=arch, math=math)
        seconds, artefact = time.perf_counter() - began, open_artefact(path, Cache(enabled=False))
        programs = artefact.programs(arch.__eq__, math)
        return seconds, {kernel for native in programs for kernel in kernels_of(native.program)}


def main():
    parser = make_parser(__doc__, FLOAT_MODELS)
    parser.add_argument("--arch", default="sm_80,sm_90,gfx90a,gfx942,gfx1100", metavar="NAME,...")
    parser.add_argument("--math", default="default,fp16", metavar="NAME,...")
    arguments, spilled = parser.parse_args(), False
    print("| Model | Architecture | Math | Seconds | Kernels | Most shared KiB | Most registers | Stack bytes |")
    print("| --- | --- | --- | --: | --: | --: | --: | --- |")
    for name, source in sources(parser, arguments.models).items():
        for arch, math in ((a, m) for a in arguments.arch.split(",") for m in arguments.math.split(",")):
            seconds, kernels = compile_cold(source, arch, math)
            stacks = {kernel: kernel.stack_bytes for kernel in kernels if kernel.stack_bytes}
            spilled |= any("tl.dot" in kernel.source for kernel in stacks)
            shared = max((kernel.shared_bytes for kernel in kernels), default=0) >> 10
            registers = max((kernel.registers for kernel in kernels), default=0)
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
