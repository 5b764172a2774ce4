"""The code that Python loads is the same on every system, so it keeps the rules of each."""

import re

import pytest

from tensorglass.backends.cpu.isa import INSTRUCTION_SETS
from tensorglass.backends.cpu.llvm import codegen
from tensorglass.backends.cpu.llvm.function import Function
from tensorglass.backends.cpu.llvm.values import Pointer
from tensorglass.ir.dtypes import DType


def crowded(count):
    """A function that calls nothing, and has more integers at once than there are registers."""
    f = Function("ptr %numbers")
    numbers = Pointer(f, "%numbers", DType.I64)
    for index, value in enumerate([(numbers + index).load_atomic() for index in range(count)]):
        (numbers + (count - index)).store_atomic(value)
    return f.source()


def test_arm_code_leaves_the_frame_pointer_and_the_platform_register_alone():
    text = codegen.assembly(crowded(40), INSTRUCTION_SETS["neon"])
    assert re.search(r"ldar\s+x28", text) and not re.search(r"ldar\s+x(29|18)", text)


def test_x86_code_keeps_nothing_below_the_stack_pointer():
    text = codegen.assembly(crowded(20), INSTRUCTION_SETS["avx2"])
    assert "(%rsp)" in text and not re.search(r"-\d+\(%rsp\)", text)


@pytest.mark.parametrize("pages", [3, 100])
def test_x86_code_grows_the_stack_a_page_at_a_time(pages):
    f = Function("")
    f.call_void("use", [f.local_array(DType.U8, pages << 12)])
    steps = re.findall(r"subq\s+\$(\d+), %rsp", codegen.assembly(f.source(), INSTRUCTION_SETS["avx2"]))
    assert max(map(int, steps)) == 4096
