"""Every failure that a user can cause."""


class Error(Exception):
    """The base of all errors that tensorglass raises on purpose."""


class ModelError(Error):
    """The model can't be found, can't be read, or is not valid."""


class ShapeError(ModelError):
    """Two shapes or element types in the model conflict."""


class UnsupportedError(ModelError):
    """The model is valid, but needs something that tensorglass lacks."""


class InputError(Error):
    """An input or an option does not fit the model."""


class RunError(Error):
    """A run stopped on its data: an index out of range, sizes that conflict, or too little memory."""
