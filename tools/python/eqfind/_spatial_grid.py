"""The spatial grid of the estimator, and finite differences on it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._data import Column
from ._errors import InputError

_AXIS_NAMES = "xyz"
_ORDER_OF_ACCURACY = 4


def _split_mesh(mesh: Column) -> list[Column]:
    """The axes of a mesh of shape (*positions, dimension), in the index order "ij"."""
    dimension = mesh.ndim - 1
    if mesh.shape[-1:] == (dimension,):
        axes = [np.moveaxis(mesh[..., k], k, 0).reshape(mesh.shape[k], -1)[:, 0] for k in range(dimension)]
        if np.allclose(np.stack(np.meshgrid(*axes, indexing="ij"), -1), mesh, rtol=1e-9, atol=0):
            return axes
    raise InputError(f"spatial_grid has the shape {mesh.shape}, and is no mesh of shape (*positions, dimension)")


def convert_spatial_grid(grid: Any) -> dict[str, Column]:
    """The positions along each space axis, by its name."""
    if grid is None:
        return {}
    if isinstance(grid, list | tuple) and all(np.ndim(axis) == 1 for axis in grid):
        axes = [np.asarray(axis, np.float64) for axis in grid]
    else:
        array = np.asarray(grid, np.float64)
        axes = [array] if array.ndim == 1 else _split_mesh(array)
    if not 1 <= len(axes) <= len(_AXIS_NAMES):
        raise InputError(f"spatial_grid has {len(axes)} axes; expected 1 to {len(_AXIS_NAMES)}")
    for name, axis in zip(_AXIS_NAMES, axes, strict=False):
        if len(axis) < 2 or not np.all(np.diff(axis) > 0):
            raise InputError(f"the {len(axis)} positions of spatial_grid along {name} must be 2 or more, and increase")
    return dict(zip(_AXIS_NAMES, axes, strict=False))


def _differentiate_last_axis(values: Column, positions: Column, order: int) -> Column:
    """Stencils are centered, and one-sided at the ends."""
    count = len(positions)
    width = min((order + _ORDER_OF_ACCURACY) | 1, count)
    if width <= order:
        raise InputError(f"a derivative of order {order} needs more than {count} positions")
    indices = np.clip(np.arange(count) - width // 2, 0, count - width)[:, None] + np.arange(width)
    offsets = positions[indices] - positions[:, None]
    spans = np.ptp(offsets, axis=1, keepdims=True)
    powers = (offsets / spans)[:, None, :] ** np.arange(width)[:, None]
    weights = np.linalg.inv(powers)[:, :, order] * math.factorial(order) / spans**order
    return np.asarray(sum(values[..., indices[:, k]] * weights[:, k] for k in range(width)))


def compute_space_derivative(values: Column, space: Mapping[str, Column], axes: str) -> Column:
    """Differentiates an array of shape (times, *positions) once for each letter of `axes`."""
    for dimension, (name, positions) in enumerate(space.items(), 1):
        if name in axes:
            lines = np.moveaxis(values, dimension, -1)
            values = np.moveaxis(_differentiate_last_axis(lines, positions, axes.count(name)), -1, dimension)
    return values
