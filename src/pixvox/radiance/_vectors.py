"""Points and directions in a scene's own coordinates, which need float64."""

import contextlib
import reprlib
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from pixvox.errors import ArgumentError

Floats: TypeAlias = NDArray[np.float64]


def finite_array(value: object, name: str, expected: str, *shapes: tuple[int, ...]) -> Floats:
    """Return a copy of `value`, which must be finite and have one of the shapes."""
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        array = np.array(value, np.float64)
        if array.shape in shapes and np.isfinite(array).all():
            return array
    shown = reprlib.repr(value.tolist() if isinstance(value, np.ndarray) else value)
    raise ArgumentError(f"{name} is {shown}; expected {expected}")


def point(value: object, name: str) -> Floats:
    return finite_array(value, name, "three finite numbers", (3,))


def direction(value: object, name: str) -> Floats:
    vector = point(value, name)
    if not vector.any():
        raise ArgumentError(f"{name} is zero; expected a direction")
    return normalised(vector)


def lengths(vectors: Floats) -> Floats:
    return np.asarray(np.linalg.norm(vectors, axis=-1))


def normalised(vectors: Floats) -> Floats:
    return vectors / lengths(vectors)[..., None]


def projections_across(directions: Floats) -> Floats:
    """Return the matrices ``(n, 3, 3)`` that remove a vector's part along each unit direction."""
    return np.asarray(np.eye(3) - directions[:, :, None] * directions[:, None, :])


def least_spread(projections: Floats) -> float:
    """Return the lines' mean squared sine to the direction that they are most nearly along."""
    return float(np.linalg.eigvalsh(projections.mean(axis=0))[0])


def nearest_point(origins: Floats, projections: Floats) -> Floats:
    """Return the point nearest to lines, by least squares. Scale a projection to weight a line."""
    moment = np.einsum("cij,cj->i", projections, origins)
    return np.asarray(np.linalg.lstsq(projections.sum(axis=0), moment, rcond=None)[0])
