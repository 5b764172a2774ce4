"""Finds what a later surface breaks of an earlier one. A surface has sections, and each has entries by name."""

import ast
from inspect import Parameter

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def breaks(old, new):
    """A sentence for each."""
    found = []
    for section, entries in old.items():
        compare = {"signatures": broken_calls, "tuples": moved_fields, "required": newly_required}.get(section, lost)
        for name, entry in entries.items():
            later = new.get(section, {}).get(name)
            found += [f"{name}: {problem}" for problem in (["is gone"] if later is None else compare(entry, later))]
    return found


def lost(old, new):
    return [f"lost {item}" for item in old if item not in new]


def moved_fields(old, new):
    return [] if new[: len(old)] == old else [f"no longer starts with {', '.join(old)}"]


def newly_required(old, new):
    known = {spelling for spellings in old for spelling in spellings}
    return [f"now requires {spellings[0]}" for spellings in new if known.isdisjoint(spellings)]


def broken_calls(old, new):
    old, new = parse_signature(old), parse_signature(new)
    by_name, kept = {parameter.name: parameter for parameter in new}, set()
    for place, before in enumerate(old):
        if before.kind in VARIADIC:
            after = next((parameter for parameter in new if parameter.kind is before.kind), None)
        elif before.kind is Parameter.POSITIONAL_ONLY:
            after = new[place] if place < len(new) else None
        else:
            after = by_name.get(before.name)
        if after is None:
            yield f"lost {before.name}"
            continue
        kept.add(after.name)
        if before.kind in NAMED and after.kind not in NAMED:
            yield f"{before.name} can't be given by name"
        if before.kind in POSITIONAL and after.kind not in POSITIONAL:
            yield f"{before.name} can't be given by position"
        elif before.kind in (*POSITIONAL, Parameter.VAR_POSITIONAL) and new.index(after) != place:
            yield f"{before.name} has moved"
        if before.default is not Parameter.empty and after.default != before.default:
            change = "now requires" if after.default is Parameter.empty else "changed the default of"
            yield f"{change} {before.name}"
    for added in new:
        if added.name not in kept and added.kind not in VARIADIC and added.default is Parameter.empty:
            yield f"now requires {added.name}"


def parse_signature(text):
    """Defaults stay as text."""
    node = ast.parse(f"def f{text}: ...").body[0].args
    kinds = {
        Parameter.POSITIONAL_ONLY: node.posonlyargs,
        Parameter.POSITIONAL_OR_KEYWORD: node.args,
        Parameter.VAR_POSITIONAL: filter(None, [node.vararg]),
        Parameter.KEYWORD_ONLY: node.kwonlyargs,
        Parameter.VAR_KEYWORD: filter(None, [node.kwarg]),
    }
    defaults = dict(zip(reversed(node.posonlyargs + node.args), reversed(node.defaults), strict=False))
    defaults |= zip(node.kwonlyargs, node.kw_defaults, strict=True)
    return [
        Parameter(item.arg, kind, default=ast.unparse(defaults[item]) if defaults.get(item) else Parameter.empty)
        for kind, items in kinds.items()
        for item in items
    ]
