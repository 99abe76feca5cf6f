"""Samples to batches."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from pixvox.compat.minkowski._errors import (
    ArgumentError,
)
from pixvox.compat.minkowski.utils.quantization import _as_tensor
from pixvox.sparse.maps import Sites


def batched_coordinates(
    coords: Sequence[Any], dtype: torch.dtype = torch.int32, device: Any = None
) -> torch.Tensor:
    """Stack arrays ``(n, D)``, with each one's position as a first column. int32 floors."""
    if dtype not in (torch.int32, torch.float32):
        raise ArgumentError(f"dtype is {dtype}; expected torch.int32 or torch.float32")
    parts = [_as_tensor(part, "coords") for part in coords]
    if not parts or any(part.dim() != 2 or part.shape[1] != parts[0].shape[1] for part in parts):
        raise ArgumentError(
            f"coords has shapes {[tuple(part.shape) for part in parts]}; "
            "expected one or more of (n, D)"
        )
    if dtype == torch.int32:
        parts = [Sites.from_points(part.detach(), "coords").coordinates() for part in parts]
    parts = [part.to(device or "cpu", dtype) for part in parts]
    return torch.cat(
        [torch.nn.functional.pad(part, (1, 0), value=number) for number, part in enumerate(parts)]
    )


def sparse_collate(
    coords: Sequence[Any],
    feats: Sequence[Any],
    labels: Sequence[Any] | None = None,
    dtype: torch.dtype = torch.int32,
    device: Any = None,
) -> tuple[Any, ...]:
    """Return the batched coordinates, on `device`; the features; and the labels if given."""
    counts = [len(part) for part in coords]
    if [len(part) for part in feats] != counts:
        raise ArgumentError(
            f"feats has {[len(part) for part in feats]} rows; expected {counts}, as coords"
        )
    batch = (
        batched_coordinates(coords, dtype, device),
        torch.cat([_as_tensor(part, "feats") for part in feats]),
    )
    if labels is None:
        return batch
    if all(isinstance(part, np.ndarray | torch.Tensor) for part in labels):
        return *batch, torch.cat([torch.atleast_1d(_as_tensor(part, "labels")) for part in labels])
    return *batch, list(labels)


def batch_sparse_collate(
    data: Sequence[Sequence[Any]], dtype: torch.dtype = torch.int32, device: Any = None
) -> tuple[Any, ...]:
    """`sparse_collate` for a list of (coords, feats) or of (coords, feats, labels)."""
    if {len(sample) for sample in data} not in ({2}, {3}):
        raise ArgumentError(
            "expected one or more samples, all (coords, feats) or all (coords, feats, labels)"
        )
    coords, feats, *labels = zip(*data, strict=True)
    return sparse_collate(coords, feats, labels[0] if labels else None, dtype, device)


class SparseCollation:
    """A `collate_fn` that stops before the sample that would pass a positive `limit_numpoints`."""

    def __init__(
        self, limit_numpoints: int = -1, dtype: torch.dtype = torch.int32, device: Any = None
    ) -> None:
        self.limit_numpoints, self.dtype, self.device = limit_numpoints, dtype, device

    def __call__(self, list_data: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
        totals = np.cumsum([len(sample[0]) for sample in list_data])
        kept = (
            int((totals <= self.limit_numpoints).sum()) if self.limit_numpoints > 0 else len(totals)
        )
        if kept == 0 < len(totals):
            raise ArgumentError(
                f"the first sample has {totals[0]} points; "
                f"expected at most limit_numpoints, {self.limit_numpoints}"
            )
        if kept < len(totals):
            warnings.warn(
                f"only {kept} of {len(totals)} samples fit in {self.limit_numpoints} points",
                stacklevel=2,
            )
        return batch_sparse_collate(list_data[:kept], self.dtype, self.device)
