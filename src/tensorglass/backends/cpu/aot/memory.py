"""A model's memory in an object file. Its allocations form a list, so that one walk frees them all."""

from __future__ import annotations

from tensorglass.backends.cpu.aot.records import BlockField, ModelField
from tensorglass.backends.cpu.aot.routines import Record, Routine
from tensorglass.backends.cpu.llvm.values import Index, Val
from tensorglass.ir.dims import INT64_MAX
from tensorglass.runtime.abi import ALIGNMENT
from tensorglass.runtime.memory import HUGE_PAGE


def memory_limit(f: Routine) -> Val:
    """The system would grant more than this, and kill the process once the memory was used."""
    limit = f.libc.memory_limit(f)
    return f.select(limit > 0, limit, INT64_MAX // 2)


def allocate(f: Routine, model: Val, nbytes: Val) -> Index:
    """The block is aligned and not cleared. The address is 0 if there is no room."""
    m = Record(model)
    f.return_if(nbytes > m[ModelField.ALLOWANCE], 0)
    is_huge = nbytes >= HUGE_PAGE // 2
    block = Record(f.libc.allocate_aligned(f, nbytes + ALIGNMENT, f.select(is_huge, HUGE_PAGE, ALIGNMENT)))
    f.return_if(block.address.equals(0), 0)
    with f.when(is_huge):
        f.libc.prefer_huge_pages(f, block.address, nbytes)
    block[BlockField.NEXT], block[BlockField.BYTES] = m[ModelField.BLOCKS], nbytes
    m[ModelField.BLOCKS] = block.address
    m[ModelField.ALLOWANCE] -= nbytes
    return block.address + ALIGNMENT


def release(f: Routine, model: Val, address: Val) -> Index:
    f.return_if(address.equals(0), 0)
    m, block = Record(model), Record(address - ALIGNMENT)
    link = f.variable(m.at(ModelField.BLOCKS))
    with f.forever() as leave_if:
        following = Record(link.value)[0]
        leave_if(following.equals(block.address))
        link.value = Record(following).at(BlockField.NEXT)
    Record(link.value)[0] = block[BlockField.NEXT]
    m[ModelField.ALLOWANCE] += block[BlockField.BYTES]
    f.invoke(f.libc.free_aligned, block.address)
    return 0


def release_all(f: Routine, model: Val) -> None:
    with f.forever() as leave_if:
        first = Record(model)[ModelField.BLOCKS]
        leave_if(first.equals(0))
        f.invoke(release, model, first + ALIGNMENT)


def reserve(f: Routine, model: Val, place: Val, nbytes: Val, keep: Val) -> Index:
    """Makes the address and capacity at `place` those of a block of `nbytes` or more. Returns 0 if it can't."""
    block = Record(place)
    capacity, keeps = block[1], keep.differs(0)
    f.return_if(nbytes <= capacity, 1)
    with f.when(~keeps):
        f.invoke(release, model, block[0])
        block[0] = block[1] = 0
    roomy = f.minimum(f.select(keeps, 2 * capacity, capacity + capacity // 4), Record(model)[ModelField.ALLOWANCE])
    wanted = f.maximum(nbytes, roomy)
    address = f.invoke(allocate, model, wanted)
    f.return_if(address.equals(0), 0)
    with f.when(block[1] > 0):
        f.invoke("memcpy", address, block[0], block[1])
        f.invoke(release, model, block[0])
    block[0], block[1] = address, wanted
    return 1
