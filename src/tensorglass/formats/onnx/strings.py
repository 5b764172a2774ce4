"""What the standard operators do when they are given strings."""

from __future__ import annotations

from typing import Any

from tensorglass.errors import UnsupportedError
from tensorglass.formats.composite import strings
from tensorglass.formats.composite.strings import Strings
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.registry import Operator


def convert_any(operator: Operator, node: OnnxCall) -> Any:
    """Calls an operator's function, with numbers in place of strings where those serve as well."""
    given = {position: x for position, x in enumerate(node.operands) if isinstance(x, Strings)}
    if not (given and operator.strings):
        return operator.convert(node)
    if node.text("reduction", "none") != "none":
        raise UnsupportedError("strings can't be reduced")
    # Gaps are filled with the code 0, so the first word must be the empty string.
    first = [strings.of("")] if operator.strings == "fill" else []
    codes, words = strings.with_shared_words([*first, *given.values()])
    for position, own in zip(given, codes[len(first) :], strict=True):
        node.operands[position] = strings.ranks(Strings(own, words)) if operator.strings == "compare" else own
    results = operator.convert(node)
    if operator.strings in ("compare", "measure"):
        return results
    return [Strings(result, words) for result in (results if isinstance(results, list | tuple) else [results])]
