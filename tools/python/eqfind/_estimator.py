"""An estimator with the conventions of scikit-learn and PySINDy. It requires neither."""

import inspect
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np

from . import _commands
from ._data import Column, Dataset, convert_to_named_arrays
from ._errors import CallError, InputError, NotFittedError, NumericalError
from ._model import NAME_PATTERN, Model
from ._options import Names, PathLike, Search
from ._spatial_grid import compute_space_derivative, convert_spatial_grid

_FUNCTIONS: dict[str, Any] = {
    **{
        name: getattr(np, name)
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "log", "abs", "sign", "sqrt")
    },
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan")},
    "erf": np.vectorize(math.erf),
    "Min": lambda *values: reduce(np.minimum, values),
    "Max": lambda *values: reduce(np.maximum, values),
}
_RUN_COLUMN = "run number"  # not an identifier, so no feature has this name


class _Trajectory(NamedTuple):
    """Each state and input has the shape of the grid: (times, *positions)."""

    times: Column
    space: dict[str, Column]
    states: dict[str, Column]
    inputs: dict[str, Column]

    def get_coordinates(self) -> dict[str, Column]:
        axes = {"t": self.times} | self.space
        return dict(zip(axes, np.meshgrid(*axes.values(), indexing="ij"), strict=True))


def _evaluate_rhs(rhs: str, values: Mapping[str, Any], space: Mapping[str, Column]) -> Any:
    """Evaluates an expression that the library printed. A name that is called is a function, or a delayed column."""
    scope: dict[str, Any] = {"__builtins__": {}}

    def create_alias(match: re.Match[str]) -> str:
        name, alias, is_call = match[0], f"name{len(scope)}", match.string.startswith("(", match.end())
        field, _, axes = name.rpartition("_")
        if is_call and name in _FUNCTIONS:
            scope[alias] = _FUNCTIONS[name]
        elif name not in values and field in values and axes and set(axes) <= space.keys():
            scope[alias] = compute_space_derivative(values[field], space, axes)
        elif name not in values:
            raise CallError(f"predict has no values for {name} in {rhs!r}; use simulate")
        elif is_call:
            scope[alias] = lambda times: np.interp(times, values["t"], values[name], left=np.nan)
        else:
            scope[alias] = values[name]
        return alias

    return eval(re.sub(NAME_PATTERN, create_alias, rhs), scope)


def _is_trajectory_list(X: Any) -> bool:
    return isinstance(X, list | tuple) and len(X) > 0 and (np.ndim(X[0]) > 0 or hasattr(X[0], "items"))


def _split_by_trajectory(name: str, value: Any, count: int, shared_ndim: int) -> Sequence[Any]:
    """A value for each of `count` trajectories, from a list of them or from one that they share."""
    if not isinstance(value, list | tuple) or (shared_ndim and np.ndim(value[0]) < shared_ndim):
        return [value] * count
    if len(value) != count:
        raise InputError(f"{name} has {len(value)} entries, but X has {count} trajectories")
    return value


def _convert_columns(
    name: str, data: Any, names: Sequence[str] | None, prefix: str, time: str | None, grid_shape: tuple[int, ...] = ()
) -> dict[str, Any]:
    """The columns of a frame or of an array of shape (*grid_shape, samples, features), with identifiers as names.

    The samples become the first dimension.
    """
    if hasattr(data, "items") and not grid_shape:
        return {re.sub(r"\W+", "_", key).strip("_"): v for key, v in convert_to_named_arrays(data, time).items()}
    if hasattr(data, "items"):
        raise InputError(f"with spatial_grid, {name} must be an array, not a {type(data).__name__}")
    array, dimension = np.asarray(data, np.float64), len(grid_shape)
    array = array[..., None] if array.ndim == dimension + 1 else array
    if (
        array.ndim != dimension + 2
        or array.shape[:dimension] != grid_shape
        or (names and len(names) != array.shape[-1])
    ):
        expected = ", ".join(map(str, [*grid_shape, "samples", len(names or ()) or "features"]))
        raise InputError(f"{name} has the shape {array.shape}; expected ({expected})")
    names = names or [f"{prefix}{k}" for k in range(array.shape[-1])]
    return dict(zip(names, np.moveaxis(array, (-1, -2), (0, 1)), strict=True))


def _stack_features(columns: Iterable[Any], shape: tuple[int, ...]) -> Column:
    """The inverse of _convert_columns, for columns that are flat or broadcast to the grid's shape."""
    arrays = [np.reshape(c, shape) if np.size(c) == math.prod(shape) else np.broadcast_to(c, shape) for c in columns]
    return np.moveaxis(np.array(arrays), (0, 1), (-1, -2))


def _create_dataset(trajectories: Sequence[_Trajectory], **options: Any) -> Dataset:
    tables = [run.get_coordinates() | run.states | run.inputs for run in trajectories]
    _, space, states, inputs = trajectories[0]
    if any(table.keys() != tables[0].keys() for table in tables):
        raise InputError(f"every trajectory must have the columns of the first, {[*states, *inputs]}")
    columns = {name: np.concatenate([np.ravel(table[name]) for table in tables]) for name in tables[0]}
    columns[_RUN_COLUMN] = np.repeat(np.arange(1.0, len(tables) + 1), [table["t"].size for table in tables])
    roles: dict[str, Any] = {"space": list(space) or "", "fields": list(states), "input": list(inputs) or ""}
    return Dataset(columns, time="t", run=_RUN_COLUMN, **roles, **options)


@dataclass(eq=False, repr=False, kw_only=True)
class Estimator:
    """Discovers differential equations, or a map, from trajectories.

    X is an array of shape (samples, features), a data frame, a dict of columns, or a list of those. `t` holds the times,
    or their step; a frame may have them as its index or as a column. `u` holds the inputs. With a list, each may be a list.

    For a PDE, `spatial_grid` is the positions along x, a list of them for x, y and z, or their mesh with the coordinates
    along its last dimension. X and `u` are then arrays of shape (*positions, samples, features), as in PySINDy.

    `feature_names` names the columns of an array X, and then those of `u`. `inputs` names the columns of X that are
    inputs, and `time` its time column. `form` gives equations whose constants are fitted, in place of a search.
    `discrete_time` searches only maps. The other parameters are the keywords of `discover`.

    After `fit`, `model_` is the `Model`, and `state_names_` and `input_names_` list the columns.
    """

    feature_names: Sequence[str] | None = None
    inputs: Sequence[str] = ()
    time: str | None = None
    spatial_grid: Any = None
    t_default: float = 1.0
    discrete_time: bool = False
    form: Model | PathLike | None = None
    method: str | None = None
    dictionary: PathLike | None = None
    known: Names | None = None
    forbid: Names | None = None
    bounds: Names | None = None
    order: int | None = None
    max_terms: int | None = None
    threshold: float | None = None
    penalty: float | None = None
    criterion: str | None = None
    time_limit: float | None = None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **parameters: Any) -> Self:
        for name, value in parameters.items():
            if name not in self.get_params():
                raise CallError(f"unknown parameter {name!r}; the parameters are {', '.join(self.get_params())}")
            setattr(self, name, value)
        return self

    def __sklearn_tags__(self) -> Any:
        """Only scikit-learn calls this."""
        from sklearn.utils import InputTags, Tags, TargetTags

        return Tags(estimator_type=None, target_tags=TargetTags(required=False), input_tags=InputTags(allow_nan=True))

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        changed = [
            f"{name}={value!r}" for name, value in self.get_params().items() if value is not defaults[name].default
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    def _get_model(self) -> Model:
        if not hasattr(self, "model_"):
            raise NotFittedError(f"call fit before using this {type(self).__name__}")
        return self.model_

    def _convert_trajectory(self, X: Any, t: Any, u: Any, names: Sequence[str] | None) -> _Trajectory:
        space = convert_spatial_grid(self.spatial_grid)
        grid_shape = tuple(map(len, space.values()))
        width = 1 if hasattr(X, "items") or np.ndim(X) < len(space) + 2 else np.shape(X)[-1]
        state_names, input_names = (names, None) if names is None or u is None else (names[:width], names[width:])
        if hasattr(X, "items"):
            input_names = None if names is None else [name for name in names if name not in X]
        states = _convert_columns("X", X, state_names, "x", self.time, grid_shape)
        stored_times = states.pop("t", None)
        t = self.t_default if t is None and stored_times is None else stored_times if t is None else t
        count = len(next(iter(states.values())))
        times = float(t) * np.arange(count) if np.ndim(t) == 0 else convert_to_named_arrays({"t": t}, None)["t"]
        if missing_names := [name for name in self.inputs if name not in states]:
            raise InputError(f"inputs has {missing_names}, but the columns of X are {list(states)}")
        inputs = {name: states.pop(name) for name in self.inputs}
        inputs |= {} if u is None else _convert_columns("u", u, input_names or None, "u", None, grid_shape)
        inputs.pop("t", None)
        for name, column in {"t": times, **inputs}.items():
            if len(column) != count:
                raise InputError(f"{name} has {len(column)} samples, but X has {count}")
        return _Trajectory(np.asarray(times, np.float64), space, states, inputs)

    def _convert_trajectories(self, X: Any, t: Any, u: Any, names: Sequence[str] | None) -> list[_Trajectory]:
        if not _is_trajectory_list(X):
            return [self._convert_trajectory(X, t, u, names)]
        times, inputs = _split_by_trajectory("t", t, len(X), 1), _split_by_trajectory("u", u, len(X), 0)
        return [self._convert_trajectory(*arguments, names) for arguments in zip(X, times, inputs, strict=True)]

    def _convert_test_data(self, X: Any, t: Any, u: Any) -> list[_Trajectory]:
        self._get_model()
        trajectories = self._convert_trajectories(X, t, u, self._column_names)
        for _, _, states, inputs in trajectories:
            if states.keys() != set(self.state_names_) or inputs.keys() != set(self.input_names_):
                raise InputError(
                    f"the states are {list(states)} and the inputs {list(inputs)}; "
                    f"fit had {self.state_names_} and {self.input_names_}"
                )
        return trajectories

    def fit(self, X: Any, t: Any = None, *, u: Any = None, feature_names: Sequence[str] | None = None) -> Self:
        """The times take the place of scikit-learn's target, so that cross-validation splits them with X."""
        names = self.feature_names if feature_names is None else feature_names
        trajectories = self._convert_trajectories(X, t, u, None if names is None else list(names))
        dataset, options = _create_dataset(trajectories), self.get_params()
        if self.form is None:
            search = {name: options[name] for name in options.keys() & Search.__optional_keys__ - {"form", "time"}}
            self.model_: Model = _commands.discover(
                dataset, **search | ({"method": "map"} if self.discrete_time else {})
            )
        else:
            self.model_ = _commands.fit(
                self.form, dataset, **{name: options[name] for name in ("bounds", "time_limit")}
            )
        self.state_names_, self.input_names_ = list(trajectories[0].states), list(trajectories[0].inputs)
        self._column_names = [*self.state_names_, *self.input_names_] if names is None else list(names)
        self.n_features_in_ = len(self.state_names_) + len(self.inputs)
        return self

    def _predict_trajectory(self, trajectory: _Trajectory) -> Column:
        model = self.model_
        values = trajectory.get_coordinates() | trajectory.inputs | trajectory.states
        rhs_by_lhs = {equation.lhs: equation.rhs for equation in model.equations}
        if not trajectory.space and (model.hidden or any(lhs.endswith("tt") for lhs in rhs_by_lhs)):
            table = _commands.reconstruct_states(model, _create_dataset([trajectory]))
            for name in table.keys() - values.keys():
                is_at_rest = model.details.get("onset") and re.search("_t+$", name)  # a derivative, before the onset
                values[name] = np.interp(trajectory.times, table["t"], table[name], left=0 if is_at_rest else np.nan)
        expressions = [rhs_by_lhs.get(f"{n}_next") or rhs_by_lhs.get(f"{n}_t", f"{n}_t") for n in self.state_names_]
        return _stack_features((_evaluate_rhs(e, values, trajectory.space) for e in expressions), values["t"].shape)

    def predict(self, X: Any, t: Any = None, *, u: Any = None) -> Any:
        """The time derivative of each state at each sample, or a map's next state. A list gives a list.

        Hidden states, and the derivatives of a higher-order state, are estimated along the trajectory, which needs `t`.
        Space derivatives are finite differences of X, which amplify its noise.
        """
        predictions = [self._predict_trajectory(trajectory) for trajectory in self._convert_test_data(X, t, u)]
        return predictions if _is_trajectory_list(X) else predictions[0]

    def score(self, X: Any, t: Any = None, *, u: Any = None, x_dot: Any = None) -> float:
        """R² of the simulation, which is 1 - error² of `validate`, or -inf if it diverges; with `x_dot`, of `predict`."""
        trajectories = self._convert_test_data(X, t, u)
        if x_dot is not None:
            predicted, expected = (
                np.concatenate([np.reshape(rates, (-1, len(self.state_names_))) for rates in runs])
                for runs in (map(self._predict_trajectory, trajectories), x_dot if _is_trajectory_list(X) else [x_dot])
            )
            return float(1 - np.mean(np.nanmean((predicted - expected) ** 2, 0) / np.var(expected, 0)))
        try:
            return 1 - _commands.validate(self.model_, _create_dataset(trajectories)).error ** 2
        except NumericalError:
            return -math.inf

    def _simulate_table(self, x0: Any, t: Any, u: Any, **options: Any) -> tuple[_commands.Simulation, tuple[int, ...]]:
        """The table, and the shape of its grid."""
        model = self._get_model()
        if self.spatial_grid is not None:
            grid = self._convert_test_data(np.asarray(x0), t, u)[0]
            shape = (len(grid.times), *map(len, grid.space.values()))
            return _commands.simulate(model, like=_create_dataset([grid]), **options), shape
        if not hasattr(x0, "items") and np.size(x0) != len(self.state_names_):
            raise InputError(f"x0 has {np.size(x0)} entries; expected one for each of {self.state_names_}")
        start = dict(x0.items() if hasattr(x0, "items") else zip(self.state_names_, np.ravel(x0), strict=True))
        times = self.t_default * np.arange(t) if np.ndim(t) == 0 else np.asarray(t, np.float64)
        if (u is None) == bool(self.input_names_):
            raise InputError(f"u must have one column for each of the inputs {self.input_names_}")
        samples = [u(time) for time in times] if callable(u) else u
        inputs = {} if u is None else _convert_columns("u", samples, self.input_names_, "u", None)
        if missing_names := [name for name in self.input_names_ if np.shape(inputs.get(name, 0)) != times.shape]:
            raise InputError(f"u must have {len(times)} samples of {missing_names}")
        placeholders = dict.fromkeys(self.state_names_, times)  # `start` replaces their values
        grid = _Trajectory(times, {}, placeholders, {name: inputs[name] for name in self.input_names_})
        like = _create_dataset([grid], keep_spikes=True)
        return _commands.simulate(model, like=like, start=start, **options), times.shape

    def simulate(self, x0: Any, t: Any, u: Any | Callable[[float], Any] = None, *, seed: int = 1) -> Column:
        """The states at the times `t`, or for that many steps, as an array of shape (samples, states).

        `x0` lists the initial states, or maps names to them, which may include hidden states and derivatives such as q_t.
        For a PDE, it and the result have the shape of X. It gives the initial and boundary values, and may be NaN inside.
        """
        table, shape = self._simulate_table(x0, t, u, seed=seed)
        return _stack_features((table[name] for name in self.state_names_), shape)

    def simulate_interval(
        self, x0: Any, t: Any, u: Any = None, *, level: float = 0.95, seed: int = 1
    ) -> tuple[Column, Column]:
        """The lower and upper ends of the predictive interval about `simulate`."""
        table, shape = self._simulate_table(x0, t, u, seed=seed, interval=level)
        lower, upper = zip(*map(table.get_interval, self.state_names_), strict=True)
        return _stack_features(lower, shape), _stack_features(upper, shape)

    def get_feature_names(self) -> list[str]:
        """The terms of all equations, which are the columns of `coefficients`."""
        return list(dict.fromkeys(term for equation in self._get_model().equations for term in equation.terms))

    def coefficients(self) -> Column:
        """A row for each equation of `model_`, and a column for each term."""
        terms = self.get_feature_names()
        return np.array([[e.terms[k].value if k in e.terms else 0.0 for k in terms] for e in self.model_.equations])

    def equations(self, precision: int = 4) -> list[str]:
        """The right-hand sides, with `precision` significant digits."""
        number = r"(?<![\w.])\d+\.\d+(e[-+]?\d+)?"
        return [re.sub(number, lambda m: f"{float(m[0]):.{precision}g}", e.rhs) for e in self._get_model().equations]

    def print(self, precision: int = 4) -> None:
        """Prints the equations. `print(estimator.model_)` adds the intervals and the verdict."""
        model = self._get_model()
        for equation, rhs in zip(model.equations, self.equations(precision), strict=True):
            noise = f" + noise({model.diffusion[equation.lhs]})" if equation.lhs in model.diffusion else ""
            print(f"{equation.lhs} = {rhs}{noise}")
