"""What a scene's files say, whatever their format, before any image is opened."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from pixvox._arguments import number
from pixvox._files import quoted
from pixvox.errors import ArgumentError, ArgumentTypeError, FileError
from pixvox.radiance._bounds import Bounds, Vector
from pixvox.radiance._camera import Camera
from pixvox.radiance._vectors import Floats
from pixvox.rays._cameras import Lens

Size: TypeAlias = tuple[int, int]

_COEFFICIENTS: dict[Lens, tuple[str, ...]] = {
    "opencv": ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6"),
    "fisheye": ("k1", "k2", "k3", "k4"),
}
# COLMAP's names, which nerfstudio uses too.
_LENS_OF_MODEL: dict[str, Lens] = {
    "SIMPLE_PINHOLE": "opencv",
    "PINHOLE": "opencv",
    "SIMPLE_RADIAL": "opencv",
    "RADIAL": "opencv",
    "OPENCV": "opencv",
    "FULL_OPENCV": "opencv",
    "SIMPLE_FISHEYE": "fisheye",
    "FISHEYE": "fisheye",
    "SIMPLE_RADIAL_FISHEYE": "fisheye",
    "RADIAL_FISHEYE": "fisheye",
    "OPENCV_FISHEYE": "fisheye",
}


@dataclass(frozen=True)
class Frame:
    """An image as `source` lists it.

    Attributes:
        image: None if no file has its name.
        size: The width and height that `source` states, if it does.
        camera: Makes the camera for that size, or where none is stated, for any.
        keep_mask, drop_mask: Images that are not black where pixels count, and where they do not.
        clear_levels: Greys, 0 or 255, that stand for transparency.
    """

    source: Path
    name: str
    image: Path | None
    size: Size | None
    camera: Callable[[int, int], Camera]
    keep_mask: Path | None = None
    drop_mask: Path | None = None
    clear_levels: tuple[int, ...] = ()


@dataclass(frozen=True)
class Capture:
    """The frames to train on and to hold out, and what is known of the scene's extent."""

    frames: Sequence[Frame]
    held_out: Sequence[Frame] = ()
    bounds: Bounds | None = None
    is_blender: bool = False
    up: Vector | None = None
    points: Floats | None = None


@contextlib.contextmanager
def blaming(source: Path, frame: str | None = None) -> Iterator[None]:
    """Turn a refused value into an error that names its file, and its frame if it has one."""
    try:
        yield
    except (ArgumentError, ArgumentTypeError, OSError) as error:
        place = quoted(source) if frame is None else f"{quoted(source)}, frame {frame!r}"
        raise FileError(f"{place}: {error}") from None


def lens_of(model: object, values: Mapping[str, Any]) -> tuple[Lens, tuple[float, ...]]:
    """Return a camera model's lens, and its coefficients in the order that a `Camera` takes."""
    if not isinstance(model, str) or model.upper() not in _LENS_OF_MODEL:
        raise ArgumentError(
            f"the lens {model!r} is not supported; expected one of {', '.join(_LENS_OF_MODEL)}"
        )
    lens = _LENS_OF_MODEL[model.upper()]
    given = {key: number(values.get(key, 0), key) for key in _COEFFICIENTS["opencv"]}
    # Only FULL_OPENCV divides by k4 to k6. Elsewhere, programs disagree on what k4 means.
    names = _COEFFICIENTS[lens][: None if model.upper() == "FULL_OPENCV" else 5]
    for key, value in given.items():
        if value and key not in names:
            raise ArgumentError(f"{key} is {value:g}, but the lens {model!r} has no {key}")
    coefficients = [given[key] for key in names]
    while coefficients and coefficients[-1] == 0:
        coefficients.pop()
    return lens, tuple(coefficients)
