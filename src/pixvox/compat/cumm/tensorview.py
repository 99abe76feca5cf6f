"""Wraps the NumPy arrays that `spconv.utils` takes and returns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixvox._arguments import require_instance

__all__ = ["Tensor", "from_numpy"]


class Tensor:
    """A view of a NumPy array."""

    def __init__(self, array: NDArray[Any]) -> None:
        require_instance(array, "array", np.ndarray)
        self._array = array

    @property
    def shape(self) -> list[int]:
        return list(self._array.shape)

    @property
    def ndim(self) -> int:
        return self._array.ndim

    def dim(self, axis: int) -> int:
        return self.shape[axis]

    def numpy(self) -> NDArray[Any]:
        """Return a copy."""
        return self._array.copy()

    def numpy_view(self) -> NDArray[Any]:
        """Return the array itself."""
        return self._array


def from_numpy(array: NDArray[Any]) -> Tensor:
    """Wrap an array, without copying it."""
    return Tensor(array)
