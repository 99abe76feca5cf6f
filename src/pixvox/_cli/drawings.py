"""The picture files that pixvox writes. Each has a mark, which tells it from a photograph."""

import os
from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, PngImagePlugin

from pixvox._cli.options import progress_bar
from pixvox._files import quoted, replacing
from pixvox.errors import ArgumentError
from pixvox.radiance import Camera, RadianceField
from pixvox.radiance._field import over_white

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
ANIMATION_SUFFIXES = (".gif", ".webp")
_MARK = "Drawn by pixvox"
# The mark follows a PNG's header and a GIF's palette, and ends a WebP.
_MARK_REACH = 1024
_FRAME_MILLISECONDS = 50
# Pictures that wait to be encoded take 16 bytes a pixel, and about as much again meanwhile.
_MAX_WAITING_PIXELS = 1 << 24


def is_drawing(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(_MARK_REACH)
        file.seek(max(path.stat().st_size - _MARK_REACH, 0))
        ends = head + file.read()
    return head.startswith((PNG_SIGNATURE, b"GIF8", b"RIFF")) and _MARK.encode() in ends


def to_bytes(values: NDArray[np.floating], path: str) -> NDArray[np.uint8]:
    """Round values from 0 to 1, which are meant for the file `path`."""
    if np.isnan(values).any():
        raise ArgumentError(f"cannot draw {quoted(path)}: the model gives NaN")
    return np.asarray(np.rint(values * 255), np.uint8)


def write_png(path: str, pixels: NDArray[np.uint8]) -> None:
    text = PngImagePlugin.PngInfo()
    text.add_text("Comment", _MARK)
    with replacing(path) as file:
        # Higher levels take several times as long as the training, for a few percent.
        Image.fromarray(pixels).save(file, "PNG", compress_level=1, pnginfo=text)


def _encode_view(path: str, rgba: NDArray[np.float32]) -> None:
    write_png(path, to_bytes(rgba, path))


def write_view(path: str, field: RadianceField, camera: Camera) -> None:
    _encode_view(path, field.render(camera))


def write_views(paths: Iterable[str], field: RadianceField, cameras: Sequence[Camera]) -> None:
    """Write a PNG for each camera. Encoding takes longer than a GPU draws, so threads share it."""
    largest = max(camera.width * camera.height for camera in cameras)
    n_threads = max(min(len(os.sched_getaffinity(0)), _MAX_WAITING_PIXELS // largest), 1)
    waiting: deque[Future[None]] = deque()
    with ThreadPoolExecutor(n_threads) as pool, progress_bar(len(cameras), "view") as bar:
        for camera, path in zip(cameras, paths, strict=True):
            rgba = field.render(camera)
            if len(waiting) == n_threads:
                waiting.popleft().result()
            waiting.append(pool.submit(_encode_view, path, rgba))
            bar.update()
        for each in waiting:
            each.result()


def draw_frames(path: str, field: RadianceField, cameras: Sequence[Camera]) -> list[Image.Image]:
    """A GIF's pixels are clear or opaque, which would leave edges ragged, so it is over white."""
    is_gif = Path(path).suffix.lower() == ".gif"
    frames = []
    with progress_bar(len(cameras), "view") as bar:
        for rgba in map(field.render, cameras):
            frames.append(Image.fromarray(to_bytes(over_white(rgba) if is_gif else rgba, path)))
            bar.update()
    return frames


def write_animation(path: str, frames: Sequence[Image.Image]) -> None:
    """Write a GIF or a WebP that loops."""
    exif = Image.Exif()
    exif[ExifTags.Base.ImageDescription] = _MARK
    formats: dict[str, dict[str, Any]] = {
        ".gif": {"format": "GIF", "comment": _MARK},
        ".webp": {"format": "WEBP", "exif": exif, "quality": 90},
    }
    with replacing(path) as file:
        frames[0].save(
            file,
            save_all=True,
            append_images=frames[1:],
            duration=_FRAME_MILLISECONDS,
            loop=0,
            **formats[Path(path).suffix.lower()],
        )
