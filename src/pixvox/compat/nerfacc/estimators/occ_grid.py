"""Skipping empty space by an occupancy grid."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from pixvox import rays
from pixvox._arguments import counts, is_integer
from pixvox.compat.nerfacc.estimators.base import AbstractEstimator
from pixvox.errors import ArgumentError

_Shader: TypeAlias = Callable[[Tensor, Tensor, Tensor], Tensor]


def _listed(numbers: Any) -> Any:
    return numbers.tolist() if hasattr(numbers, "tolist") else numbers


class OccGridEstimator(AbstractEstimator):
    """Nested grids, each twice as wide as the last, of which cells hold something."""

    DIM = 3

    resolution: Tensor
    aabbs: Tensor
    occs: Tensor
    binaries: Tensor
    grid_coords: Tensor
    grid_indices: Tensor

    def __init__(
        self,
        roi_aabb: Sequence[float] | Tensor,
        resolution: int | Sequence[int] | Tensor = 128,
        levels: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        if "contraction_type" in kwargs:
            raise ArgumentError("contraction_type is nerfacc 0.3's; for a wide scene, give levels")
        given = _listed(resolution)
        sides = counts([given] * 3 if is_integer(given) else given, "resolution")
        if len(sides) != 3:
            raise ArgumentError(f"resolution is {given!r}; expected one integer or three")
        boxes = torch.tensor(rays.level_boxes(_listed(roi_aabb), levels))
        self.levels, self.cells_per_lvl = levels, sides[0] * sides[1] * sides[2]
        self.register_buffer("resolution", torch.tensor(sides, dtype=torch.int32))
        self.register_buffer("aabbs", boxes)
        self.register_buffer("occs", torch.zeros(levels * self.cells_per_lvl))
        self.register_buffer("binaries", torch.zeros(levels, *sides, dtype=torch.bool))
        coordinates = torch.cartesian_prod(*map(torch.arange, sides))
        self.register_buffer("grid_coords", coordinates, persistent=False)
        self.register_buffer("grid_indices", torch.arange(self.cells_per_lvl), persistent=False)

    def _mean_occupancy(self) -> Tensor:
        """Cells that no camera sees are negative, and do not count."""
        return self.occs.clamp_min(0).sum() / (self.occs >= 0).sum().clamp_min(1)

    @torch.no_grad()
    def sampling(
        self,
        rays_o: Tensor,
        rays_d: Tensor,
        sigma_fn: _Shader | None = None,
        alpha_fn: _Shader | None = None,
        near_plane: float = 0.0,
        far_plane: float = 1e10,
        t_min: Tensor | None = None,
        t_max: Tensor | None = None,
        render_step_size: float = 1e-3,
        early_stop_eps: float = 1e-4,
        alpha_thre: float = 0.0,
        stratified: bool = False,
        cone_angle: float = 0.0,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the ray indices, starts and ends of occupied samples.

        Given a callback, only the visible ones are kept.
        """
        if rays_o.device != self.binaries.device:
            expected = f"{self.binaries.device}, where the estimator is"
            raise ArgumentError(f"rays_o is on {rays_o.device}; expected {expected}")
        step = float(render_step_size)
        near = float(near_plane) if t_min is None else t_min.clamp_min(near_plane)
        if stratified:
            near = near + step * torch.rand(len(rays_o), device=rays_o.device)
        # Callers change `binaries` in place, so its bits are packed anew.
        ray_indices, starts, ends, offsets, *_ = rays.march(
            rays_o,
            rays_d,
            rays.occupancy_grid(self.binaries, self.aabbs),
            None if step <= 0 else step,
            near=near,
            far=float(far_plane) if t_max is None else t_max.clamp_max(far_plane),
            cone=0.0 if step <= 0 else float(cone_angle),
        )
        shade = alpha_fn if sigma_fn is None else sigma_fn
        if shade is None or max(alpha_thre, early_stop_eps) <= 0 or not len(starts):
            return ray_indices, starts, ends
        values = shade(starts, ends, ray_indices)
        if values.shape != starts.shape:
            shapes = f"{tuple(values.shape)}; expected {tuple(starts.shape)}"
            raise ArgumentError(f"the callback's result has shape {shapes}")
        visible = rays.visibility(
            values,
            starts,
            ends,
            offsets=offsets,
            kind="alpha" if sigma_fn is None else "density",
            min_transmittance=max(early_stop_eps, 0),
            min_alpha=min(alpha_thre, float(self._mean_occupancy())) if alpha_thre > 0 else 0,
        )
        kept = rays.prune(visible, starts, ends, offsets)
        count = int(kept.offsets[-1])
        return kept.ray_indices[:count], kept.starts[:count], kept.ends[:count]

    def update_every_n_steps(
        self,
        step: int,
        occ_eval_fn: Callable[[Tensor], Tensor],
        occ_thre: float = 1e-2,
        ema_decay: float = 0.95,
        warmup_steps: int = 256,
        n: int = 16,
    ) -> None:
        """If `n` divides `step`, measure some cells by `occ_eval_fn` and update the grid."""
        if not self.training:
            raise RuntimeError("the estimator is in eval mode; call train() first, or _update()")
        if step % n == 0:
            self._update(step, occ_eval_fn, occ_thre, ema_decay, warmup_steps)

    def _cells_to_measure(self, level: int, takes_all: bool) -> Tensor:
        is_seen = self.occs.view(self.levels, -1)[level] >= 0
        if takes_all:
            return self.grid_indices[is_seen]
        count = self.cells_per_lvl // 4
        uniform = torch.randint(self.cells_per_lvl, (count,), device=self.device)
        occupied = self.binaries[level].flatten().nonzero()[:, 0]
        if len(occupied) > count:
            occupied = occupied[torch.randint(len(occupied), (count,), device=self.device)]
        return torch.cat([uniform[is_seen[uniform]], occupied])

    def _points_at(self, level: int, fractions: Tensor) -> Tensor:
        low, high = self.aabbs[level].split(3)
        return torch.addcmul(low, fractions, high - low)

    @torch.no_grad()
    def _update(
        self,
        step: int,
        occ_eval_fn: Callable[[Tensor], Tensor],
        occ_thre: float = 1e-2,
        ema_decay: float = 0.95,
        warmup_steps: int = 256,
    ) -> None:
        for level, occs in enumerate(self.occs.view(self.levels, -1)):
            cells = self._cells_to_measure(level, step < warmup_steps)
            if not len(cells):
                continue
            within = self.grid_coords[cells] + torch.rand(len(cells), 3, device=self.device)
            measured = occ_eval_fn(self._points_at(level, within / self.resolution))
            measured = measured.reshape(-1).to(occs.dtype)
            occs.copy_(rays.update_densities(occs, cells, measured, decay=ema_decay))
        threshold = self._mean_occupancy().clamp_max(occ_thre)
        self.binaries = (self.occs > threshold).view(self.binaries.shape)

    @torch.no_grad()
    def mark_invisible_cells(
        self,
        K: Tensor,
        c2w: Tensor,
        width: int,
        height: int,
        near_plane: float = 0.0,
        chunk: int = 32**3,
    ) -> None:
        """Rule out the cells that no camera sees, or that one sees nearer than `near_plane`.

        The cameras look along +z, with y down.
        """
        if c2w.shape[1:] not in ((3, 4), (4, 4)):
            raise ArgumentError(f"c2w has shape {tuple(c2w.shape)}; expected (cameras, 3 or 4, 4)")
        if K.shape not in ((1, 3, 3), (len(c2w), 3, 3)):
            raise ArgumentError(f"K has shape {tuple(K.shape)}; expected (1 or {len(c2w)}, 3, 3)")
        to_camera, positions = c2w[:, :3, :3].mT, c2w[:, :3, 3:]
        for level, occs in enumerate(self.occs.view(self.levels, -1)):
            for cells in self._cells_to_measure(level, True).split(chunk):
                fractions = self.grid_coords[cells] / (self.resolution - 1).clamp_min(1)
                points = self._points_at(level, fractions).T
                x, y, depth = (K @ (to_camera @ (points - positions))).unbind(1)
                u, v = x / depth, y / depth
                is_seen = (depth >= 0) & (u >= 0) & (u < width) & (v >= 0) & (v < height)
                is_valid = is_seen.any(0) & ~(is_seen & (depth < near_plane)).any(0)
                occs[cells] = is_valid.to(occs.dtype) - 1
