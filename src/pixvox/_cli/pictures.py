"""Picture files."""

import warnings
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from pixvox._files import naming_file, quoted, replacing
from pixvox.errors import ArgumentError, FileError
from pixvox.fields import Field
from pixvox.fields._image import render_bands
from pixvox.fields._mesh import shaded_bands

# Where Pillow refuses to decode; the same limit holds for what we draw.
MOST_PIXELS = 178_956_970
SHAPE_PICTURE_SIZE = 800, 800


def _decode(path: str) -> NDArray[np.float32]:
    with Image.open(path) as stored:
        picture = ImageOps.exif_transpose(stored)
    # Pillow would clip these deep greyscale modes to 8 bits.
    if picture.mode == "F" or picture.mode.startswith("I"):
        grey = np.asarray(picture, np.float32) / np.float32(1 if picture.mode == "F" else 65535)
        if not 0 <= grey.min() <= grey.max() <= 1:
            raise ValueError("its values are neither 16-bit integers nor floats from 0 to 1")
        return np.repeat(grey[..., None], 3, axis=2)
    pixels = np.asarray(picture.convert("RGBA" if picture.has_transparency_data else "RGB"))
    if pixels[..., 3:].min(initial=255) == 255:
        pixels = pixels[..., :3]
    return pixels.astype(np.float32) / np.float32(255)


def read_picture(path: str) -> NDArray[np.float32]:
    """Return it upright as ``(height, width, channels)`` in [0, 1]: RGB, or RGBA if see-through."""
    with naming_file("read", path), warnings.catch_warnings():
        # Pillow warns of large pictures and of odd EXIF data, and reads both.
        warnings.simplefilter("ignore")
        try:
            return _decode(path)
        except UnidentifiedImageError:
            raise FileError(f"cannot read {quoted(path)}: not an image in a known format") from None
        except (OSError, MemoryError):
            raise
        except Exception as error:  # Pillow's decoders raise many kinds for a damaged file.
            raise FileError(f"cannot read {quoted(path)}: {error}") from error


def require_png_name(argument: str, path: str | None) -> None:
    if path is not None and Path(path).suffix.lower() not in ("", ".png"):
        raise ArgumentError(f"{argument} is {quoted(path)}; expected a name that ends in .png")


def write_picture(path: str, field: Field, width: int, height: int) -> None:
    """Draw a field of 2 inputs and 1 to 4 outputs, or a signed distance of 3 inputs, as a PNG."""
    is_shape = field.n_input_dims == 3
    channels = 3 if is_shape else field.n_output_dims
    pixels = np.empty((height, width, channels), np.uint8)
    for rows, values in (shaded_bands if is_shape else render_bands)(field, width, height):
        if np.isnan(values).any():
            raise ArgumentError(f"cannot draw {quoted(path)}: the model gives NaN")
        pixels[rows] = np.rint(values * 255)
    picture = Image.fromarray(pixels[..., 0] if channels == 1 else pixels)
    with replacing(path) as file:
        # Higher levels take several times as long as the training, for a few percent.
        picture.save(file, "PNG", compress_level=1)
