"""Which samples belong to which ray."""

from pixvox import _core
from pixvox._arguments import MAX_COUNT, integer
from pixvox._ops import Input, Operation, Results, Shape, Spec, apply
from pixvox._typing import ArrayT
from pixvox.errors import ArgumentError

SAMPLES = "...", "samples"
OFFSETS = Input("offsets", ("rays + 1",), optional=True)
ORIGINS = Input("origins", ("rays", 3))


def rays_shape(samples: Spec, name: str, offsets: Spec | None) -> Shape:
    """Return the shape of a result that has a value for each ray."""
    if offsets is None:
        return samples.shape[:-1]
    if len(samples.shape) != 1:
        raise ArgumentError(f"{name} has shape {samples.shape}; expected (samples,) with offsets")
    if not 1 <= offsets.shape[0] <= MAX_COUNT + 1:
        raise ArgumentError(f"offsets has shape {offsets.shape}; expected 1 to 2**30 + 1 entries")
    return (offsets.shape[0] - 1,)


def floats(shape: Shape, is_wanted: object = True) -> tuple[Shape, str] | None:
    return (shape, "float32") if is_wanted else None


class FindOffsets(Operation):
    n_rays: int

    inputs = (Input("ray_indices", ("samples",)),)

    def results(self, ray_indices: Spec) -> Results:
        return (((self.n_rays + 1,), "int64"),)

    def forward(self, frame: _core.Frame) -> None:
        _core.ray_offsets(frame, self.n_rays)


def ray_offsets(ray_indices: ArrayT, n_rays: int, *, out: ArrayT | None = None) -> ArrayT:
    """Find where each ray's samples begin.

    Args:
        ray_indices: Each sample's ray, ``(samples,)``, rising. Any -1 at the end is padding.

    Returns:
        Offsets, int64 ``(n_rays + 1,)``: ray ``r`` has samples ``offsets[r]:offsets[r + 1]``.

    Example:
        >>> rays.ray_offsets(np.array([0, 0, 2, -1]), 3).tolist()
        [0, 2, 2, 3]
    """
    offsets: ArrayT = apply(FindOffsets(integer(n_rays, "n_rays")), ray_indices, out=out)[0]
    return offsets
