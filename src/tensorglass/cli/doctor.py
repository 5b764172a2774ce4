"""tensorglass doctor"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import click

import tensorglass as tg
from tensorglass.cli import options
from tensorglass.cli.terminal import CHECK_FAILED, show, show_json
from tensorglass.cli.text import quantity, table

if TYPE_CHECKING:
    from tensorglass.engine.diagnosis import Extra


@click.command()
@options.as_json
def doctor(as_json: bool) -> None:
    """Describe this machine and test the kernels, for a bug report."""
    found = tg.diagnose()
    if as_json:
        show_json(found.to_json())
    else:
        extras = [(extra.name, _state_of(extra)) for extra in found.extras]
        show(table(["tensorglass", found.version], _facts(found)), table(["extra", "state"], extras) * bool(extras))
    if not found.passed:
        click.get_current_context().exit(CHECK_FAILED)


def _facts(found: tg.Diagnosis) -> Iterator[tuple[str, str]]:
    processor, cache = found.processor, found.cache
    best, *others = processor.instruction_sets or ["none that tensorglass supports"]
    levels = (f"{nbytes >> 10} KiB" if nbytes else "unknown" for nbytes in (processor.l1_bytes, processor.l2_bytes))
    yield "Python", found.python
    yield "system", found.system
    yield "processor", "{}; level 1 cache {}, level 2 {}".format(processor.name, *levels)
    yield "instruction set", best + f" (also {', '.join(others)})" * bool(others)
    yield "threads", f"{processor.default_threads} by default, of {processor.available_threads} available"
    yield "memory", f"{quantity(found.free_memory_bytes, 'B')} free of {quantity(found.memory_bytes, 'B')}"
    yield "GPU", found.gpu or f"none: {found.gpu_note}"
    yield (
        "cache",
        f"{cache.folder}, {quantity(cache.used_bytes, 'B')}" + "; it can't be written" * (not cache.is_writable),
    )
    yield "packages", _listed(found.versions) or "unknown, as tensorglass is not installed"
    for check in found.checks:
        yield f"test on {check.device}", f"FAILED: {check.problem}" if check.problem else "passed"


def _state_of(extra: Extra) -> str:
    if extra.lacking:
        return f"not on this platform, which has no {' or '.join(extra.lacking)}"
    return _listed(extra.versions) if any(extra.versions.values()) else "not installed"


def _listed(versions: Mapping[str, str | None]) -> str:
    return ", ".join(f"{name} {version or 'missing'}" for name, version in versions.items())
