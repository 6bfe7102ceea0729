"""Conversion of data frames, columns, grids and files to the library's datasets."""

import csv
import ctypes
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime, timedelta
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from . import _library, _options
from ._errors import CallError, InputError
from ._library import Handle, c

Column = NDArray[np.float64]
_RUN_COLUMN, _INDEX_COLUMN, _SERIES_COLUMN = "run", "t", "u"
NODE_COLUMN = "node"
_MISSING_VALUES = ("None", "nan", "NaT", "<NA>")
# Column names that take precedence over an unnamed index of any type, and over one of integers.
_TIME_NAME = re.compile(r"t\b.*|(?i:time.*)")
_TIME_UNIT_NAME = re.compile(r"(?i)(date|year|month|week|day|hour|minute|second|duration|elapsed).*")


def _convert_dates(local_times: Any, instants: Any) -> Column:
    """Offsets from the earliest: calendar days if every local time is midnight, otherwise elapsed seconds."""
    days = local_times.astype("datetime64[D]")
    if np.any(local_times > days):
        return (instants - np.nanmin(instants)) / np.timedelta64(1, "s")
    return (days - np.nanmin(days)) / np.timedelta64(1, "D")


def _convert_time_objects(array: NDArray[Any]) -> Column | None:
    """Converts date, datetime, timedelta or pandas Period objects. Returns None for other objects."""
    first = next((item for item in array.flat if item is not None and str(item) not in _MISSING_VALUES), None)
    if not isinstance(first, date | timedelta) and not hasattr(first, "start_time"):
        return None
    items = [None if str(item) in _MISSING_VALUES else getattr(item, "start_time", item) for item in array.flat]
    if isinstance(first, timedelta):
        return np.array(items, "timedelta64[us]").reshape(array.shape) / np.timedelta64(1, "s")
    offsets = [isinstance(item, datetime) and item.utcoffset() or timedelta() for item in items]
    local_times = np.array([t.replace(tzinfo=None) if isinstance(t, datetime) else t for t in items], "datetime64[us]")
    return _convert_dates(local_times, local_times - np.array(offsets, "timedelta64[us]")).reshape(array.shape)


def _convert_to_float(name: str, values: Any) -> Column:
    """Does not copy float64 arrays. Dates become offsets from the earliest, in days or seconds as in a file."""
    if getattr(getattr(values, "dtype", None), "tz", None) is not None:
        return _convert_dates(np.asarray(values.array.tz_localize(None)), np.asarray(values.array.tz_convert(None)))
    array = np.asanyarray(values)
    if array.dtype.kind == "c":
        raise InputError(f"{name} is complex; pass its .real, or its two parts as two fields")
    if array.dtype.kind == "M":
        return _convert_dates(array, array)
    if array.dtype.kind == "m":
        return array / np.timedelta64(1, "s")
    try:
        if array.dtype.kind == "O" and (times := _convert_time_objects(array)) is not None:
            return times
        if array.dtype.kind == "O" and hasattr(values, "to_numpy"):
            array = values.to_numpy(dtype=float, na_value=np.nan)
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        raise InputError(f"{name} is not numeric; drop it, or pass run={name!r} if it labels runs") from None
    return np.asarray(array.filled(np.nan) if hasattr(array, "filled") else array)


def _encode_run_labels(labels: Any) -> Column:
    numbers: dict[Any, int] = {}
    return np.array([numbers.setdefault(label, len(numbers) + 1) for label in labels], dtype=np.float64)


def _is_index_time(frame: Any, roles: dict[str, Any]) -> bool:
    """Whether an unnamed index is the time axis. Integers may instead be row numbers, left by filtering or sorting."""
    index, names = frame.index, [str(name) for name in frame.columns]
    if index.names != [None] or roles.get("time") not in (None, _INDEX_COLUMN) or roles.get("sample_interval"):
        return False
    if any(map(_TIME_NAME.fullmatch, names)) or index.inferred_type in ("string", "categorical", "empty"):
        return False
    if index.dtype.kind not in "iu" or len(names) == 1:
        return True
    is_increasing = index.is_unique and index.is_monotonic_increasing
    is_default = is_increasing and index[0] == 0 and index[-1] == len(index) - 1
    if is_default or not is_increasing or any(map(_TIME_UNIT_NAME.fullmatch, names)):
        return False
    for name, column in frame.items():
        if column.is_monotonic_increasing and column.nunique() > 1:
            raise InputError(f"either the index or {name} could be time; pass time={name!r}, or name the index 't'")
    return True


def _convert_pandas(data: Any, roles: dict[str, Any]) -> Any:
    """Converts a Series to a frame, and names an index that is the time axis. Returns other data unchanged."""
    if hasattr(data, "to_frame") and hasattr(data, "index"):
        data = data.to_frame(_SERIES_COLUMN if data.name is None else data.name)
    if hasattr(data, "rename_axis") and _is_index_time(data, roles):
        roles["time"] = _INDEX_COLUMN
        return data.rename_axis(_INDEX_COLUMN)
    return data


def _get_named_arrays(data: Any, names: Sequence[str] | None) -> dict[str, Any]:
    if names is not None:
        array = np.asanyarray(data)
        array = array[:, None] if array.ndim == 1 else array
        if isinstance(names, str) or array.shape[-1:] != (len(names),):
            raise CallError(f"names must list one name for each entry of the last axis, and the shape is {array.shape}")
        pairs = [(name, array[..., i]) for i, name in enumerate(names)]
    elif getattr(getattr(data, "dtype", None), "names", None):
        pairs = [(name, data[name]) for name in data.dtype.names]
    elif hasattr(data, "items"):
        index = getattr(data, "index", None)
        levels = [name for name in getattr(index, "names", []) if name is not None and name not in data]
        pairs = [(name, data.index.get_level_values(name)) for name in levels] + list(data.items())
    else:
        raise TypeError("expected a data frame, a dict of arrays, a file path, or an array with names=[...]")
    named_arrays = {str(name): values for name, values in pairs}
    if len(named_arrays) < len(pairs):
        raise InputError("two columns have the same name")
    return named_arrays


def _convert_table(named_arrays: dict[str, Any], roles: dict[str, Any]) -> dict[str, Column]:
    columns = {}
    for name, values in named_arrays.items():
        is_run_column = name == roles.get("run") or (
            roles.get("run") is None and name.lower() in (_RUN_COLUMN, "trial")
        )
        is_text = is_run_column and np.asarray(values).dtype.kind in "OSUT"
        if name == NODE_COLUMN and roles.get("graph") and np.asarray(values).dtype.kind in "OUT":
            columns[name] = np.asarray(values)
        else:
            columns[name] = _encode_run_labels(values) if is_text else _convert_to_float(name, values)
    shapes = {name: column.shape for name, column in columns.items()}
    if len(set(shapes.values())) > 1 or any(len(shape) != 1 for shape in shapes.values()):
        raise InputError(f"columns need one dimension and one length, not {shapes}; for a grid, pass axes={{...}}")
    return columns


def convert_to_named_arrays(data: Any, time: str | None) -> dict[str, Column]:
    """The numeric columns of a frame, a Series or a dict. The time column or index, if there is one, is renamed t."""
    columns = _get_named_arrays(_convert_pandas(data, {"time": time}), None)
    if time is not None and time not in columns:
        raise InputError(f"time is {time!r}, but the columns are {list(columns)}")
    time = time or next(filter(_TIME_NAME.fullmatch, columns), None)
    return {_INDEX_COLUMN if name == time else name: _convert_to_float(name, v) for name, v in columns.items()}


def _flatten_grid(named_arrays: dict[str, Any], axes: Mapping[str, Any], roles: dict[str, Any]) -> dict[str, Column]:
    """Orders the rows by run and then by time, so that the library need not sort them."""
    coordinates = {name: _convert_to_float(name, values).ravel() for name, values in axes.items()}
    shape = tuple(axis.size for axis in coordinates.values())
    run = roles.get("run") or _RUN_COLUMN
    grid_axes = [name for name in coordinates if name != run]
    space = roles.get("space") or ()
    is_steady = not roles.get("time") and set(space.split(",") if isinstance(space, str) else space) == set(grid_axes)
    time = roles.get("time") or next(
        (name for name in grid_axes if name.lower() in ("t", "time")), "".join(grid_axes[:1])
    )
    if time not in coordinates or coordinates.keys() & named_arrays.keys():
        raise CallError(f"axes {list(coordinates)} must include the time axis {time!r} and no field name")
    if not is_steady:
        roles.update(time=time, space=[name for name in grid_axes if name != time])
    roles.update(run=run if run in coordinates else None)
    order = sorted(range(len(shape)), key=[(name != run, name != time) for name in coordinates].__getitem__)
    arrays = dict(zip(coordinates, np.meshgrid(*coordinates.values(), indexing="ij", copy=False), strict=True))
    for name, values in named_arrays.items():
        arrays[name] = _convert_to_float(name, values)
        if arrays[name].shape != shape:
            raise InputError(
                f"{name} has the shape {arrays[name].shape}, but the axes {', '.join(coordinates)} give {shape}"
            )
    return {name: array.transpose(order).ravel() for name, array in arrays.items()}


def _convert_to_columns(data: Any, roles: dict[str, Any]) -> dict[str, Column]:
    axes, names = roles.pop("axes", None), roles.pop("names", None)
    is_run_list = isinstance(data, list | tuple) and all(hasattr(run, "items") or hasattr(run, "shape") for run in data)
    tables = [
        _convert_table(_get_named_arrays(run if names else _convert_pandas(run, roles), names), roles)
        if axes is None
        else _flatten_grid(_get_named_arrays(run, names), axes, roles)
        for run in (data if is_run_list and data else [data])
    ]
    if len(tables) == 1:
        return tables[0]
    if roles.get("run") or any(table.keys() != tables[0].keys() or _RUN_COLUMN in table for table in tables):
        raise InputError("each entry of a list must be one run, with the same columns as the first")
    roles["run"] = _RUN_COLUMN
    runs = np.repeat(np.arange(1.0, len(tables) + 1), [len(next(iter(table.values()), [])) for table in tables])
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]} | {_RUN_COLUMN: runs}


def _encode_strings(items: Sequence[Any]) -> Any:
    return (ctypes.c_char_p * len(items))(*map(_library.encode, items))


@contextmanager
def _create_temporary_table(name: str, header: Iterable[str], rows: Iterable[Iterable[Any]]) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as directory:
        path = os.path.join(directory, name)
        with open(path, "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerow(header)
            csv.writer(file).writerows(rows)
        yield path


@contextmanager
def get_graph_path(graph: Any) -> Iterator[Any]:
    """Yields the path of an edge list, which is temporary if `graph` holds the rows or is a data frame of them."""
    if graph is None or isinstance(graph, str | os.PathLike):
        yield graph
        return
    is_frame = hasattr(graph, "itertuples")
    rows = [tuple(row) for row in (graph.itertuples(index=False) if is_frame else graph)]
    header = graph.columns if is_frame else ["source", "target", "weight"][: len(rows[0]) if rows else 2]
    cells = ([int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row] for row in rows)
    with _create_temporary_table("graph", header, cells) as path:
        yield path


class Dataset:
    """Measurements, read once for several calls. Every function with a `data` argument accepts the same inputs.

    `data` is a file path, a data frame, a Series, a dict of columns, or a list of one of those types, with separate runs.
    With `axes={"t": t, "x": x}`, the arrays lie on that grid, their dimensions in that order.
    With `names=[...]`, `data` is one array whose last dimension is indexed by the names.
    Contiguous float64 arrays are passed without a copy. The library neither modifies nor retains them.
    """

    def __init__(self, data: Any, **layout: Unpack[_options.Layout]) -> None:
        roles = _options.split_options(layout, _options.Layout)[0]
        with get_graph_path(roles.get("graph")) as graph_path:
            self._read(data, roles | {"graph": graph_path})

    def _read(self, data: Any, roles: dict[str, Any]) -> None:
        paths = data if isinstance(data, list | tuple) else [data]
        if paths and all(isinstance(path, str | os.PathLike) for path in paths):
            options = _options.create_struct(_library.Read, roles)
            self._handle = Handle(c.eqf_dataset_free, c.eqf_dataset_read, _encode_strings(paths), len(paths), options)
            return
        columns = {
            name: column if column.flags.c_contiguous and column.flags.aligned else column.copy()
            for name, column in _convert_to_columns(data, roles).items()
        }
        if NODE_COLUMN in columns and columns[NODE_COLUMN].dtype != np.float64:  # only a file can hold names
            rows = zip(*(column.tolist() for column in columns.values()), strict=True)
            with _create_temporary_table("table", columns, rows) as path:
                self._read(path, roles)
            return
        column_count, row_count = len(columns), len(next(iter(columns.values()), []))
        pointers = (ctypes.c_void_p * column_count)(*(column.ctypes.data for column in columns.values()))
        options = _options.create_struct(_library.Read, roles)
        self._handle = Handle(
            c.eqf_dataset_free,
            c.eqf_dataset_from_columns,
            _encode_strings(list(columns)),
            pointers,
            column_count,
            row_count,
            options,
        )

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        return self._handle._as_parameter_

    def __repr__(self) -> str:
        return _library.decode(c.eqf_dataset_summary(self))


def prepare_dataset(data: Any, options: Mapping[str, Any], accepted: Any) -> tuple[Dataset | None, dict[str, Any]]:
    """Returns the dataset and the options other than its layout."""
    layout, other_options = _options.split_options(options, accepted)
    if data is not None and not isinstance(data, Dataset):
        return Dataset(data, **layout), other_options
    if layout:
        raise CallError(f"{', '.join(layout)} cannot be applied to an existing Dataset, or without data")
    return data, other_options


def require_dataset(data: Any, options: Mapping[str, Any], accepted: Any) -> tuple[Dataset, dict[str, Any]]:
    dataset, other_options = prepare_dataset(data, options, accepted)
    if dataset is None:
        raise TypeError("data must not be None")
    return dataset, other_options
