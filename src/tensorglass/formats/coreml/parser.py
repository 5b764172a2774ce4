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
from tensorglass.formats.coreml.tokens import END, TokenStream, decode_text, is_name

T = TypeVar("T")

_BOOLEANS = {"true": True, "false": False}
_SCALARS = {name: name for name in (*ELEMENTS, "string")}
_FUNCTION_WITHOUT_OPSET = re.compile(r"\bfunc\s++\w++\s*+\(")


def parse(content: bytes) -> MilProgram:
    text = decode_text(content)
    parser = _Parser(text)
    if "<" not in text and _FUNCTION_WITHOUT_OPSET.search(text):
        return _without_types(parser.tokens)
    return parser.program()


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


class _Parser(TokenStream):
    def program(self) -> MilProgram:
        self.expect("program")
        self.listed("(", lambda: self.take("a version", float), ")")
        self._attributes()
        functions = {}
        self.expect("{")
        while not self.accept("}"):
            if not self.accept("func"):
                raise self.unexpected("'func' or '}'")
            if self.next in functions:
                raise self.unexpected("a name that no other function has")
            name = self.name()
            functions[name] = self._function()
        if self.next != END:
            raise self.unexpected("the end of the file")
        return MilProgram(functions)

    def _function(self) -> MilFunction:
        self.expect("<")
        opset = self.take("an operator set such as ios18", lambda token: int(token.lower().removeprefix("ios")))
        self.expect(">")
        inputs, attributes = self.listed("(", self._variable, ")"), self._attributes()
        body = self._body(inputs, 0)
        self.accept(";")
        return MilFunction(opset, body, attributes)

    def _body(self, inputs: list[MilVariable], depth: int) -> MilBlock:
        operations = []
        self.expect("{")
        while not self.accept("}"):
            operations.append(self._operation(depth))
        self.expect("->")
        return MilBlock(inputs, operations, self.listed("(", self.name, ")"))

    def _operation(self, depth: int) -> Operation:
        outputs, blocks = [], []
        if self.next == END or self.after_next != "(":
            outputs.append(self._variable())
            while self.accept(","):
                outputs.append(self._variable())
            self.expect("=")
        type = self.name("an operation")
        inputs, attributes = self._named("(", self._arguments, ")"), self._attributes()
        while self.next in ("(", "{"):
            parameters = self.listed("(", self._variable, ")") if self.next == "(" else []
            blocks.append(self._body(parameters, deeper(depth)))
        self.expect(";")
        return Operation(type, inputs, outputs, attributes, blocks)

    def _named(self, opening: str, item: Callable[[], T], closing: str) -> dict[str, T]:
        items: dict[str, T] = {}

        def entry() -> None:
            if self.next in items:
                raise self.error(f"{self.next!r} is given twice", self.position)
            name = self.name()
            self.expect("=")
            items[name] = item()

        self.listed(opening, entry, closing)
        return items

    def _attributes(self) -> dict[str, Constant]:
        return self._named("[", self._constant, "]") if self.next == "[" else {}

    def _arguments(self) -> list[Argument]:
        return self.listed("(", self._argument, ")") if self.next == "(" else [self._argument()]

    def _argument(self) -> Argument:
        return self._constant() if self.next != END and self.after_next in ("<", "(") else self.name()

    def _variable(self) -> MilVariable:
        type = self._type(0)
        return MilVariable(self.name(), type)

    def _type(self, depth: int) -> Type:
        if self.next not in ("tensor", "list", "state", "dict", "tuple"):
            return MilTensorType(self.take("a type", _SCALARS.__getitem__))
        kind = self.name()
        if kind == "tuple":
            return MilContainerType(kind, tuple(self.listed("<", lambda: self._type(deeper(depth)), ">")))
        self.expect("<")
        type: Type
        if kind == "tensor":
            element = self.take("an element type", _SCALARS.__getitem__)
            self.expect(",")
            type = MilTensorType(element, tuple(self.listed("[", self._size, "]")))
        else:
            parts = [self._type(deeper(depth))]
            if kind == "dict":
                self.expect(",")
                parts.append(self._type(deeper(depth)))
            elif kind == "list" and self.accept(","):
                self._size()  # its length, which make_list states again
            type = MilContainerType(kind, tuple(parts))
        self.expect(">")
        return type

    def _size(self) -> int | None:
        return None if self.accept("?") else self.take("a size", _natural)

    def _constant(self, depth: int = 0) -> Constant:
        type = self._type(0)
        self.expect("(")
        constant = self._content(type, depth)
        self.expect(")")
        return constant

    def _content(self, type: Type, depth: int) -> Constant:
        inner = deeper(depth)
        if isinstance(type, MilTensorType):
            return Constant(type, self._blob(inner) if self.next == "BLOBFILE" else self._array(type))
        if type is None or type.kind == "state":
            raise self.error("a state can't be a constant", self.position)
        if type.kind == "list":
            return Constant(type, self.listed("[", lambda: self._content(type.parts[0], inner), "]"))
        if type.kind == "dict":
            return Constant(type, self.listed("{", lambda: self._parts("{", type, "}", inner), "}"))
        return Constant(type, self._parts("(", type, ")", inner))

    def _parts(self, opening: str, type: MilContainerType, closing: str, depth: int) -> list[Constant]:
        parts: list[Constant] = []
        self.expect(opening)
        for part in type.parts:
            if parts:
                self.expect(",")
            parts.append(self._content(part, depth))
        self.expect(closing)
        return parts

    def _blob(self, depth: int) -> Blob:
        start = self.position
        self.expect("BLOBFILE")
        fields = self._named("(", lambda: self._constant(depth), ")")
        path, offset = plain(fields.get("path")), plain(fields.get("offset"))
        if not isinstance(path, str) or not isinstance(offset, int):
            raise self.error("a BLOBFILE needs a path, which is a string, and an integer offset", start)
        return Blob(path, offset)

    def _array(self, type: MilTensorType) -> Any:
        items: list[Any] = []
        start, element = self.position, self._element_reader(type.element)

        def nest(depth: int) -> None:
            if self.next == "[":
                self.listed("[", lambda: nest(deeper(depth)), "]")
            else:
                items.append(element())

        nest(0)
        try:
            return tensors.from_items(type, items)
        except ModelError as error:
            raise self.error(str(error), start) from None

    def _element_reader(self, element: str) -> Callable[[], Any]:
        if element == "string":
            return self.string
        if element == "bool":
            return lambda: self.take("true or false", _BOOLEANS.__getitem__)
        if ELEMENTS[element].dtype.is_float:
            return lambda: self.take("a number", _real)
        return lambda: self.take("an integer", int)


def _real(token: str) -> float:
    return float.fromhex(token) if "x" in token.lower() else float(token)


def _natural(token: str) -> int:
    if not token.isdecimal():
        raise ValueError
    return int(token)
