"""One function for each command."""

import ctypes
import json
from dataclasses import dataclass
from typing import Any, ClassVar, Self, Unpack

import numpy as np

from . import _library, _options
from ._data import NODE_COLUMN, Column, get_graph_path, prepare_dataset, require_dataset
from ._errors import CallError
from ._library import Handle, c, call_for_text, decode, encode
from ._model import Model
from ._options import Names, PathLike, Progress, create_progress_hook, create_struct


class _Reportable:
    """A result with the C object that draws its report. A copy or a pickle has the result alone."""

    _report_function: ClassVar[str]

    def _attach(self, handle: Handle) -> Self:
        vars(self)["_handle"] = handle
        return self

    def _get_handle(self) -> Handle:
        if "_handle" not in vars(self):
            raise CallError(f"this {type(self).__name__} is a copy; write its files from the original")
        return vars(self)["_handle"]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_handle"}

    def report(self, path: PathLike | None = None, *, plots: PathLike | None = None, force: bool = False) -> None:
        """Writes the HTML page, and its figures into the directory `plots`."""
        _library.write_report(path, plots, force, getattr(c, self._report_function), self._get_handle())


class Simulation(_Reportable, dict[str, Column]):
    """A table, as a dict of columns that `discover` and `pandas.DataFrame` take."""

    _report_function = "eqf_report_simulation"
    error: float  # the solver's error estimate, or NaN
    notes: list[str]

    def get_interval(self, field: str) -> tuple[Column, Column]:
        """The lower and upper ends of a field's predictive interval, after simulate(interval=LEVEL)."""
        return self[f"{field}_lower"], self[f"{field}_upper"]

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Writes the CSV file. Without `force`, it replaces only a table with the same header."""
        with _library.set_force_overwrite(force):
            c.eqf_simulation_save_csv(encode(path), self._get_handle())


@dataclass(frozen=True, repr=False)
class _Result(_Reportable):
    details: dict[str, Any]  # the command's --json output
    text: str

    def __repr__(self) -> str:
        return self.text.rstrip()

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Writes `details`. Without `force`, it replaces only a file of the same kind."""
        _library.write_file(path, json.dumps(self.details, indent=2, ensure_ascii=False) + "\n", force)


class Validation(_Result):
    _report_function = "eqf_report_validation"

    @property
    def error(self) -> float:
        """L2 norm of the residual divided by the L2 norm of the mean-centered data."""
        return self.details["error"]

    @property
    def noise_like(self) -> bool:
        """Whether the residual, or the innovations of a stochastic model, pass as noise."""
        return self.details["noise_like"]


class Comparison(_Result):
    _report_function = "eqf_comparison_report"

    @property
    def models(self) -> dict[str, dict[str, Any]]:
        """Each model's parameters, seconds, errors, coverage and crps, by its name."""
        return {model["name"]: model for model in self.details["models"]}

    @property
    def equation(self) -> Model | None:
        """The closed form, as discovered on the training data."""
        return self.details["equation"] and Model.from_json(json.dumps(self.details["equation"]))


def _get_model_options(model: Model | PathLike) -> dict[str, Any]:
    return {"model": model._handle} if isinstance(model, Model) else {"source": model}


def _load_model(model: Model | PathLike) -> Model:
    return model if isinstance(model, Model) else Model(model)


def set_threads(count: int) -> None:
    """Sets the thread count for calls from this thread; 0 uses all cores. Results do not depend on it."""
    c.eqf_set_threads(count)


def discover(data: Any, *, progress: Progress | None = None, **options: Unpack[_options.Search]) -> Model:
    """Discovers equations from `data` and assigns a verdict. `Dataset` lists the accepted data types."""
    dataset, other_options = require_dataset(data, options, _options.Search)
    with create_progress_hook(progress) as hook:
        return Model._create(
            c.eqf_discover, dataset, create_struct(_library.Search, other_options | {"progress": hook})
        )


def fit(
    form: Model | PathLike, data: Any, *, progress: Progress | None = None, **options: Unpack[_options.Fit]
) -> Model:
    """Estimates the named constants of a given form."""
    dataset, other_options = require_dataset(data, options, _options.Fit)
    with create_progress_hook(progress) as hook:
        settings = create_struct(_library.Fit, {"seed": 1} | other_options | {"progress": hook})
        return Model._create(c.eqf_model_fit, _load_model(form)._handle, dataset, settings)


def terms(data: Any, **options: Unpack[_options.Search]) -> list[str]:
    """The candidate terms that a dictionary gives for this data."""
    dataset, other_options = require_dataset(data, options, _options.Search)
    return call_for_text(c.eqf_list_terms, dataset, create_struct(_library.Search, other_options), False).splitlines()


def simulate(
    model: Model | PathLike, *, like: Any = None, progress: Progress | None = None, **options: Unpack[_options.Simulate]
) -> Simulation:
    """Solves a model, or runs a saved network. `like` gives the grid, initial condition, boundary values and inputs."""
    graph = options.pop("graph", None) if like is None else None
    dataset, other_options = prepare_dataset(like, options, _options.Simulate)
    with create_progress_hook(progress) as hook, get_graph_path(graph) as graph_path:
        settings = (
            {"seed": 1}
            | other_options
            | _get_model_options(model)
            | {"like": dataset, "progress": hook, "graph": graph_path}
        )
        handle = Handle(c.eqf_simulation_free, c.eqf_simulate, create_struct(_library.Simulate, settings))
    return _read_table(handle)


def reconstruct_states(
    model: Model | PathLike, data: Any, *, progress: Progress | None = None, **options: Unpack[_options.Layout]
) -> Simulation:
    """The states of a model at the samples of `data`, measured or not: NAME and NAME_stderr for each."""
    dataset, _ = require_dataset(data, options, _options.Layout)
    with create_progress_hook(progress) as hook:
        arguments = _load_model(model)._handle, dataset, ctypes.byref(hook)
        return _read_table(Handle(c.eqf_simulation_free, c.eqf_reconstruct_states, *arguments))


def _read_table(handle: Handle) -> Simulation:
    column_count, row_count = c.eqf_simulation_column_count(handle), c.eqf_simulation_row_count(handle)
    names = (ctypes.c_char_p * column_count).from_address(c.eqf_simulation_names(handle))
    addresses = (ctypes.c_void_p * column_count).from_address(c.eqf_simulation_columns(handle))
    table = Simulation()._attach(handle)
    for name, address in zip(names, addresses, strict=True):
        memory: Any = (ctypes.c_double * row_count).from_address(address)
        memory.owner = handle  # the library owns the buffer, which is freed after its last view
        table[decode(name)] = np.frombuffer(memory, np.float64)
    if c.eqf_simulation_node_name(handle, 1):
        numbers = table[NODE_COLUMN].astype(int)
        node_names = [decode(c.eqf_simulation_node_name(handle, number + 1)) for number in range(numbers.max())]
        table[NODE_COLUMN] = np.array(node_names)[numbers - 1]
    table.error, table.notes = c.eqf_simulation_error(handle), decode(c.eqf_simulation_notes(handle)).splitlines()
    return table


def validate(
    model: Model | PathLike, data: Any, *, progress: Progress | None = None, **options: Unpack[_options.Validate]
) -> Validation:
    """Simulates a model, or a saved network, and computes its error against `data`."""
    dataset, other_options = require_dataset(data, options, _options.Validate)
    with create_progress_hook(progress) as hook:
        settings = {"seed": 1} | other_options | _get_model_options(model) | {"progress": hook}
        handle = Handle(c.eqf_validation_free, c.eqf_validate, dataset, create_struct(_library.Validate, settings))
    return Validation(
        json.loads(call_for_text(c.eqf_validation_json, handle)), call_for_text(c.eqf_validation_text, handle)
    )._attach(handle)


def _get_training_options(options: dict[str, Any], equation: Model | PathLike | None, hook: Any) -> dict[str, Any]:
    settings = {"seed": 1, "seconds": options.pop("time_limit", None)} | options
    return settings | {"equation": None if equation is None else _load_model(equation)._handle, "progress": hook}


def compare(
    data: Any,
    models: Names | None = None,
    *,
    equation: Model | PathLike | None = None,
    progress: Progress | None = None,
    **options: Unpack[_options.Compare],
) -> Comparison:
    """Compares the closed form with neural `models` on one train/test split. `equation` replaces discovery."""
    dataset, other_options = require_dataset(data, options, _options.Compare)
    with create_progress_hook(progress) as hook:
        settings = {"with": models} | _get_training_options(other_options, equation, hook)
        handle = Handle(c.eqf_comparison_free, c.eqf_compare, dataset, create_struct(_library.Compare, settings))
    return Comparison(
        json.loads(call_for_text(c.eqf_comparison_json, handle)), call_for_text(c.eqf_comparison_text, handle)
    )._attach(handle)


def train(
    data: Any,
    model: str,
    path: PathLike,
    *,
    force: bool = False,
    equation: Model | PathLike | None = None,
    progress: Progress | None = None,
    **options: Unpack[_options.Train],
) -> str:
    """Trains the named neural model and saves it at `path`, for `simulate` and `validate`. Returns a summary."""
    _library.check_output(path, _library.NETWORK_FILE, force)
    dataset, other_options = require_dataset(data, options, _options.Train)
    summary = ctypes.c_void_p()
    with create_progress_hook(progress) as hook:
        settings = create_struct(_library.Train, _get_training_options(other_options, equation, hook))
        network = call_for_text(c.eqf_train, ctypes.byref(summary), dataset, encode(model), settings)
        text = _library.consume_text(summary)
    _library.write_file(path, network, force)
    return text


def sweep(
    path: PathLike,
    folder: PathLike,
    *,
    shard: tuple[int, int] = (0, 0),
    retry: bool = False,
    force: bool = False,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Runs or resumes a sweep, or its `shard` (I, N), and returns the output of `eqfind sweep --json`."""
    handle = Handle(c.eqf_sweep_free, c.eqf_sweep_read, encode(path))
    with _library.set_force_overwrite(force), create_progress_hook(progress) as hook:
        settings = {"shard": shard[0], "shards": shard[1], "retry": retry, "json": True, "progress": hook}
        return json.loads(
            call_for_text(c.eqf_sweep_run, handle, encode(folder), create_struct(_library.Sweep, settings))
        )


def list_trials(path: PathLike, *, shard: tuple[int, int] = (0, 0)) -> Any:
    """Checks a sweep file, and returns the output of `eqfind sweep --dry-run --json`."""
    handle = Handle(c.eqf_sweep_free, c.eqf_sweep_read, encode(path))
    settings = create_struct(_library.Sweep, {"shard": shard[0], "shards": shard[1], "json": True})
    return json.loads(call_for_text(c.eqf_sweep_list, handle, settings))


def list_catalogue() -> dict[str, str]:
    """The description of each built-in model, by its name."""
    lines = (line.partition(" ") for line in call_for_text(c.eqf_list_catalogue).splitlines())
    return {name: description.strip() for name, _, description in lines}


def list_neural_models() -> dict[str, str]:
    """The description of each model that `train` and `compare` take, by its name."""
    models: dict[str, str] = {}
    summary = ctypes.c_char_p()
    while name := c.eqf_trainable_model(len(models), ctypes.byref(summary)):
        models[decode(name)] = decode(summary.value or b"")
    return models
