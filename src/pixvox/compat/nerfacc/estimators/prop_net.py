"""Placing samples by proposal networks, as in Mip-NeRF 360."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from pixvox._arguments import choice_of
from pixvox.compat.nerfacc.data_specs import RayIntervals
from pixvox.compat.nerfacc.estimators.base import AbstractEstimator
from pixvox.compat.nerfacc.pdf import importance_sampling, searchsorted
from pixvox.compat.nerfacc.volrend import render_transmittance_from_density
from pixvox.errors import ArgumentError


def _cdfs_of(trans: Tensor) -> Tensor:
    return torch.nn.functional.pad(1 - trans, (0, 1), value=1.0)


class PropNetEstimator(AbstractEstimator):
    """Resamples rays by coarse densities, which `optimizer` trains to bound the final weights."""

    def __init__(self, optimizer: torch.optim.Optimizer | None = None, scheduler: Any = None):
        super().__init__()
        self.optimizer, self.scheduler = optimizer, scheduler
        # Each stage's intervals and distribution. The final intervals have none yet.
        self.prop_cache: list[tuple[RayIntervals, Any]] = []

    @torch.no_grad()
    def sampling(
        self,
        prop_sigma_fns: Sequence[Callable[[Tensor, Tensor], Tensor]],
        prop_samples: Sequence[int],
        num_samples: int,
        n_rays: int,
        near_plane: float,
        far_plane: float,
        sampling_type: Literal["uniform", "lindisp"] = "lindisp",
        stratified: bool = False,
        requires_grad: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """Return starts and ends, ``(n_rays, num_samples)``.

        With `requires_grad`, the stages are kept for `compute_loss`.
        """
        is_uniform = choice_of(sampling_type, "sampling_type", ("uniform", "lindisp")) == "uniform"
        if len(prop_sigma_fns) != len(prop_samples):
            expected = f"{len(prop_sigma_fns)}, one for each of prop_sigma_fns"
            raise ArgumentError(f"prop_samples has {len(prop_samples)} counts; expected {expected}")

        def distances(s: Tensor) -> tuple[Tensor, Tensor]:
            if is_uniform:
                t = s * far_plane + (1 - s) * near_plane
            else:
                t = (s / far_plane + (1 - s) / near_plane).reciprocal()
            return t[..., :-1], t[..., 1:]

        if not is_uniform and not isinstance(near_plane, Tensor) and near_plane <= 0:
            raise ArgumentError(f"near_plane is {near_plane!r}; expected above 0 for 'lindisp'")
        cdfs = torch.arange(2.0, device=self.device).expand(n_rays, 2)
        intervals = RayIntervals(cdfs)
        for density, count in zip(prop_sigma_fns, prop_samples, strict=True):
            intervals, _ = importance_sampling(intervals, cdfs, count, stratified)
            starts, ends = distances(intervals.vals)
            with torch.set_grad_enabled(requires_grad):
                trans, _ = render_transmittance_from_density(starts, ends, density(starts, ends))
                cdfs = _cdfs_of(trans)
            if requires_grad:
                self.prop_cache.append((intervals, cdfs))
        intervals, _ = importance_sampling(intervals, cdfs, num_samples, stratified)
        if requires_grad:
            self.prop_cache.append((intervals, None))
        return distances(intervals.vals)

    @torch.enable_grad()
    def compute_loss(self, trans: Tensor, loss_scaler: float = 1.0) -> Tensor:
        """Return by how much the kept stages fall short of the final weights, and forget them."""
        loss = torch.zeros((), device=self.device)
        if not self.prop_cache:
            return loss
        final, _ = self.prop_cache.pop()
        weights = _cdfs_of(trans.detach()).diff()
        while self.prop_cache:
            intervals, cdfs = self.prop_cache.pop()
            if cdfs is None:
                self.prop_cache.clear()
                raise RuntimeError("sampling kept its stages twice; call compute_loss after each")
            left, right = searchsorted(intervals, final)
            bounds = cdfs.gather(-1, right[..., 1:]) - cdfs.gather(-1, left[..., :-1])
            loss = loss + ((weights - bounds).clamp_min(0) ** 2 / (weights + 1e-7)).mean()
        return loss * loss_scaler

    @torch.enable_grad()
    def update_every_n_steps(
        self, trans: Tensor, requires_grad: bool = False, loss_scaler: float = 1.0
    ) -> float:
        """With `requires_grad`, step the optimizer and return its loss. Any scheduler steps."""
        value = 0.0
        if requires_grad:
            if self.optimizer is None or not self.prop_cache:
                raise RuntimeError("expected an optimizer, and sampling with requires_grad first")
            loss = self.compute_loss(trans, loss_scaler)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            value = loss.item()
        if self.scheduler is not None:
            self.scheduler.step()
        return value


def get_proposal_requires_grad_fn(
    target: float = 5.0, num_steps: int = 1000
) -> Callable[[int], bool]:
    """Return a schedule that trains the proposals ever more rarely, down to one in `target`."""
    calls = 0

    def requires_grad(step: int) -> bool:
        nonlocal calls
        is_due = calls > target * min(step / num_steps, 1)
        calls = 1 if is_due else calls + 1
        return is_due

    return requires_grad
