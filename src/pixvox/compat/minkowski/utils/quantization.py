"""Points to voxels, for NumPy arrays or tensors."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray

from pixvox import sparse
from pixvox.compat.minkowski._errors import (
    REFUSALS,
    ArgumentError,
    as_assertion,
    asserting,
    wrong_type,
)


def _rows(values: Any, index: torch.Tensor, count: int) -> Any:
    if len(values) != count:
        raise ArgumentError(
            f"features has {len(values)} rows; expected {count}, as the coordinates"
        )
    return values[
        index.to(values.device) if isinstance(values, torch.Tensor) else index.cpu().numpy()
    ]


def _as_tensor(array: Any, name: str, device: Any = None) -> torch.Tensor:
    if isinstance(array, np.ndarray):
        # A copy, because PyTorch takes neither read-only arrays nor reversed or byte-swapped ones.
        array = torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
    if not isinstance(array, torch.Tensor):
        raise wrong_type(name, array, "an array or a tensor")
    return array if device is None else array.to(device)


def _is_per_axis(sizes: Any) -> bool:
    return isinstance(sizes, Sequence) or (isinstance(sizes, np.ndarray) and sizes.ndim > 0)


def _as_labels(labels: Any, device: torch.device) -> torch.Tensor:
    """As in MinkowskiEngine, they are flat, and NumPy's are int32. So are unsigned tensors."""
    # Not every PyTorch has NumPy's unsigned types.
    is_unsigned = isinstance(labels, np.ndarray) and labels.dtype.kind == "u"
    given = _as_tensor(labels.astype(np.float64) if is_unsigned else labels, "labels", device)
    given = given[:, 0] if given.shape[1:] == (1,) else given
    if isinstance(labels, torch.Tensor) and given.is_signed():
        return given
    return _as_int32(given)


def _as_int32(given: torch.Tensor) -> torch.Tensor:
    narrowed = given.to(torch.int32)
    if not torch.equal(narrowed.double(), given.double()):
        raise ArgumentError("labels holds values that int32 cannot; expected whole numbers in it")
    return narrowed


def sparse_quantize(
    coordinates: Any,
    features: Any = None,
    labels: Any = None,
    ignore_label: int = -100,
    return_index: bool = False,
    return_inverse: bool = False,
    return_maps_only: bool = False,
    quantization_size: Any = None,
    device: Any = "cpu",
) -> Any:
    """Keep the first point of each voxel.

    Returns (voxels, features, labels, index, inverse), less those not given or asked for.
    """
    points = _as_tensor(coordinates, "coordinates", None if device == "cpu" else device)
    if _is_per_axis(quantization_size) and isinstance(coordinates, np.ndarray):
        # MinkowskiEngine makes an array of the sizes, and NumPy then divides in the wider dtype.
        sizes_dtype = np.asarray(quantization_size).dtype
        points = points.double() if sizes_dtype.itemsize > 4 else points
    try:
        found = sparse.quantize(
            points,
            1 if quantization_size is None else quantization_size,
            labels=None if labels is None else _as_labels(labels, points.device),
            ignore_label=ignore_label,
        )
    except REFUSALS as error:
        raise as_assertion(error) from None
    as_numpy = labels is not None and isinstance(coordinates, np.ndarray)

    def given_back(tensor: torch.Tensor | None, is_wanted: bool = True) -> Any:
        if tensor is None or not is_wanted:
            return None
        return tensor.cpu().numpy() if as_numpy else tensor

    index = found.unique_index.long()
    results = [
        given_back(index, return_index or return_maps_only),
        given_back(found.inverse_mapping.long(), return_inverse),
    ]
    if not return_maps_only:
        kept = None if features is None else _rows(features, index, len(points))
        results = [given_back(found.coordinates), kept, given_back(found.labels), *results]
    results = [result for result in results if result is not None]
    return results[0] if len(results) == 1 else tuple(results)


def _whole(coords: Any) -> torch.Tensor:
    """The original casts these to int32, which cuts fractions off. `sparse_quantize` floors."""
    rows = _as_tensor(coords, "coords")
    return rows.detach().trunc() if rows.is_floating_point() else rows


def _like_coords(coords: Any, values: torch.Tensor, dtype: torch.dtype = torch.int64) -> Any:
    return values.int().numpy() if isinstance(coords, np.ndarray) else values.to(dtype)


@asserting
def quantize(coords: Any) -> tuple[Any, Any]:
    """`unique_coordinate_map`, which also takes a NumPy array and then returns int32 arrays."""
    found = sparse.quantize(_whole(coords))
    return _like_coords(coords, found.unique_index), _like_coords(coords, found.inverse_mapping)


@asserting
def quantize_label(coords: Any, labels: Any, ignore_label: int) -> tuple[Any, Any, Any]:
    """`quantize`, and each distinct row's int32 label, or `ignore_label` if its rows disagree."""
    rows = _whole(coords)
    narrowed = _as_int32(_as_labels(labels, rows.device))
    found = sparse.quantize(rows, labels=narrowed, ignore_label=ignore_label)
    return (
        _like_coords(coords, found.unique_index),
        _like_coords(coords, found.inverse_mapping),
        _like_coords(coords, cast(torch.Tensor, found.labels), torch.int32),
    )


def unique_coordinate_map(
    coordinates: torch.Tensor, tensor_stride: Any = 1
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each distinct row's first occurrence, and each row's place among those."""
    try:
        found = sparse.quantize(coordinates)
    except REFUSALS as error:
        raise as_assertion(error) from None
    return found.unique_index.long(), found.inverse_mapping.long()


def _require_matrix(arr: NDArray[Any]) -> None:
    if arr.ndim != 2:
        raise ArgumentError(f"arr has shape {arr.shape}; expected (n, D)")


def ravel_hash_vec(arr: NDArray[Any]) -> NDArray[np.uint64]:
    """Return each row's row-major rank in the bounding box of all."""
    _require_matrix(arr)
    ranks = np.zeros(len(arr), np.uint64)
    for column in np.floor(arr).astype(np.int64).T if len(arr) else ():
        from_least = (column - column.min()).astype(np.uint64)
        ranks = ranks * (from_least.max() + np.uint64(1)) + from_least
    return ranks


def fnv_hash_vec(arr: NDArray[Any]) -> NDArray[np.uint64]:
    """Return each row's 64-bit FNV-1 hash, with one step for each column."""
    _require_matrix(arr)
    hashes = np.full(len(arr), 0xCBF29CE484222325, np.uint64)
    for column in arr.astype(np.int64).astype(np.uint64).T:
        hashes = hashes * np.uint64(0x100000001B3) ^ column
    return hashes
