"""Inverting lenses. The results have no gradients."""

from typing import Literal

from torch import Tensor

from pixvox import rays
from pixvox.errors import ArgumentError


def _undistorted(
    uv: Tensor, params: Tensor, eps: float, iters: int, lens: Literal["opencv", "fisheye"]
) -> Tensor:
    counts = (4,) if lens == "fisheye" else (0, 1, 2, 4, 8)
    if params.ndim == 0 or params.shape[-1] not in counts:
        raise ArgumentError(
            f"params has shape {tuple(params.shape)}; expected a last axis in {counts}"
        )
    params = params if params.ndim == 1 else params.expand(*uv.shape[:-1], -1)
    return rays.undistort(uv.detach(), params.detach(), lens=lens, iterations=iters, tolerance=eps)


def opencv_lens_undistortion(
    uv: Tensor, params: Tensor, eps: float = 1e-6, iters: int = 10
) -> Tensor:
    """Undistort points ``(..., 2)``, given the first 0, 1, 2, 4 or 8 of k1, k2, p1, p2, k3...k6."""
    return _undistorted(uv, params, eps, iters, "opencv")


def opencv_lens_undistortion_fisheye(
    uv: Tensor, params: Tensor, eps: float = 1e-6, iters: int = 10
) -> Tensor:
    """Undistort points ``(..., 2)``, given a fisheye's k1 to k4."""
    return _undistorted(uv, params, eps, iters, "fisheye")
