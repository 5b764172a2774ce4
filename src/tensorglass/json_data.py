"""Results as the dicts and lists that JSON holds."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any


def to_json_data(item: Any, leaf: Callable[[Any], Any] = lambda value: value) -> Any:
    """Dataclasses and named tuples become dicts, and other tuples become lists. The rest goes through `leaf`."""
    if item is None or isinstance(item, str | int):
        return item
    if isinstance(item, list | tuple) and not hasattr(item, "_asdict"):
        return [to_json_data(each, leaf) for each in item]
    if isinstance(item, tuple):
        item = item._asdict()  # type: ignore[attr-defined]
    elif dataclasses.is_dataclass(item):
        item = {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
    return {key: to_json_data(each, leaf) for key, each in item.items()} if isinstance(item, dict) else leaf(item)
