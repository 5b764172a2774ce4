"""Protocol Buffers' wire format, read one level at a time and without a schema."""

from __future__ import annotations

from tensorglass.errors import ModelError

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def damaged() -> ModelError:
    return ModelError("it is truncated, or is not a Core ML model; download or export it again")


class Message:
    """Fields are asked for by number. One that is absent is zero or empty, and one that is repeated is its last."""

    def __init__(self, data: memoryview) -> None:
        self._fields: dict[int, list[int | memoryview]] = {}
        position = 0
        while position < len(data):
            key, position = _varint(data, position)
            number, kind = divmod(key, 8)
            if number <= 0:
                raise damaged()
            value: int | memoryview
            if kind == _VARINT:
                value, position = _varint(data, position)
            else:
                size, start = _varint(data, position) if kind == _DELIMITED else (_FIXED_SIZES.get(kind, -1), position)
                position = start + size
                if size < 0 or position > len(data):
                    raise damaged()
                value = data[start:position]
            self._fields.setdefault(number, []).append(value)

    def __contains__(self, number: int) -> bool:
        return number in self._fields

    def chunks(self, number: int) -> list[memoryview]:
        values = self._fields.get(number, [])
        chunks = [value for value in values if not isinstance(value, int)]
        if len(chunks) != len(values):
            raise damaged()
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
            raise damaged() from None

    def text(self, number: int) -> str:
        return self.texts(number)[-1] if number in self else ""

    def integers(self, number: int) -> list[int]:
        """Packed or not."""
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
        """Bytes, or fixed-size numbers, packed or not."""
        return b"".join(self.chunks(number))


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    """As a signed number of 64 bits, and the position after it."""
    value = shift = 0
    while position < len(data) and shift < 64:
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return (value + 2**63) % 2**64 - 2**63, position
        shift += 7
    raise damaged()
