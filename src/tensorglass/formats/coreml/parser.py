"""Parses MIL text, in which a scalar is `tensor<int32, []>(1)` before iOS 18 and `int32(1)` since.

program   = "program" "(" version ")" attributes? "{" function* "}"
function  = "func" name "<" opset ">" "(" variable,* ")" attributes? body ";"
body      = "{" operation* "}" "->" "(" name,* ")"
operation = (variable,+ "=")? name "(" (name "=" arguments),* ")" attributes? block* ";"
block     = ("(" variable,* ")")? body
arguments = argument | "(" argument,* ")"
argument  = name | constant
constant  = type "(" content ")"
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, TypeVar

from tensorglass.errors import ModelError
from tensorglass.formats.coreml import tensors
from tensorglass.formats.coreml.program import (
    ELEMENTS,
    Argument,
    Blob,
    Constant,
    MilBlock,
    MilContainerType,
    MilFunction,
    MilProgram,
    MilTensorType,
    MilVariable,
    Operation,
    Type,
    deeper,
    plain,
)
from tensorglass.formats.coreml.tokens import END, Tokens, decode_text, is_name

T = TypeVar("T")

_BOOLEANS = {"true": True, "false": False}
_SCALARS = {name: name for name in (*ELEMENTS, "string")}
_FUNCTION_WITHOUT_OPSET = re.compile(r"\bfunc\s++\w++\s*+\(")


def parse(content: bytes) -> MilProgram:
    text = decode_text(content)
    tokens = Tokens(text)
    if "<" not in text and _FUNCTION_WITHOUT_OPSET.search(text):
        return _without_types(tokens.all)
    return _Parser(tokens).program()


def _without_types(tokens: list[str]) -> MilProgram:
    """Finds only the kinds of operations, in text whose types were stripped as HTML tags by a web page."""
    functions: dict[str, MilFunction] = {}
    operations: list[Operation] = []
    depth = 0
    for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
        depth += (token in ("(", "[")) - (token in (")", "]"))
        if depth == 0 and after == "(" and is_name(token):
            if before == "func":
                operations = []
                functions[token] = MilFunction(0, MilBlock([], operations, []))
            elif before in ("=", ";", "{"):
                operations.append(Operation(token, {}, []))
    return MilProgram(functions, has_types=False)


class _Parser:
    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens

    def program(self) -> MilProgram:
        tokens = self._tokens
        tokens.expect("program")
        tokens.listed("(", lambda: tokens.take("a version", float), ")")
        attributes, functions = self._attributes(), {}
        tokens.expect("{")
        while not tokens.accept("}"):
            if not tokens.accept("func"):
                raise tokens.unexpected("'func' or '}'")
            if tokens.next in functions:
                raise tokens.unexpected("a name that no other function has")
            name = tokens.name()
            functions[name] = self._function()
        if tokens.next != END:
            raise tokens.unexpected("the end of the file")
        return MilProgram(functions, attributes)

    def _function(self) -> MilFunction:
        tokens = self._tokens
        tokens.expect("<")
        opset = tokens.take("an operator set such as ios18", lambda token: int(token.lower().removeprefix("ios")))
        tokens.expect(">")
        inputs, attributes = tokens.listed("(", self._variable, ")"), self._attributes()
        body = self._body(inputs, 0)
        tokens.accept(";")
        return MilFunction(opset, body, attributes)

    def _body(self, inputs: list[MilVariable], depth: int) -> MilBlock:
        tokens, operations = self._tokens, []
        tokens.expect("{")
        while not tokens.accept("}"):
            operations.append(self._operation(depth))
        tokens.expect("->")
        return MilBlock(inputs, operations, tokens.listed("(", tokens.name, ")"))

    def _operation(self, depth: int) -> Operation:
        tokens, outputs, blocks = self._tokens, [], []
        if tokens.next == END or tokens.after_next != "(":
            outputs.append(self._variable())
            while tokens.accept(","):
                outputs.append(self._variable())
            tokens.expect("=")
        type = tokens.name("an operation")
        inputs, attributes = self._named("(", self._arguments, ")"), self._attributes()
        while tokens.next in ("(", "{"):
            parameters = tokens.listed("(", self._variable, ")") if tokens.next == "(" else []
            blocks.append(self._body(parameters, deeper(depth)))
        tokens.expect(";")
        return Operation(type, inputs, outputs, attributes, blocks)

    def _named(self, opening: str, item: Callable[[], T], closing: str) -> dict[str, T]:
        tokens, items = self._tokens, dict[str, T]()

        def entry() -> None:
            if tokens.next in items:
                raise tokens.error(f"{tokens.next!r} is given twice", tokens.position)
            name = tokens.name()
            tokens.expect("=")
            items[name] = item()

        tokens.listed(opening, entry, closing)
        return items

    def _attributes(self) -> dict[str, Constant]:
        return self._named("[", self._constant, "]") if self._tokens.next == "[" else {}

    def _arguments(self) -> list[Argument]:
        return self._tokens.listed("(", self._argument, ")") if self._tokens.next == "(" else [self._argument()]

    def _argument(self) -> Argument:
        tokens = self._tokens
        return self._constant() if tokens.next != END and tokens.after_next in ("<", "(") else tokens.name()

    def _variable(self) -> MilVariable:
        type = self._type(0)
        return MilVariable(self._tokens.name(), type)

    def _type(self, depth: int) -> Type:
        tokens = self._tokens
        if tokens.next not in ("tensor", "list", "state", "dict", "tuple"):
            return MilTensorType(tokens.take("a type", _SCALARS.__getitem__))
        kind = tokens.name()
        if kind == "tuple":
            return MilContainerType(kind, tuple(tokens.listed("<", lambda: self._type(deeper(depth)), ">")))
        tokens.expect("<")
        type: Type
        if kind == "tensor":
            element = tokens.take("an element type", _SCALARS.__getitem__)
            tokens.expect(",")
            type = MilTensorType(element, tuple(tokens.listed("[", self._size, "]")))
        else:
            parts, length = [self._type(deeper(depth))], None
            if kind == "dict":
                tokens.expect(",")
                parts.append(self._type(deeper(depth)))
            elif kind == "list" and tokens.accept(","):
                length = self._size()
            type = MilContainerType(kind, tuple(parts), length)
        tokens.expect(">")
        return type

    def _size(self) -> int | None:
        return None if self._tokens.accept("?") else self._tokens.take("a size", _natural)

    def _constant(self, depth: int = 0) -> Constant:
        type = self._type(0)
        self._tokens.expect("(")
        constant = self._content(type, depth)
        self._tokens.expect(")")
        return constant

    def _content(self, type: Type, depth: int) -> Constant:
        tokens, inner = self._tokens, deeper(depth)
        if isinstance(type, MilTensorType):
            return Constant(type, self._blob(inner) if tokens.next == "BLOBFILE" else self._array(type))
        if type is None or type.kind == "state":
            raise tokens.error("a state can't be a constant", tokens.position)
        if type.kind == "list":
            return Constant(type, tokens.listed("[", lambda: self._content(type.parts[0], inner), "]"))
        if type.kind == "dict":
            return Constant(type, tokens.listed("{", lambda: self._parts("{", type, "}", inner), "}"))
        return Constant(type, self._parts("(", type, ")", inner))

    def _parts(self, opening: str, type: MilContainerType, closing: str, depth: int) -> list[Constant]:
        parts: list[Constant] = []
        self._tokens.expect(opening)
        for part in type.parts:
            if parts:
                self._tokens.expect(",")
            parts.append(self._content(part, depth))
        self._tokens.expect(closing)
        return parts

    def _blob(self, depth: int) -> Blob:
        start = self._tokens.position
        self._tokens.expect("BLOBFILE")
        fields = self._named("(", lambda: self._constant(depth), ")")
        path, offset = plain(fields.get("path")), plain(fields.get("offset"))
        if not isinstance(path, str) or not isinstance(offset, int):
            raise self._tokens.error("a BLOBFILE needs a path, which is a string, and an integer offset", start)
        return Blob(path, offset)

    def _array(self, type: MilTensorType) -> Any:
        tokens, items = self._tokens, list[Any]()
        start, element = tokens.position, self._element_reader(type.element)

        def nest(depth: int) -> None:
            if tokens.next == "[":
                tokens.listed("[", lambda: nest(deeper(depth)), "]")
            else:
                items.append(element())

        nest(0)
        try:
            return tensors.from_items(type, items)
        except ModelError as error:
            raise tokens.error(str(error), start) from None

    def _element_reader(self, element: str) -> Callable[[], Any]:
        tokens = self._tokens
        if element == "string":
            return tokens.string
        if element == "bool":
            return lambda: tokens.take("true or false", _BOOLEANS.__getitem__)
        if ELEMENTS[element].dtype.is_float:
            return lambda: tokens.take("a number", _real)
        return lambda: tokens.take("an integer", int)


def _real(token: str) -> float:
    return float.fromhex(token) if "x" in token.lower() else float(token)


def _natural(token: str) -> int:
    if not token.isdecimal():
        raise ValueError
    return int(token)
