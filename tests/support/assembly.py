"""Kernels as assembly, cut into blocks."""

import re
from collections import Counter

from support import native
from tensorglass.backends.cpu.isa import INSTRUCTION_SETS, CpuTarget
from tensorglass.backends.cpu.llvm import codegen

_MULTIPLY_ADDS = ("fmla", "sdot", "smlal", "smlal2", "smmla", "bfmmla", "bfdot", "fmlal", "fmlal2")


class Block:
    def __init__(self, lines):
        self.lines = lines
        self.mix = Counter(line.split()[0] for line in lines)
        self.multiply_adds = [line for line in lines if line.split()[0] in _MULTIPLY_ADDS]
        self.by_lane = [line for line in self.multiply_adds if line.endswith("]")]
        self.stack_traffic = [line for line in lines if re.search(r"\bsp\b|Spill|Reload", line)]

    def __repr__(self):
        return f"{len(self.lines)} instructions: {dict(self.mix.most_common())}"


def blocks(text):
    """The stretches that have no label or branch inside. An innermost loop's body is one."""
    for stretch in re.split(r"^(?:\.LBB\w+:|\s(?:b|b\.\w+|[ct]bn?z)\s.*)$", text, flags=re.MULTILINE):
        yield Block([line for line in map(str.strip, stretch.splitlines()) if line[:1].isalpha()])


def multiplying_blocks(graph, isa, kernel, rounds_to=None):
    """Of the kernel with this name, the blocks that multiply and add, busiest first."""
    target = CpuTarget(INSTRUCTION_SETS[isa], 64 << 10, 1 << 20, threads=1, rounds_to=rounds_to)
    sources = {launch.name: launch.source for launch in native.schedule(graph, target).launches()}
    found = blocks(codegen.assembly(sources[kernel], target.isa))
    return sorted((block for block in found if block.multiply_adds), key=lambda block: -len(block.multiply_adds))


def x86_inner_loop(source, isa, instruction):
    """Of the loops with no branch inside, the one that has this instruction most often."""
    loops = re.findall(r"^(\.LBB\w+):((?:(?!^\.LBB|^\sj).)*)^\sj\w+\s\1$", codegen.assembly(source, isa), re.M | re.S)
    return max((body for _, body in loops), key=lambda body: body.count(instruction))
