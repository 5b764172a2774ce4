from unittest import mock

from tensorglass.engine import compiler


def count_compilations(monkeypatch):
    """A mock whose `call_count` is the number of compilations from now on."""
    monkeypatch.setattr(compiler, "build", counter := mock.Mock(wraps=compiler.build))
    return counter
