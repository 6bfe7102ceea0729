"""Equations with their standard errors and verdict."""

import ctypes
import json
import math
import re
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from . import _library
from ._data import Dataset
from ._library import Handle, c, call_for_text, encode
from ._options import PathLike, create_progress_hook


class Estimate(NamedTuple):
    value: float
    stderr: float | None


class Equation(NamedTuple):
    lhs: str
    rhs: str
    terms: dict[str, Estimate]
    rivals: list[str]


class Covariance(NamedTuple):
    equations: list[dict[str, str]]  # lhs, rhs and any diffusion, in the parameters
    values: dict[str, float]
    matrix: NDArray[np.float64]


NAME_PATTERN = r"(?<![\w.])[^\W\d]\w*"
_FUNCTION_NAMES = "sin cos tan asin acos atan sinh cosh tanh exp log abs sign erf sqrt Min Max"


def _read_estimates(document: dict[str, Any]) -> dict[str, Estimate]:
    return {name: Estimate(k["value"], k.get("stderr")) for name, k in document.get("constants", {}).items()}


class Model:
    """`source` is a model file, a name from the catalogue, or equations with ';' between them."""

    def __init__(self, source: PathLike) -> None:
        self._handle = Handle(c.eqf_model_free, c.eqf_model_read, encode(source))

    @classmethod
    def _create(cls, function: Any, *arguments: Any) -> Self:
        model = cls.__new__(cls)
        model._handle = Handle(c.eqf_model_free, function, *arguments)
        model._handle.release_arguments()  # a model does not reference its dataset, so it must not keep it alive
        return model

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Parses the contents of a model file, in JSON or YAML."""
        return cls._create(c.eqf_model_parse, encode(text))

    def to_json(self) -> str:
        return call_for_text(c.eqf_model_json, self._handle)

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Writes the model file. Without `force`, it replaces only another model file."""
        _library.write_file(path, self.to_json(), force)

    @cached_property
    def details(self) -> dict[str, Any]:
        """The model's JSON document."""
        return json.loads(self.to_json())

    @property
    def verdict(self) -> str | None:
        """identified, ambiguous, approximate or none; None for a model that was not fitted."""
        return self.details.get("verdict")

    @property
    def reason(self) -> str | None:
        """The reason for the verdict."""
        return self.details.get("reason")

    @property
    def notes(self) -> list[str]:
        return self.details.get("notes", [])

    @property
    def probability(self) -> float | None:
        """The posterior probability of a discovered form, among the forms searched."""
        return self.details.get("probability")

    @property
    def simulation_error(self) -> float | None:
        """The RMS error of a discovered model's simulation, relative to the standard deviation of the data."""
        return self.details.get("simulation_error")

    @property
    def equations(self) -> list[Equation]:
        return [
            Equation(
                equation["lhs"],
                equation["rhs"],
                {term["term"]: Estimate(term["coefficient"], term["stderr"]) for term in equation["terms"]},
                [rival["rhs"] for rival in equation["rivals"]],
            )
            for equation in self.details["equations"]
        ]

    @property
    def constants(self) -> dict[str, Estimate]:
        return _read_estimates(self.details)

    def _get_runs(self) -> list[dict[str, Any]]:
        runs = self.details.get("runs")
        return runs if isinstance(runs, list) else []  # a number is the count of runs to simulate

    @property
    def run_constants(self) -> dict[str, dict[str, Estimate]]:
        """The constants of each run by its label, after a fit with per_run=True."""
        return {run["run"]: _read_estimates(run) for run in self._get_runs()}

    @property
    def runs(self) -> dict[str, "Model"]:
        """Each run's own model by its label, if the runs disagree or per_run=True."""
        shared = {key: self.details[key] for key in ("inputs", "hidden", "splines") if key in self.details}
        return {run["run"]: Model.from_json(json.dumps(shared | run)) for run in self._get_runs()}

    @property
    def covariance(self) -> Covariance | None:
        """The joint uncertainty of an estimated model."""
        if (stored := self.details.get("covariance")) is None:
            return None
        count = len(stored["values"])
        lower = np.array([row + [0.0] * (count - len(row)) for row in stored["matrix"]])
        values = {f"coef{number}": value for number, value in enumerate(stored["values"], 1)}
        return Covariance(stored["equations"], values, lower + np.tril(lower, -1).T)

    @property
    def measurement_noise(self) -> dict[str, float]:
        """The estimated standard deviation of the noise in each measured field."""
        return self.details.get("measurement_noise", {})

    @property
    def initial_states(self) -> list[dict[str, Any]]:
        """For each run: its label `run`, the time `t` and the fitted `state`, hidden states included."""
        return self.details.get("initial_states", [])

    @property
    def change_points(self) -> list[dict[str, Any]]:
        """The wraps, impacts, jumps and steps in the data, each with `kind`, `field` and `time`."""
        return self.details.get("change_points", [])

    @property
    def inputs(self) -> list[str]:
        return self.details.get("inputs", [])

    @property
    def unidentifiable(self) -> dict[str, tuple[float, float]]:
        """The 95% profile-likelihood interval of each constant that is not identifiable; an open end is infinite."""
        profiles = {name: k["profile"] for name, k in self.details.get("constants", {}).items() if "profile" in k}
        return {
            name: (-math.inf if lower is None else lower, math.inf if upper is None else upper)
            for name, (lower, upper) in profiles.items()
        }

    @property
    def diffusion(self) -> dict[str, str]:
        """The amplitude g of dX = rhs dt + g dW, by left side, for the equations that have process noise."""
        return {e["lhs"]: e["diffusion"] for e in self.details["equations"] if "diffusion" in e}

    @property
    def hidden(self) -> list[str]:
        """The states that are not measured."""
        return self.details.get("hidden", [])

    @property
    def interpolation(self) -> dict[str, str]:
        """hold, linear or smooth, for each input whose interpolation the model stores."""
        return self.details.get("interpolation", {})

    def coefficient(self, lhs: str, term: str) -> float:
        """The coefficient of `term`, in any equivalent form, in the equation for `lhs`; 0 if the term is absent."""
        value, error = ctypes.c_double(), ctypes.c_double()
        c.eqf_model_coefficient(ctypes.byref(value), ctypes.byref(error), self._handle, encode(lhs), encode(term))
        return value.value

    def export(self, language: str, name: str | None = None) -> str:
        """Returns source text; `language` is latex, sympy, python, c, julia or matlab."""
        return call_for_text(c.eqf_export, self._handle, encode(language), None if name is None else encode(name))

    def to_sympy(self) -> list[Any]:
        """One sympy.Eq for each equation, in which constants have their values.

        A derivative such as u_xx is a plain symbol, a delay is a call of an undefined function, and process noise in
        the equation for u is its diffusion times the symbol ξ_u.
        """
        import sympy

        values = {name: sympy.Float(k.value) for name, k in self.constants.items() if k.value is not None}
        scope: dict[str, Any] = {}

        def create_alias(name: re.Match[str]) -> str:
            """Prevents a column named I, N or lambda from being parsed as a SymPy built-in or a Python keyword."""
            is_call = name.string.startswith("(", name.end())
            if is_call and name[0] in _FUNCTION_NAMES.split():
                return name[0]
            alias = f"name{len(scope)}"
            scope[alias] = sympy.Function(name[0]) if is_call else values.get(name[0], sympy.Symbol(name[0]))
            return alias

        def parse_expression(text: str) -> Any:
            return sympy.sympify(re.sub(NAME_PATTERN, create_alias, text.removesuffix(" + ...")), locals=scope)

        noise = {lhs: parse_expression(f"({g})*ξ_{lhs.rpartition('_')[0]}") for lhs, g in self.diffusion.items()}
        return [
            sympy.Eq(parse_expression(e.lhs), parse_expression(e.rhs) + noise.get(e.lhs, 0), evaluate=False)
            for e in self.equations
        ]

    def report(
        self, path: PathLike | None = None, data: Any = None, *, plots: PathLike | None = None, force: bool = False
    ) -> None:
        """Writes the HTML page, with a simulation against `data` if that is given, and its figures into `plots`."""
        dataset = data if data is None or isinstance(data, Dataset) else Dataset(data)
        with create_progress_hook(None) as hook:
            _library.write_report(path, plots, force, c.eqf_report_model, self._handle, dataset, ctypes.byref(hook))

    def __repr__(self) -> str:
        return call_for_text(c.eqf_model_text, self._handle).rstrip()

    def _repr_latex_(self) -> str:
        return f"$${self.export('latex').strip()}$$"

    def __reduce__(self) -> tuple[Any, ...]:
        return Model.from_json, (self.to_json(),)
