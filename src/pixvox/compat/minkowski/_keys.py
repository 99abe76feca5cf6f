"""`CoordinateMapKey`: the name of a map or of a field's points."""

from collections.abc import Sequence
from typing import Any

from pixvox import sparse
from pixvox.compat.minkowski._errors import ArgumentError
from pixvox.compat.minkowski._points import FieldPoints


class CoordinateMapKey:
    """``CoordinateMapKey(1 + D)`` is unset; ``CoordinateMapKey(tensor_stride, id)`` names a map."""

    _key: sparse.CoordinateKey | None = None
    _points: FieldPoints | None = None  # A field's key keeps the field's points alive.

    def __init__(self, tensor_stride: int | Sequence[int], string_id: str = "") -> None:
        if isinstance(tensor_stride, int):
            self._size = tensor_stride
        else:
            self.set_key(tensor_stride, string_id)

    @classmethod
    def _of(cls, key: sparse.CoordinateKey) -> "CoordinateMapKey":
        wrapped = object.__new__(cls)
        wrapped._key = key
        return wrapped

    @classmethod
    def _of_field(cls, points: FieldPoints) -> "CoordinateMapKey":
        wrapped = object.__new__(cls)
        wrapped._key, wrapped._points = points.key, points
        return wrapped

    def _native(self) -> sparse.CoordinateKey:
        if self._key is None:
            raise ArgumentError("the key is not set; expected one that names a map")
        return self._key

    def set_key(self, tensor_stride: Any, string_id: str = "") -> None:
        if len(tensor_stride) == 2 and isinstance(tensor_stride[1], str):
            tensor_stride, string_id = tensor_stride
        self._key, self._points = sparse.CoordinateKey(tensor_stride, string_id), None

    def is_key_set(self) -> bool:
        return self._key is not None

    def get_key(self) -> tuple[list[int], str]:
        return self.get_tensor_stride(), self._native().name

    def get_tensor_stride(self) -> list[int]:
        return list(self._native().tensor_stride)

    def get_coordinate_size(self) -> int:
        return self._size if self._key is None else 1 + len(self._key.tensor_stride)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CoordinateMapKey) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return "coordinate map key:" + (
            "unset" if self._key is None else "{}:{}".format(*self.get_key())
        )
