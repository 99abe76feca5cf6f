"""asv's benchmarks of marching and compositing through the nerfacc drop-in, on a GPU."""

import math
from collections.abc import Callable
from typing import ClassVar

from .timing import require_gpu, unless_skipped, waited_seconds

# Rays, levels and the cone's angle.
CASES = {
    "4,096": (4096, 1, 0.0),
    "16,384": (16_384, 1, 0.0),
    "262,144": (262_144, 1, 0.0),
    "16,384 in 3 levels, cone": (16_384, 3, 0.004),
}
PASSES = ["marching", "compositing", "both_ways"]


class Shells:
    """Rays from a sphere around a grid in which each level holds one spherical shell."""

    def __init__(self, n_rays: int, levels: int, cone: float, device: str = "cuda") -> None:
        import torch

        from pixvox.compat import nerfacc

        def numbers(count: int) -> torch.Tensor:
            return torch.arange(count, dtype=torch.float64, device=device)

        def spread(count: int) -> torch.Tensor:
            roots = torch.tensor([2, 3, 5], dtype=torch.float64, device=device).sqrt()
            return (numbers(count)[:, None] * roots).frac()

        z, turn = 1 - (2 * numbers(n_rays) + 1) / n_rays, math.pi * (3 - 5**0.5) * numbers(n_rays)
        radius = (1 - z * z).sqrt()
        origins = 4 * torch.stack([radius * turn.cos(), radius * turn.sin(), z], 1)
        directions = torch.nn.functional.normalize(2 * spread(n_rays) - 1 - origins)
        self.rays, self.cone = (origins.float(), directions.float()), cone

        self.estimator = nerfacc.OccGridEstimator([-1.5] * 3 + [1.5] * 3, 128, levels).to(device)
        centres = (self.estimator.grid_coords.double() + 0.5) * 3 / 128 - 1.5
        self.estimator.binaries[:] = ((centres.norm(dim=1) - 0.8).abs() < 0.05).view(128, 128, 128)

        self.ray_indices, self.starts, self.ends = self.marching()
        self.n_samples = len(self.starts)
        densities = 40 * (numbers(self.n_samples) * 7**0.5).frac()
        self.field = [x.float().requires_grad_() for x in (spread(self.n_samples), densities)]
        self.white = torch.ones(3, device=device)
        self.gradient = torch.ones(n_rays, 3, device=device)
        self.render, self.differentiate = nerfacc.rendering, torch.autograd.grad

    def marching(self):
        return self.estimator.sampling(*self.rays, render_step_size=0.005, cone_angle=self.cone)

    def compositing(self):
        samples = self.starts, self.ends, self.ray_indices, len(self.gradient)
        return self.render(*samples, lambda *_: self.field, render_bkgd=self.white)[0]

    def both_ways(self):
        return self.differentiate(self.compositing(), self.field, self.gradient)


def kernel_seconds(work: Callable[[], object], repeats: int = 20) -> dict[str, float]:
    """Each kernel's mean time in one call. Events would also count marching's wait for the host."""
    import torch

    work()
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(repeats):
            work()
        torch.cuda.synchronize()
    seconds: dict[str, float] = {}
    for event in profile.events():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            share = event.time_range.elapsed_us() * 1e-6 / repeats
            seconds[event.name] = seconds.get(event.name, 0) + share
    return seconds


class Rays:
    unit = "seconds"
    params: ClassVar = [list(CASES), PASSES]
    param_names: ClassVar = ["rays", "pass"]

    def setup(self, *arguments: object) -> None:
        require_gpu("torch")

    def setup_cache(self) -> dict[tuple[str, str], tuple[float, float]]:
        return unless_skipped(self.setup, self._measure)

    def _measure(self) -> dict[tuple[str, str], tuple[float, float]]:
        shells = {case: Shells(*settings) for case, settings in CASES.items()}
        works = {(case, name): getattr(shells[case], name) for case in CASES for name in PASSES}
        # The clock comes first, since the profiler leaves launches slower.
        clocks = {key: waited_seconds(work) for key, work in works.items()}
        return {
            key: (sum(kernel_seconds(work).values()), clocks[key]) for key, work in works.items()
        }

    def track_kernels(self, times: dict, case: str, name: str) -> float:
        return times[case, name][0]

    def track_clock(self, times: dict, case: str, name: str) -> float:
        return times[case, name][1]
