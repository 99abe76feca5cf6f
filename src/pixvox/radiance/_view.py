"""A picture with its camera."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pixvox._arguments import require_instance
from pixvox.errors import ArgumentError, ArgumentTypeError
from pixvox.radiance._camera import Camera


@dataclass(frozen=True, eq=False)
class View:
    """A picture, and the camera that took it.

    Attributes:
        pixels: uint8 ``(height, width, 4)``, sRGB with straight alpha. Three channels are accepted
            too, and get an alpha of 255.
        mask: bool ``(height, width)``, True where a pixel counts. Without one, all do.
    """

    camera: Camera
    pixels: NDArray[np.uint8]
    mask: NDArray[np.bool_] | None = None

    def __post_init__(self) -> None:
        require_instance(self.camera, "camera", Camera)
        size = self.camera.height, self.camera.width
        pixels = _checked(self.pixels, "pixels", np.uint8, (*size, 3), (*size, 4))
        if pixels.shape[2] == 3:
            pixels = np.dstack([pixels, np.full(size, 255, np.uint8)])
        mask = None if self.mask is None else _checked(self.mask, "mask", np.bool_, size)
        vars(self).update(pixels=pixels, mask=mask)


def _checked(
    value: object, name: str, dtype: type[np.generic], *shapes: tuple[int, ...]
) -> NDArray[np.generic]:
    array = np.ascontiguousarray(value)
    if array.dtype != dtype:
        raise ArgumentTypeError(f"{name} has dtype {array.dtype}; expected {np.dtype(dtype)}")
    if array.shape not in shapes:
        expected = " or ".join(map(str, shapes))
        raise ArgumentError(f"{name} has shape {array.shape}; its camera expects {expected}")
    return array
