"""A radiance field: what it draws, its densities and its surface."""

import math
import statistics
from collections.abc import Iterable
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import Self

from pixvox import _core
from pixvox._arguments import integer, items, positive, require_instance
from pixvox._attributes import Picklable
from pixvox._device import resolve_device
from pixvox._locks import fork_safe_lock
from pixvox._typing import AnyArray, ArrayT, FilePath
from pixvox.errors import ArgumentError, ArgumentTypeError, PrecisionError
from pixvox.radiance import _model_file, _orbit
from pixvox.radiance._bounds import Bounds
from pixvox.radiance._camera import Camera
from pixvox.radiance._layout import packed_cameras
from pixvox.radiance._model_file import Description, SavedRadiance
from pixvox.radiance._surface import extract_surface
from pixvox.radiance._view import View

# The surface is where one step of a ray has this optical depth. Plain and glossy surfaces are
# learnt as a haze some steps deep, in which a higher level finds pits.
_SURFACE_DEPTH = 0.05


class RadianceField(Picklable):
    """A scene's density, and its colour from every direction. `Trainer` and `load` make one.

    Attributes:
        metadata: Anything that JSON can hold, saved and loaded with the field.
    """

    __slots__ = ("_description", "_lock", "_model", "metadata")

    def __init__(self) -> None:
        raise ArgumentTypeError("make a RadianceField with radiance.fit, a Trainer or `load`")

    def _build(self, description: Description, device: str | None) -> None:
        self._description = description
        self._model = description.layout.build(description.bounds, resolve_device(device))
        # Held to change or copy the arrays, but not to draw.
        self._lock = fork_safe_lock()
        self.metadata: dict[str, Any] = {}

    @classmethod
    def _untrained(cls, description: Description, device: str, seed: int) -> Self:
        field = cls.__new__(cls)
        field._build(description, device)
        field._model.initialize(seed)
        return field

    @property
    def device(self) -> str:
        return self._model.params.device

    @property
    def n_params(self) -> int:
        return self._model.params.shape[0]

    @property
    def bounds(self) -> Bounds:
        return self._description.bounds

    @property
    def camera(self) -> Camera:
        """The training camera that lies most in the midst of the others."""
        return self._description.view

    def orbit(self, n_frames: int = 60) -> list[Camera]:
        """Return cameras that circle the scene, or swing across the side that was photographed."""
        count = integer(n_frames, "n_frames", 1, 1 << 16)
        return _orbit.orbit(self.camera, self._description.span, self.bounds, count)

    @overload
    def render(self, camera: Camera, *, out: None = None) -> NDArray[np.float32]: ...
    @overload
    def render(self, camera: Camera, *, out: ArrayT) -> ArrayT: ...
    def render(self, camera: Camera, *, out: AnyArray | None = None) -> AnyArray:
        """Draw what a camera sees.

        Args:
            camera: In the scene's own coordinates.
            out: Where to write, on the field's device. Then the call does not wait for a GPU.

        Returns:
            sRGB with straight alpha, float32 ``(height, width, 4)`` from 0 to 1: `out`, or else a
            NumPy array.
        """
        require_instance(camera, "camera", Camera)
        packed = packed_cameras([camera], self.bounds).tobytes()
        if out is not None:
            self._model.render(packed, out)
            return out
        pixels = _core.empty((camera.height, camera.width, 4), device=self.device)
        self._model.render(packed, pixels)
        return pixels.numpy()

    def psnr(self, views: Iterable[View]) -> float:
        """Return the mean of the views' PSNRs in dB, over white and in sRGB.

        Masked pixels do not count.
        """
        if isinstance(views, View):
            raise ArgumentTypeError("views is one View; expected a sequence, such as [view]")
        scores = []
        for index, view in enumerate(items(views, "views")):
            require_instance(view, f"views[{index}]", View)
            photograph = view.pixels.astype(np.float32) / 255
            errors = over_white(self.render(view.camera)) - over_white(photograph)
            counted = errors if view.mask is None else errors[view.mask]
            if counted.size:
                error = float(np.mean(np.square(counted), dtype=np.float64))
                scores.append(-10 * math.log10(error) if error else math.inf)
        if not scores:
            raise ArgumentError("views has no pixel to score")
        return statistics.fmean(scores)

    def density(self, points: ArrayLike) -> NDArray[np.float64]:
        """Return the density that rays meet: light falls by exp(-density * length).

        Args:
            points: ``(..., 3)``, on the host. Lengths and points are in the scene's own units.

        Returns:
            ``(...)``, which is 0 outside the bounds.
        """
        try:
            positions = np.asarray(points, np.float64)
        except (TypeError, ValueError) as error:
            raise ArgumentTypeError(f"points is no array of numbers on the host: {error}") from None
        if positions.shape[-1:] != (3,):
            raise ArgumentError(f"points has shape {positions.shape}; expected (..., 3)")
        with np.errstate(over="ignore"):
            inner = ((positions - self.bounds.centre) / self.bounds.radius).astype(np.float32)
        found = self._model.measure(_core.asarray(inner.reshape(-1, 3), self.device))
        densities: NDArray[np.float64] = found.numpy().astype(np.float64) / self.bounds.radius
        return densities.reshape(positions.shape[:-1])

    def mesh(
        self, resolution: int = 256, *, density: float | None = None, radius: float | None = None
    ) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
        """Find the surface within a cube about the bounds' centre. It needs the `mesh` extra.

        Args:
            resolution: The number of samples along each side.
            density: Where the surface lies. By default, where one step of a ray loses about a
                twentieth of its light.
            radius: Half the cube's side. By default that of the bounds' inner cube, or if they
                have more levels, of the next one, since a subject often juts out into it.

        Returns:
            Vertices ``(n, 3)`` in the scene's own coordinates, and triangles ``(m, 3)``.
        """
        inner = self.bounds.radius
        half = inner * min(self.bounds.levels, 2) if radius is None else positive(radius, "radius")
        low = np.array(self.bounds.centre) - half
        level = (
            _SURFACE_DEPTH / (self._description.layout.step * inner)
            if density is None
            else positive(density, "density")
        )

        # The network's logarithm is what varies smoothly. The limits keep clear space and solid
        # matter from pulling a vertex all the way to a sample.
        def excess(unit: NDArray[np.float32]) -> NDArray[np.float64]:
            ratio = self.density(low + 2 * half * unit.astype(np.float64)) / level
            return np.log(np.clip(ratio, 1e-3, 1e3))

        return extract_surface(
            excess, low, low + 2 * half, level=0, resolution=resolution, inside_is_greater=True
        )

    def _saved(self) -> SavedRadiance:
        with self._lock:
            return SavedRadiance(
                description=self._description,
                metadata=self.metadata,
                params=self._model.params.copy("cpu").numpy(),
                occupancy=self._model.occupancy.copy("cpu").numpy(),
            )

    def _restore(self, saved: SavedRadiance, device: str | None) -> None:
        self._build(saved.description, device)
        self._model.params.copy_from(saved.params)
        self._model.round_params()
        self._model.occupancy.copy_from(saved.occupancy)
        self.metadata = saved.metadata

    def save(self, path: FilePath) -> None:
        """Write a safetensors file. What was at `path` stays until the new file is whole."""
        saved = self._saved()
        require_finite(float(np.abs(saved.params).max()), "the parameters")
        _model_file.write(path, saved)

    @classmethod
    def load(cls, path: FilePath, *, device: str | None = None) -> Self:
        """Read what `save` or ``pixvox fit`` wrote, by default onto a GPU if there is one."""
        field = cls.__new__(cls)
        field._restore(_model_file.read(path), device)
        return field

    def _to_state(self) -> dict[str, Any]:
        saved = self._saved()
        return vars(saved) | {
            "description": _model_file.description_text(saved.description),
            "device": self.device,
        }

    def _from_state(self, state: dict[str, Any]) -> None:
        parts = dict(state)
        parts["description"] = _model_file.parse_description(parts["description"])
        device = parts.pop("device")
        self._restore(SavedRadiance(**parts), device)

    def __repr__(self) -> str:
        return f"<RadianceField of {self.n_params} parameters on {self.device}, {self.bounds}>"


def require_finite(value: float, what: str) -> None:
    if not math.isfinite(value):
        raise PrecisionError(f"the training diverged: {what} turned NaN or infinite")


def over_white(rgba: NDArray[Any]) -> NDArray[Any]:
    blended: NDArray[Any] = 1 + rgba[..., 3:] * (rgba[..., :3] - 1)
    return blended
