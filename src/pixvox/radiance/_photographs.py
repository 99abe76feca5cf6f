"""Decoding a frame's image and masks."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from pixvox._files import quoted
from pixvox.errors import ArgumentError, FileError
from pixvox.radiance._camera import Camera
from pixvox.radiance._capture import Frame, Size, blaming
from pixvox.radiance._view import View

# The EXIF orientations that exchange width and height.
_SIDEWAYS = (5, 6, 7, 8)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as stored:
            yield stored
    except MemoryError:
        raise
    except Exception as error:  # The decoders raise many kinds for a damaged file.
        reason = getattr(error, "strerror", None) or error
        raise FileError(f"cannot read {quoted(path)}: {reason}") from error


def _have_one_shape(a: Size, b: Size) -> bool:
    """Tell whether one size is the other scaled, with each side rounded either way."""
    return abs(a[0] * b[1] - a[1] * b[0]) < max(*a, *b)


def _decoded(path: Path, expected: Size | None) -> Image.Image:
    """Return the image, which must have the shape of `expected`.

    COLMAP, instant-ngp and nerfstudio take pixels as they are stored, so poses refer to those. The
    EXIF orientation counts only where the stated size shows that the poses followed it.
    """
    with _opened(path) as stored:
        stored.load()
        if expected is None or _have_one_shape(stored.size, expected):
            return stored
        is_sideways = stored.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS
        if is_sideways and _have_one_shape((stored.height, stored.width), expected):
            return ImageOps.exif_transpose(stored)
    raise ArgumentError(
        f"{quoted(path)} is {stored.width}x{stored.height}; "
        f"expected {expected[0]}x{expected[1]}, or that size scaled"
    )


def _rgba(image: Image.Image) -> NDArray[np.uint8]:
    if image.mode != "F" and not image.mode.startswith("I"):
        return np.array(image.convert("RGBA"))
    # Pillow would clip deep greys to 8 bits, not scale them.
    stored = np.asarray(image)
    grey = stored / (1 if image.mode == "F" else 65535)
    if not 0 <= grey.min() <= grey.max() <= 1:
        raise ArgumentError("its image's values are out of range; save it with 8 or 16 bits")
    alpha = stored != image.info.get("transparency", -1)
    return np.asarray(np.rint(255 * np.dstack([grey, grey, grey, alpha])), np.uint8)


def _not_black(path: Path, size: Size) -> NDArray[np.bool_]:
    image = _decoded(path, size)
    # JPEG leaves ripples in the black near an edge.
    black = 127 if image.format == "JPEG" else 0
    image = image.resize(size, Image.Resampling.NEAREST)
    if image.mode == "F" or image.mode.startswith("I"):
        return np.asarray(image) > 0
    pixels = _rgba(image)
    return np.asarray((pixels[..., :3].max(axis=2) > black) & (pixels[..., 3] > 0))


def read_view(frame: Frame) -> View:
    assert frame.image is not None
    with blaming(frame.source, frame.name):
        image = _decoded(frame.image, frame.size)
        camera = frame.camera(*(frame.size or image.size)).resized(*image.size)
        pixels, mask = _rgba(image), None
        for level in frame.clear_levels:
            pixels[(pixels[..., :3] == level).all(axis=2), 3] = 0
        if frame.keep_mask:
            mask = _not_black(frame.keep_mask, image.size)
        if frame.drop_mask:
            kept = ~_not_black(frame.drop_mask, image.size)
            mask = kept if mask is None else mask & kept
        return View(camera, pixels, mask)


def read_camera(frame: Frame, default_size: Size | None) -> Camera:
    with blaming(frame.source, frame.name):
        size = frame.size
        if size is None and frame.image is not None:
            with _opened(frame.image) as stored:
                size = stored.size
        size = size or default_size
        if size is None:
            raise ArgumentError("it has no w and h, and no image to take them from; give a size")
        return frame.camera(*size)
