"""Picture files."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from pixvox._cli.drawings import to_bytes, write_png
from pixvox._cli.meshes import SUFFIXES
from pixvox._extras import needing_extra
from pixvox._files import naming_file, quoted
from pixvox.errors import FileError
from pixvox.fields import Field
from pixvox.fields._image import render_bands
from pixvox.fields._mesh import shaded_bands
from pixvox.radiance._camera import MAX_SIDE

# Pillow refuses to decode more pixels; the same limit holds for what we draw.
MAX_PIXELS = 178_956_970
SHAPE_PICTURE_SIZE = 800, 800
_LINEAR_SUFFIXES = (".exr", ".hdr")
# Pillow does not identify these, or not in every form.
_DEEP_SUFFIXES = (*_LINEAR_SUFFIXES, ".pfm", ".tif", ".tiff")
_BITS_PER_SAMPLE, _PHOTOMETRIC, _PLANAR, _SAMPLE_FORMAT = 258, 262, 284, 339


def is_drawable(width: int, height: int) -> bool:
    sides_fit = min(width, height) >= 1 and max(width, height) <= MAX_SIDE
    return sides_fit and width * height <= MAX_PIXELS


def holds_linear_light(path: str) -> bool:
    """Such a picture has no gamma, and no upper limit."""
    return Path(path).suffix.lower() in _LINEAR_SUFFIXES


def _is_plain_tiff(stored: Any) -> bool:
    tags = stored.tag_v2
    bits = max(tags.get(_BITS_PER_SAMPLE, [1]))
    is_min_white = tags.get(_PHOTOMETRIC, 0) == 0
    if 2 in tags.get(_SAMPLE_FORMAT, []):  # Signed integers.
        return False
    if bits <= 8:
        return not (is_min_white and tags.get(_PLANAR) == 2)
    if is_min_white or tags.get(_PLANAR) == 2:
        return False
    if stored.mode == "F":  # Pillow swaps the bytes of compressed big-endian floats twice.
        return bool(tags.prefix == b"II" or stored.info["compression"] == "raw")
    return bool(stored.mode.startswith("I;16") and bits == 16)


def _pillow_reads_exactly(stored: Any) -> bool:
    """Pillow cuts colour to 8 bits, and misreads most deep TIFFs, without saying so."""
    is_deep_grey = stored.mode.startswith("I")
    match stored.format:
        case "TIFF":
            return _is_plain_tiff(stored)
        case "PNG" if is_deep_grey:
            return not stored.has_transparency_data
        case "PNG":
            return ";16" not in stored.tile[0][3]
        case "PPM":
            decoder, _, _, arguments = stored.tile[0]
            return bool(stored.mode != "RGB" or decoder == "raw" or arguments[-1] <= 255)
        case "SGI":
            decoder, _, _, arguments = stored.tile[0]
            return bool(decoder == "raw" or (decoder == "sgi_rle" and arguments[-1] == 1))
        case "JPEG2000":  # It does not tell their depth.
            return stored.mode not in ("LA", "RGB", "RGBA")
        case "FITS":
            return bool(stored.mode == "L")
    return bool(stored.mode != "I")


def _without_opaque_alpha(pixels: NDArray[Any], opaque: int) -> NDArray[Any]:
    return pixels[..., :3] if (pixels[..., 3:] == opaque).all() else pixels


def _through_pillow(stored: Image.Image) -> NDArray[np.float32]:
    picture = ImageOps.exif_transpose(stored)
    # Pillow would clip these deep greyscale modes to 8 bits.
    if picture.mode == "F" or picture.mode.startswith("I"):
        grey = np.asarray(picture, np.float32) / np.float32(1 if picture.mode == "F" else 65535)
        return np.repeat(grey[..., None], 3, axis=2)
    pixels = np.asarray(picture.convert("RGBA" if picture.has_transparency_data else "RGB"))
    return _without_opaque_alpha(pixels, 255).astype(np.float32) / np.float32(255)


def _decode(path: str) -> NDArray[np.float32]:
    try:
        with Image.open(path) as stored:
            if _pillow_reads_exactly(stored):
                return _through_pillow(stored)
    except UnidentifiedImageError:
        if Path(path).suffix.lower() not in _DEEP_SUFFIXES:
            raise ValueError(
                f"not an image in a known format, and a mesh's name ends in {', '.join(SUFFIXES)}"
            ) from None
    with needing_extra("picture"):
        from pixvox._cli import deep_pictures
    return np.ascontiguousarray(_without_opaque_alpha(deep_pictures.decode(path, MAX_PIXELS), 1))


def _require_known_range(pixels: NDArray[np.float32], is_linear: bool) -> None:
    low, high = pixels.min(), pixels.max()
    if not np.isfinite([low, high]).all():
        raise ValueError("it holds NaN or infinite values; replace them")
    if not is_linear and not 0 <= low <= high <= 1:
        raise ValueError(
            f"its values run from {low:g} to {high:g}; scale them to floats from 0 to 1, "
            "or save it as EXR"
        )


def read_picture(path: str) -> NDArray[np.float32]:
    """Return it upright as ``(height, width, channels)``: RGB, or RGBA if transparent."""
    with naming_file("read", path), warnings.catch_warnings():
        # Pillow warns of large pictures and of odd EXIF data, and reads both.
        warnings.simplefilter("ignore")
        try:
            pixels = _decode(path)
            _require_known_range(pixels, holds_linear_light(path))
            return pixels
        except (OSError, ImportError, MemoryError):
            raise
        except Exception as error:  # The decoders raise many kinds for a damaged file.
            raise FileError(f"cannot read {quoted(path)}: {error}") from error


def _srgb(light: NDArray[np.float32]) -> NDArray[np.floating]:
    return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def write_picture(path: str, field: Field, width: int, height: int) -> None:
    """Draw a field of 2 inputs and 1 to 4 outputs, or a signed distance of 3 inputs, as a PNG."""
    is_shape = field.n_input_dims == 3
    channels = 3 if is_shape else field.n_output_dims
    pixels = np.empty((height, width, channels), np.uint8)
    for rows, values in (shaded_bands if is_shape else render_bands)(field, width, height):
        if field.metadata.get("linear_light"):
            values[..., :3] = _srgb(values[..., :3])
        pixels[rows] = to_bytes(values, path)
    write_png(path, pixels[..., 0] if channels == 1 else pixels)
