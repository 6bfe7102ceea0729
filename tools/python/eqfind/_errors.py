"""Exception classes for the library's status codes."""


class Error(Exception):
    """Base class of all eqfind errors."""


class InputError(Error, ValueError):
    """A table, model, dictionary or sweep is invalid."""


class CallError(Error, ValueError):
    """An argument or option is invalid."""


class NotFittedError(CallError, AttributeError):
    """An estimator is used before `fit`."""


class OutOfMemoryError(Error, MemoryError):
    """A memory allocation failed."""


class FileError(Error, OSError):
    """A file cannot be read or written."""


class NumericalError(Error, ArithmeticError):
    """A computation diverged or encountered a singular system."""


EXCEPTION_BY_STATUS = dict(enumerate([InputError, CallError, OutOfMemoryError, FileError, NumericalError], start=1))
