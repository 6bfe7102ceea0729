"""Find the differential equation behind measurements. docs/python.md is the guide."""

from . import _library
from ._commands import (
    Comparison,
    Simulation,
    Validation,
    compare,
    discover,
    fit,
    list_catalogue,
    list_neural_models,
    list_trials,
    reconstruct_states,
    set_threads,
    simulate,
    sweep,
    terms,
    train,
    validate,
)
from ._data import Dataset
from ._errors import CallError, Error, FileError, InputError, NotFittedError, NumericalError, OutOfMemoryError
from ._estimator import Estimator
from ._model import Covariance, Equation, Estimate, Model

__version__: str = _library.decode(_library.c.eqf_version())
__all__ = [
    "CallError",
    "Comparison",
    "Covariance",
    "Dataset",
    "Equation",
    "Error",
    "Estimate",
    "Estimator",
    "FileError",
    "InputError",
    "Model",
    "NotFittedError",
    "NumericalError",
    "OutOfMemoryError",
    "Simulation",
    "Validation",
    "compare",
    "discover",
    "fit",
    "list_catalogue",
    "list_neural_models",
    "list_trials",
    "reconstruct_states",
    "set_threads",
    "simulate",
    "sweep",
    "terms",
    "train",
    "validate",
]
