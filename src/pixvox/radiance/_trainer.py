"""Fitting a radiance field to a scene."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pixvox import _core
from pixvox._arguments import integer, require_instance
from pixvox._attributes import FixedAttributes
from pixvox._device import resolve_device
from pixvox.fields import Adam
from pixvox.radiance._field import RadianceField, require_finite
from pixvox.radiance._layout import Layout, packed_cameras, typical_distance
from pixvox.radiance._model_file import Description
from pixvox.radiance._orbit import central_view
from pixvox.radiance._scene import Scene
from pixvox.radiance._view import View

# The least batch holds the longest ray.
MIN_BATCH_SIZE, MAX_BATCH_SIZE = 1 << 12, 1 << 24
_GPU_BATCH_SIZE, _CPU_BATCH_SIZE = 1 << 18, 1 << 14
_BATCH_GRANULARITY = 64
# Steps grow with the square root of the scene's pixels: this many for 2^22 of them.
_STEPS = 1200
_MIN_STEPS, _MAX_STEPS = 1000, 20_000
# C++'s radiance::masked_pixel.
_MASKED = (1, 0, 0, 0)
# A step measures one cell of the occupancy grid for every two samples, within these periods.
_SAMPLES_PER_CELL = 2
_MIN_PERIOD, _MAX_PERIOD = 16, 64

# The usual decay of 1e-6 costs up to 1 dB in so short a training.
_ADAM = Adam(non_matrix_learning_rate_factor=3, beta2=0.99, epsilon=1e-15, l2_reg=1e-8)


def _recipe(steps: int, camera_distance: float) -> dict[str, Any]:
    """Return C++'s radiance::Recipe, which says what each number does."""
    return {
        "n_steps": steps,
        "learning_rate": 0.015,
        "warm_up": min(max(steps / 20, 1), 30),
        "cool_down": max(0.5 * steps, 1),
        "first_coarseness": 3,
        "coarse_steps": max(0.2 * steps, 1),
        "huber_limit": 0.2,
        "distortion_weight": 1e-3,
        "distortion_steps": max(0.3 * steps, 1),
        "full_gradient_distance": 0.7 * camera_distance,
        "min_gradient_depth": 1e-4,
        "max_threshold": 0.01,
        "threshold_share": 0.5,
        "cell_decay": 0.85,
    }


def _packed_pixels(views: Sequence[View], device: str) -> _core.Array:
    pixels = np.concatenate([view.pixels.reshape(-1, 4) for view in views])
    first = 0
    for view in views:
        own = pixels[first : first + view.camera.width * view.camera.height]
        # Colour under no alpha means nothing, which leaves one such value free for a mark.
        own.view(np.uint32)[own[:, 3] == 0] = 0
        if view.mask is not None:
            own[~view.mask.ravel()] = _MASKED
        first += len(own)
    return _core.asarray(pixels, device)


class Trainer(FixedAttributes):
    """Fits a new radiance field to a scene's training views.

    Args:
        steps: How many steps the schedule spans. The rate falls towards their end, so the last ones
            gain the most. By default 1,000 to 20,000, as the scene has more pixels.
        batch_size: The samples in a step; the number of rays adapts to it. By default 2¹⁸ on a
            GPU and 2¹⁴ on the CPU.
        seed: Picks the initial parameters and the rays.
        device: "cpu", "cuda" or "cuda:N". By default a GPU if there is one.
    """

    __slots__ = ("_field", "_n_steps", "_native", "_planned_steps")

    def __init__(
        self,
        scene: Scene,
        *,
        steps: int | None = None,
        batch_size: int | None = None,
        seed: int = 1337,
        device: str | None = None,
    ) -> None:
        require_instance(scene, "scene", Scene)
        device, seed = resolve_device(device), integer(seed, "seed", 0, 2**32 - 1)
        cameras, bounds = [view.camera for view in scene.views], scene.bounds
        if steps is None:
            n_pixels = sum(camera.width * camera.height for camera in cameras)
            hundreds = round(_STEPS * math.sqrt(n_pixels / 2**22) / 100)
            steps = min(max(100 * hundreds, _MIN_STEPS), _MAX_STEPS)
        self._planned_steps, self._n_steps = integer(steps, "steps", 0, 2**31 - 1), 0
        if batch_size is None:
            batch_size = _CPU_BATCH_SIZE if device == "cpu" else _GPU_BATCH_SIZE
        batch_size = integer(batch_size, "batch_size", MIN_BATCH_SIZE, MAX_BATCH_SIZE)
        batch_size -= batch_size % _BATCH_GRANULARITY

        cells_per_step = batch_size // _SAMPLES_PER_CELL
        layout = Layout.resolving(
            scene.views, bounds, round((_MAX_PERIOD * cells_per_step) ** (1 / 3))
        )
        period = max(math.ceil(layout.cells**3 / cells_per_step), _MIN_PERIOD)
        view, span = central_view(cameras, bounds)
        description = Description(bounds=bounds, layout=layout, view=view, span=span)
        self._field = RadianceField._untrained(description, device, seed)
        options = {
            "recipe": _recipe(self._planned_steps, typical_distance(cameras, bounds)),
            "adam": vars(_ADAM),
            "batch_size": batch_size,
            "refresh_period": period,
            "seed": seed,
        }
        self._native = _core.RadianceTrainer(
            self._field._model,
            _core.asarray(packed_cameras(cameras, bounds), device),
            _packed_pixels(scene.views, device),
            options,
        )

    @property
    def field(self) -> RadianceField:
        """The field in training, which can be drawn or saved between steps."""
        return self._field

    @property
    def n_steps(self) -> int:
        """How many steps have been taken."""
        return self._n_steps

    @property
    def planned_steps(self) -> int:
        return self._planned_steps

    def train(self, steps: int | None = None) -> None:
        """Take so many steps, or the rest of the planned ones. It does not wait for a GPU."""
        left = self._planned_steps - self._n_steps if steps is None else integer(steps, "steps")
        for _ in range(left):
            with self._field._lock:
                self._native.step()
                self._n_steps += 1

    def read_loss(self) -> float:
        """Return the mean squared error of the last step's rays, or 0 if it had none.

        It waits for the GPU, and raises `PrecisionError` if the training has diverged.
        """
        with self._field._lock:
            errors = self._native.read_progress()["squared_error"]
        require_finite(errors["sum"], "the loss")
        return float(errors["sum"] / max(errors["count"], 1))


def fit(
    scene: Scene,
    *,
    steps: int | None = None,
    batch_size: int | None = None,
    seed: int = 1337,
    device: str | None = None,
) -> RadianceField:
    """Take all the steps of a `Trainer` with these arguments.

    Returns:
        The field, which draws pictures of ``(height, width, 4)``.
    """
    trainer = Trainer(scene, steps=steps, batch_size=batch_size, seed=seed, device=device)
    trainer.train()
    trainer.read_loss()
    return trainer.field
