"""Protocol Buffers' wire format, read one level at a time and without a schema."""

from __future__ import annotations

from collections.abc import Iterator

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class WireFormatError(Exception):
    """The bytes are truncated, or are not the message that was expected."""


def scan_fields(data: memoryview) -> Iterator[tuple[int, int | memoryview, int]]:
    """Yields each field's number, its integer or a view of its bytes, and the position after it."""
    position = 0
    while position < len(data):
        key, position = _varint(data, position)
        number, kind = divmod(key, 8)
        if number <= 0:
            raise WireFormatError
        if kind == _VARINT:
            integer, position = _varint(data, position)
            yield number, integer, position
            continue
        size, start = _varint(data, position) if kind == _DELIMITED else (_FIXED_SIZES.get(kind, -1), position)
        position = start + size
        if size < 0 or position > len(data):
            raise WireFormatError
        yield number, data[start:position], position


class Message:
    """Gives fields by number. An absent field reads as zero or empty, and a singular one has its last value."""

    def __init__(self, data: memoryview) -> None:
        self._fields: dict[int, list[int | memoryview]] = {}
        for number, value, _ in scan_fields(data):
            self._fields.setdefault(number, []).append(value)

    def __contains__(self, number: int) -> bool:
        return number in self._fields

    def chunks(self, number: int) -> list[memoryview]:
        values = self._fields.get(number, [])
        chunks = [value for value in values if not isinstance(value, int)]
        if len(chunks) != len(values):
            raise WireFormatError
        return chunks

    def messages(self, number: int) -> list[Message]:
        return list(map(Message, self.chunks(number)))

    def message(self, number: int) -> Message:
        return Message(self.chunks(number)[-1] if number in self else memoryview(b""))

    def entries(self, number: int) -> dict[str, Message]:
        """A map from strings to messages."""
        return {entry.text(1): entry.message(2) for entry in self.messages(number)}

    def texts(self, number: int) -> list[str]:
        try:
            return [str(chunk, "utf-8") for chunk in self.chunks(number)]
        except UnicodeDecodeError:
            raise WireFormatError from None

    def text(self, number: int) -> str:
        return self.texts(number)[-1] if number in self else ""

    def integers(self, number: int) -> list[int]:
        """Accepts both the packed and the unpacked encoding."""
        found = []
        for value in self._fields.get(number, []):
            if isinstance(value, int):
                found.append(value)
                continue
            position = 0
            while position < len(value):
                integer, position = _varint(value, position)
                found.append(integer)
        return found

    def integer(self, number: int) -> int:
        return [0, *self.integers(number)][-1]

    def raw(self, number: int) -> bytes:
        """The bytes of a bytes field, or of a repeated field of fixed-size numbers."""
        return b"".join(self.chunks(number))


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    """Returns the value as a signed 64-bit integer, and the position after it."""
    value = shift = 0
    while position < len(data) and shift < 64:
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return (value + 2**63) % 2**64 - 2**63, position
        shift += 7
    raise WireFormatError
