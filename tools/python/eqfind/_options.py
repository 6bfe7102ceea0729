"""Keyword arguments, and their conversion to the library's structs. The headers in include/eqfind describe each."""

import ctypes
import functools
import operator
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypedDict

from . import _library
from ._errors import CallError

PathLike = _library.PathLike
Names = str | Sequence[str]
# Text as on the command line, or a mapping in which a tuple is a range: {"t": (0, 4, 101)} is "t=0:4:101".
Settings = str | Mapping[str, Any]
# Receives the stage and the completed fraction, which is negative if unknown. Returning False cancels the call.
Progress = Callable[[str, float], bool | None]


class Roles(TypedDict, total=False):
    time: str
    space: Names
    run: str
    input: Names
    fields: Names
    window: Settings
    names: Sequence[str]
    errors: Settings
    wide: str
    units: Settings
    decimal: str
    dates: str
    keep_spikes: bool
    skip_rows: int
    sample_interval: float
    positions: Settings | Sequence[float]
    graph: PathLike | Iterable[Sequence[Any]]  # an edge list file, or (source, target) or (source, target, weight) rows


class Layout(Roles, total=False):
    axes: Mapping[str, Any]


class Search(Layout, total=False):
    method: str
    dictionary: PathLike
    form: str
    order: int
    max_terms: int
    threshold: float
    penalty: float
    known: Names
    forbid: Names
    bounds: Names
    criterion: str
    time_limit: float
    no_algebraic: bool
    dimensionless: bool
    per_run: bool


class Solve(Layout, total=False):
    solver: str
    constants: Settings
    seed: int
    tolerance: float
    time_limit: float


class Simulate(Solve, total=False):
    domain: Settings
    start: Settings
    boundary: Names
    drive: Settings
    runs: int
    noise: float
    interval: float


class Validate(Solve, total=False):
    horizon: float
    keep_start: bool


class Fit(Layout, total=False):
    solver: str
    bounds: Names
    per_run: bool
    seed: int
    time_limit: float


class _Training(TypedDict, total=False):
    seed: int
    width: int
    depth: int
    steps: int
    seconds: float


class Train(Layout, _Training, total=False):
    time_limit: float  # the same as `seconds`


class Compare(Search, _Training, total=False):
    networks_only: bool
    sizes: bool


# Keywords have the names of the command-line options.
MEMBER_BY_KEYWORD = {"order": "time_order", "max_terms": "most_terms"}
_SEPARATORS = {"known": ";", "boundary": ";"}
_INT_MAX = 2**31 - 1


def _format_option(name: str, value: Any) -> str | os.PathLike[str]:
    def format_setting(setting: Any) -> str:
        is_range = isinstance(setting, tuple | list)
        return ":".join("" if bound is None else str(bound) for bound in setting) if is_range else str(setting)

    if isinstance(value, str | os.PathLike):
        return value
    if isinstance(value, Mapping):
        value = [f"{key}={format_setting(setting)}" for key, setting in value.items()]
    if not isinstance(value, Iterable):
        raise TypeError(f"{name} must be a string, not {value!r}")
    return _SEPARATORS.get(name, ",").join(map(str, value))


def _convert_value(name: str, value: Any, ctype: Any) -> Any:
    if ctype is ctypes.c_char_p:
        return _library.encode(_format_option(name, value))
    if ctype in (ctypes.c_int, ctypes.c_uint) and not 0 <= operator.index(value) <= _INT_MAX:
        raise CallError(f"{name} must be from 0 to {_INT_MAX}, not {value}")
    return value._as_parameter_ if ctype is ctypes.c_void_p else value


@functools.cache
def _find_members(ctype: Any, name: str) -> list[tuple[tuple[str, ...], Any]]:
    """The attribute path and the type of every member of this name, in nested structs too."""
    members: list[tuple[tuple[str, ...], Any]] = []
    for member, member_type in ctype._fields_:
        if member == name:
            members.append(((member,), member_type))
        elif issubclass(member_type, ctypes.Structure) and member_type is not _library.Progress:
            members += [((member, *path), leaf_type) for path, leaf_type in _find_members(member_type, name)]
    return members


def create_struct(ctype: Any, options: Mapping[str, Any]) -> Any:
    """Returns a pointer to a new `ctype` struct. An option that is None keeps the library's default."""
    struct = ctype()
    struct.values = dict(options)  # keeps the values alive for the lifetime of the struct
    for name, value in options.items():
        if value is None:
            continue
        members = _find_members(ctype, MEMBER_BY_KEYWORD.get(name, name))
        if not members:
            raise TypeError(f"unknown option {name!r}")
        for (*parents, member), member_type in members:
            setattr(functools.reduce(getattr, parents, struct), member, _convert_value(name, value, member_type))
    return ctypes.byref(struct)


def split_options(options: Mapping[str, Any], accepted: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the data layout options and the remaining options."""
    for name in options.keys() - accepted.__optional_keys__:
        raise TypeError(f"unknown option {name!r}; the options are {', '.join(accepted.__annotations__)}")
    layout = {name: value for name, value in options.items() if name in Layout.__optional_keys__}
    return layout, {name: value for name, value in options.items() if name not in layout}


@contextmanager
def create_progress_hook(progress: Progress | None) -> Iterator[Any]:
    """Yields an eqf_progress. SIGINT or an exception in `progress` cancels the call, and is raised after it returns."""
    exceptions: list[BaseException] = []

    def report_progress(_: int, stage: bytes, fraction: float) -> bool:
        try:
            return not exceptions and (progress is None or progress(_library.decode(stage), fraction) is not False)
        except BaseException as error:  # noqa: BLE001 (it cannot unwind through C)
            exceptions.append(error)
            return False

    handles_sigint = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )
    if handles_sigint:
        signal.signal(signal.SIGINT, lambda *_: exceptions.append(KeyboardInterrupt()))
    try:
        yield _library.Progress(_library.ProgressCallback(report_progress))
    finally:
        if handles_sigint:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if exceptions:
            raise exceptions[0] from None
