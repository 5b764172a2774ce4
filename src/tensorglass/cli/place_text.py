"""A placement, or what a log shows, as text."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorglass.cli.text import listing, printable, quantity, table

if TYPE_CHECKING:
    from tensorglass.targets.logs.summary import LoggedModel, LogSummary
    from tensorglass.targets.results import Cause, Placement

_SHOWN_CAUSES, _SHOWN_PARTITIONS, _SHOWN_DIFFERENCES, _SHOWN_TENSORS, _BAR = 8, 6, 8, 12, 30


def describe(model: str, result: Placement, in_full: bool) -> list[str]:
    heading, before = printable(f"{model} on {result.target}"), result.before
    if before:
        opening = [heading, _causes("before, it was blocked by", before, in_full, advises=False), _repair(result)]
        opening += [_comparison(before, result), _causes("still blocked by", result, in_full)]
    else:
        opening = [heading, _summary(result), _causes("blocked by", result, in_full), _cut(result, in_full)]
    return [
        *opening,
        _partitions(result, in_full),
        _refused_nodes(result) if in_full else "",
        _log(before or result),
        _differences(result, in_full),
        "\n".join(map(printable, _closing_lines(result))),
    ]


def describe_log(summary: LogSummary, in_full: bool) -> list[str]:
    count = len(summary.models)
    return [
        _logged_model(f"model {number} of {count}, " * (count > 1) + f"on {model.provider}", model, in_full)
        for number, model in enumerate(summary.models, 1)
    ]


def _logged_model(heading: str, model: LoggedModel, in_full: bool) -> str:
    lines = [heading]
    if model.nodes and model.accepted is not None:
        basis = "" if model.is_counted else ", by the verdicts in the log"
        bar = _bar(min(model.accepted / model.nodes, 1))
        lines.append(f"nodes       {bar} {model.accepted:>6,} of {model.nodes:,}{basis}")
    if model.partitions is not None:
        lines.append(f"partitions  {model.partitions}")
    for figures in model.ddr if in_full else model.ddr[:_SHOWN_PARTITIONS]:
        read, filled, written, spilled = (
            quantity(figures[f"{name}_bytes"], "B") for name in ("read_total", "fill", "write_total", "spill")
        )
        lines.append(f"DDR         {read} read, {written} written; {spilled} spilled, {filled} filled again")
    if not in_full and len(model.ddr) > _SHOWN_PARTITIONS:
        lines.append(f"            and {_count(len(model.ddr) - _SHOWN_PARTITIONS, 'more graph')}, which --nodes lists")
    for number, finding in enumerate(model.findings, 1):
        ops = [f"{count} {op_type}" for op_type, count in finding.op_types.items()]
        details = {
            "refuses": listing(ops, most=len(ops) if in_full else 6),
            "such as": listing(finding.names, most=len(finding.names) if in_full else 3),
            "remedy": finding.remedy,
        }
        lines += _numbered(number, finding.problem, details)
    return "\n".join(map(printable, lines))


def _percent(share: float) -> str:
    """A share is never rounded to 0% or to 100%."""
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{share:.1%}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _bar(share: float) -> str:
    return f"[{'#' * int(share * _BAR):.<{_BAR}}]"


def _summary(result: Placement) -> str:
    share = result.compute_share
    lines = [
        f"compute     {_bar(share)} {_percent(share):>6} of {quantity(result.flops, 'FLOP')}",
        f"nodes       {_bar(result.node_share)} {result.accepted_nodes:>6,} of {len(result.nodes):,}"
        + (f", and {len(result.folded):,} folded away" if result.folded else ""),
        f"partitions  {result.partitions}",
    ]
    if result.partition_details:
        ddr = result.ddr
        spilled = f", of which {quantity(ddr.spilled, 'B')} spilled" if ddr.spilled else ""
        lines[-1] += f", with {quantity(result.boundary_bytes, 'B')} passing in and out"
        lines.append(
            f"DDR         about {quantity(ddr.read, 'B')} read and {quantity(ddr.written, 'B')} written{spilled}"
        )
    return "\n".join(lines)


def _comparison(before: Placement, after: Placement) -> str:
    sides = before, after
    rows = [
        ("compute accepted", *(_percent(side.compute_share) for side in sides)),
        ("nodes accepted", *(f"{side.accepted_nodes:,} of {len(side.nodes):,}" for side in sides)),
        ("partitions", *(side.partitions for side in sides)),
        ("bytes in and out", *(quantity(side.boundary_bytes, "B") for side in sides)),
        ("DDR, estimated", *(quantity(side.ddr.read + side.ddr.written, "B") for side in sides)),
    ]
    return table(["", ">before", ">after"], rows)


def _causes(title: str, result: Placement, in_full: bool, advises: bool = True) -> str:
    shown = result.causes if in_full else result.causes[:_SHOWN_CAUSES]
    lines = [line for number, cause in enumerate(shown, 1) for line in _cause(number, cause, in_full, advises)]
    if rest := len(result.causes) - len(shown):
        lines.append(f"    and {_count(rest, 'lesser cause')}, which --nodes lists")
    return "\n".join([f"{title}:", *map(printable, lines)]) if lines else ""


def _cause(number: int, cause: Cause, in_full: bool, advises: bool) -> list[str]:
    ops = listing([f"{count} {op_type}" for op_type, count in cause.op_types.items()], most=4)
    details = {
        "blocks": f"{_percent(cause.compute_share)} of the compute, in {_count(len(cause.nodes), 'node')}: {ops}",
        "such as": "" if cause.sizes else cause.example,
        "remedy": cause.remedy if advises else "",
        "source": cause.source if in_full else "",
    }
    return _numbered(number, cause.reason, details)


def _numbered(number: int, title: str, details: dict[str, str]) -> list[str]:
    return [f"{number:>2}. {title}", *(f"    {label:<7}  {text}" for label, text in details.items() if text)]


def _cut(result: Placement, in_full: bool) -> str:
    if not (cut := result.cut) or not cut.tensors:
        return ""
    most = len(cut.tensors) + len(cut.nodes) if in_full else _SHOWN_TENSORS
    lines = [
        f"sizes depend on data from {listing(cut.nodes, most)} on",
        f"the part before that has {_percent(cut.compute_share)} of the compute, and hands over "
        f"{quantity(cut.output_bytes, 'B')} in {_count(len(cut.tensors), 'tensor')}:",
        listing(cut.tensors, most),
    ]
    return "\n    ".join(["where to cut:", *lines])


def _partitions(result: Placement, in_full: bool) -> str:
    parts = result.partition_details
    if not parts or not (result.causes or in_full):
        return ""
    largest = sorted(range(len(parts)), key=lambda number: -parts[number].flops)
    rows = [
        (
            number,
            part.nodes,
            _percent(part.compute_share),
            quantity(part.input_bytes, "B"),
            quantity(part.output_bytes, "B"),
            part.first,
            "too small" * part.too_small,
        )
        for number in sorted(largest if in_full else largest[:_SHOWN_PARTITIONS])
        for part in [parts[number]]
    ]
    lines = [table([">partition", ">nodes", ">compute", ">in", ">out", "starts at", ""], rows)]
    if len(rows) < len(parts):
        lines.append(f"and {len(parts) - len(rows):,} smaller, which --nodes lists")
    if small := sum(part.too_small for part in parts):
        lines.append(f"{small:,} of {len(parts):,} would do too little work to pay for the transfers")
    return "\n".join(lines)


def _refused_nodes(result: Placement) -> str:
    rows = [(node.name, node.op_type, node.reason) for node in result.nodes if not node.accepted]
    return table(["refused node", "op", "reason"], rows) if rows else ""


def _repair(result: Placement) -> str:
    assert result.repair
    lines = [f"{count:>6,}  {change}" for change, count in result.repair.changes.items()]
    return "\n".join(["repairs:", *map(printable, lines)]) if lines else "no repair applies"


def _log(result: Placement) -> str:
    if result.log is None:
        return ""
    title = f"the log {'agrees' if result.log.agrees else 'does not agree'} with the prediction:"
    title = title if result.log.fits else "the log does not fit this model:"
    return "\n".join([title, *(f"    {printable(line)}" for line in result.log.lines)])


def _differences(result: Placement, in_full: bool) -> str:
    words = {True: "accepted", False: "refused"}
    rows = [(node.name, node.op_type, words[node.predicted], words[node.accepted]) for node in result.differences]
    shown = rows if in_full else rows[:_SHOWN_DIFFERENCES]
    rest = f"\nand {len(rows) - len(shown):,} more, which --nodes lists" * (len(shown) < len(rows))
    return table(["node", "op", "predicted", "provider"], shown) + rest if rows else ""


def _closing_lines(result: Placement) -> list[str]:
    lines = [f"note: {note}" for note in (*result.notes, *(result.repair.notes if result.repair else ()))]
    if result.nominal_sizes:
        sizes = listing([f"{name}={size}" for name, size in result.nominal_sizes.items()])
        lines.append(f"the figures suppose {sizes}")
    lines.append(_confirmation(result))
    if result.repair:
        if needed := result.repair.needed_sizes:
            lines.append(f"still to be pinned: {' '.join(f'--dim {name}=N' for name in needed)}")
        lines += [result.repair.verification, f"wrote {result.output}"]
    if binary := result.context_binary:
        if binary.ddr:
            figures = ", ".join(f"{name} {quantity(amount, 'B')}" for name, amount in binary.ddr.items())
            lines.append(f"the vendor's DDR summary: {figures}")
        lines.append(f"wrote {binary.path} ({quantity(binary.file_bytes, 'B')})")
    return lines


def _confirmation(result: Placement) -> str:
    if not result.confirmed:
        return f"this is a prediction, and is not confirmed: {result.unconfirmed}"
    gaps = [f"on {len(result.differences):,} of {_count(len(result.nodes), 'node')}"] * bool(result.differences)
    gaps += [f"from the {_count(result.predicted_partitions, 'partition')} foreseen"] * (
        result.partitions != result.predicted_partitions
    )
    if gaps:
        return f"this is the answer of {result.provider}; it differs from the prediction {' and '.join(gaps)}"
    return f"confirmed by {result.provider}, which does as predicted with every node"
