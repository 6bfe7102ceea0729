"""ctypes bindings of the C API. A test compares every layout and prototype here with the headers."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_bool, c_char_p, c_double, c_int, c_size_t, c_uint, c_void_p
from pathlib import Path
from typing import Any

from ._errors import EXCEPTION_BY_STATUS

PathLike = str | os.PathLike[str]
ProgressCallback = ctypes.CFUNCTYPE(c_bool, c_void_p, c_char_p, c_double)


def _define_struct(name: str, /, **fields: Any) -> Any:
    return type(name, (ctypes.Structure,), {"_fields_": list(fields.items())})


# fmt: off
Progress = _define_struct("eqf_progress", report=ProgressCallback, context=c_void_p)
Read = _define_struct("eqf_read_options", time=c_char_p, space=c_char_p, run=c_char_p, input=c_char_p, fields=c_char_p,
               window=c_char_p, names=c_char_p, errors=c_char_p, wide=c_char_p, units=c_char_p, decimal=c_char_p,
               dates=c_char_p, keep_spikes=c_bool, skip_rows=c_int, sample_interval=c_double, positions=c_char_p,
               graph=c_char_p)
Search = _define_struct("eqf_discover_options", method=c_char_p, dictionary=c_char_p, form=c_char_p, time_order=c_int,
                 most_terms=c_int, threshold=c_double, penalty=c_double, known=c_char_p, forbid=c_char_p,
                 bounds=c_char_p, criterion=c_char_p, time_limit=c_double, per_run=c_bool, no_algebraic=c_bool,
                 dimensionless=c_bool,
                 progress=Progress)
Solve = _define_struct("eqf_solve_options", model=c_void_p, source=c_char_p, solver=c_char_p, constants=c_char_p, seed=c_uint,
                tolerance=c_double, time_limit=c_double, progress=Progress)
Simulate = _define_struct("eqf_simulate_options", solve=Solve, like=c_void_p, domain=c_char_p, start=c_char_p,
                   boundary=c_char_p, drive=c_char_p, runs=c_int, noise=c_double, csv_path=c_char_p, graph=c_char_p,
                   interval=c_double)
Validate = _define_struct("eqf_validate_options", solve=Solve, horizon=c_double, keep_start=c_bool)
Fit = _define_struct("eqf_fit_options", solver=c_char_p, bounds=c_char_p, per_run=c_bool, seed=c_uint, time_limit=c_double,
              progress=Progress)
Train = _define_struct("eqf_train_options", seed=c_int, width=c_int, depth=c_int, steps=c_int, seconds=c_double,
                equation=c_void_p, progress=Progress)
Compare = _define_struct("eqf_compare_options", **{"with": c_char_p}, networks_only=c_bool, sizes=c_bool, train=Train,
                  search=Search)
Sweep = _define_struct("eqf_sweep_options", shard=c_int, shards=c_int, retry=c_bool, json=c_bool, progress=Progress)
# fmt: on

# Return type, then argument types: e eqf_status, v void, p pointer, s string, z size_t, i int, b bool, d double.
PROTOTYPES = {
    "version": "s",
    "error_message": "s",
    "free": "vp",
    "set_threads": "vi",
    "write_file": "espz",
    "check_output": "esi",
    "set_force_overwrite": "vb",
    "dataset_read": "eppzp",
    "dataset_from_columns": "epppzzp",
    "dataset_summary": "sp",
    "dataset_free": "vp",
    "model_read": "eps",
    "model_parse": "eps",
    "model_json": "epp",
    "model_text": "epp",
    "model_coefficient": "epppss",
    "model_free": "vp",
    "export": "eppss",
    "discover": "eppp",
    "model_fit": "epppp",
    "list_terms": "epppb",
    "simulate": "epp",
    "simulation_column_count": "zp",
    "simulation_row_count": "zp",
    "simulation_names": "pp",
    "simulation_columns": "pp",
    "simulation_node_name": "spz",
    "simulation_error": "dp",
    "simulation_notes": "sp",
    "simulation_save_csv": "esp",
    "list_catalogue": "ep",
    "simulation_free": "vp",
    "validate": "eppp",
    "reconstruct_states": "epppp",
    "validation_json": "epp",
    "validation_text": "epp",
    "validation_free": "vp",
    "train": "epppsp",
    "trainable_model": "szp",
    "compare": "eppp",
    "comparison_json": "epp",
    "comparison_text": "epp",
    "comparison_free": "vp",
    "report_model": "epppp",
    "report_validation": "epp",
    "report_simulation": "epp",
    "comparison_report": "epp",
    "report_save_plots": "eps",
    "report_html": "epp",
    "report_free": "vp",
    "sweep_read": "eps",
    "sweep_list": "eppp",
    "sweep_run": "eppsp",
    "sweep_free": "vp",
}
_TYPES: dict[str, Any] = dict(
    zip("evpszibd", [c_int, None, c_void_p, c_char_p, c_size_t, c_int, c_bool, c_double], strict=True)
)


def _load_library() -> ctypes.CDLL:
    """Loads $EQFIND_LIBRARY, or else libeqfind.so from the package directory or the checkout's build directory."""
    package_directory = Path(__file__).resolve().parent
    installed = package_directory / "libeqfind.so"
    path = os.environ.get("EQFIND_LIBRARY") or (
        installed if installed.exists() else package_directory / "../../../build/libeqfind.so"
    )
    # OpenBLAS starts its threads on loading. They are unused, and under a memory limit they retry an allocation forever.
    blas_thread_count = os.environ.get("OPENBLAS_NUM_THREADS")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    try:
        return ctypes.CDLL(os.fspath(path))
    except OSError as error:
        raise ImportError(f"{error}; run 'scripts/setup && pip install .' in eqfind's checkout") from error
    finally:
        del os.environ["OPENBLAS_NUM_THREADS"]
        if blas_thread_count is not None:
            os.environ["OPENBLAS_NUM_THREADS"] = blas_thread_count


def _check_status(status: int, *_: Any) -> Any:
    if status:
        raise EXCEPTION_BY_STATUS[status](decode(c.eqf_error_message()))


c = _load_library()
for _name, _type_codes in PROTOTYPES.items():
    _function = getattr(c, f"eqf_{_name}")
    _function.restype, *_arguments = (_TYPES[code] for code in _type_codes)
    _function.argtypes = _arguments
    if _type_codes[0] == "e":
        _function.errcheck = _check_status


def encode(text: PathLike) -> bytes:
    encoded = os.fspath(text).encode(errors="surrogateescape")
    if b"\0" in encoded:
        raise ValueError(f"{text!r} contains a null character")
    return encoded


def decode(text: bytes) -> str:
    return text.decode(errors="replace")


def consume_text(pointer: c_void_p) -> str:
    try:
        return decode(ctypes.string_at(pointer))
    finally:
        c.eqf_free(pointer)


def call_for_text(function: Any, *arguments: Any) -> str:
    """Calls a function that returns an allocated string through its first argument."""
    out = c_void_p()
    function(ctypes.byref(out), *arguments)
    return consume_text(out)


ANY_FILE, MODEL_FILE, NETWORK_FILE, VALIDATION_FILE, COMPARISON_FILE, SIMULATION_FILE, REPORT_FILE, PLOT_DIRECTORY = (
    range(8)
)


@contextmanager
def set_force_overwrite(is_forced: bool) -> Iterator[None]:
    c.eqf_set_force_overwrite(is_forced)
    try:
        yield
    finally:
        c.eqf_set_force_overwrite(False)


def check_output(path: PathLike, kind: int, force: bool) -> None:
    with set_force_overwrite(force):
        c.eqf_check_output(encode(path), kind)


def write_file(path: PathLike, text: str, force: bool) -> None:
    content = text.encode()
    with set_force_overwrite(force):
        c.eqf_write_file(encode(path), content, len(content))


def write_report(path: PathLike | None, plots: PathLike | None, force: bool, create: Any, *arguments: Any) -> None:
    """Writes the report that `create` makes as a page at `path`, and its figures into the directory `plots`."""
    for output, kind in ((path, REPORT_FILE), (plots, PLOT_DIRECTORY)):
        if output is not None:
            check_output(output, kind, force)
    page = Handle(c.eqf_report_free, create, *arguments)
    if path is not None:
        write_file(path, call_for_text(c.eqf_report_html, page), force)
    if plots is not None:
        with set_force_overwrite(force):
            c.eqf_report_save_plots(page, encode(plots))


class Handle:
    """Owns the C object that `create` returns through its first argument, and keeps the other arguments alive."""

    def __init__(self, free: Any, create: Any, *arguments: Any) -> None:
        self._as_parameter_ = c_void_p()
        self._arguments = arguments
        create(ctypes.byref(self._as_parameter_), *arguments)
        self._free = free

    def __del__(self) -> None:
        if self._as_parameter_ and hasattr(self, "_free"):
            self._free(self._as_parameter_)

    def __reduce__(self) -> Any:
        raise TypeError("a handle to a C object cannot be copied or pickled")

    def release_arguments(self) -> None:
        self._arguments = ()
