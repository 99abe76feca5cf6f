"""Posed photographs, and reading them from files."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pixvox._arguments import integer, items, require_instance, two
from pixvox._files import naming_file, quoted
from pixvox._log import Severity, log
from pixvox._typing import FilePath
from pixvox.errors import ArgumentError, FileError
from pixvox.radiance import _colmap, _framing, _transforms
from pixvox.radiance._bounds import Bounds
from pixvox.radiance._camera import MAX_SIDE, Camera
from pixvox.radiance._capture import Capture, Frame
from pixvox.radiance._photographs import read_camera, read_view
from pixvox.radiance._silhouettes import tightened
from pixvox.radiance._view import View

__all__ = ["Bounds", "Scene", "View", "image_files", "is_scene", "load_cameras", "load_scene"]

_COLMAP_FOLDERS = (".", "0", "sparse", "sparse/0", "colmap/sparse/0")
_HELD_OUT_FILES = ("transforms_test.json", "transforms_val.json")


class Scene:
    """Views to train on, views to judge the result by, and the space that they show.

    Views may differ in size and lens. Without `bounds`, those are derived from the training views.
    """

    views: Sequence[View]
    held_out: Sequence[View]
    bounds: Bounds

    def __init__(
        self, views: Iterable[View], held_out: Iterable[View] = (), bounds: Bounds | None = None
    ) -> None:
        self.views, self.held_out = _checked(views, "views"), _checked(held_out, "held_out")
        if not self.views:
            raise ArgumentError("views is empty; expected at least one view to train on")
        if bounds is None:
            bounds = tightened(_framing.derive_bounds(self.views), self.views)
        require_instance(bounds, "bounds", Bounds)
        self.bounds = bounds

    def __repr__(self) -> str:
        return (
            f"<Scene of {len(self.views)} views and {len(self.held_out)} held out, {self.bounds}>"
        )


def _checked(views: Iterable[View], name: str) -> tuple[View, ...]:
    given = items(views, name)
    for index, view in enumerate(given):
        require_instance(view, f"{name}[{index}]", View)
    return given


def is_scene(path: FilePath) -> bool:
    """Tell whether a path can only be meant as a scene. Loading it says what is wrong with it."""
    is_folder = os.path.isdir(path)  # noqa: PTH112 - Path.is_dir raises for a name too long
    return is_folder or Path(path).suffix.lower() == ".json" or _is_colmap_file(Path(path).name)


def _is_colmap_file(name: str) -> bool:
    stem, _, suffix = name.partition(".")
    return stem in ("cameras", "images", "points3D") and suffix in ("bin", "txt")


def _locate(path: Path) -> Path:
    """Return the JSON file, or the folder of the COLMAP model, that a path means."""
    with naming_file("read", path):
        if not path.is_dir():
            return path.parent if _is_colmap_file(path.name) and path.is_file() else path
        names = sorted(each.name for each in path.glob("transforms*.json"))
        usual = [name for name in names if name in ("transforms.json", "transforms_train.json")]
        candidates = usual or [name for name in names if name not in _HELD_OUT_FILES]
        if len(candidates) > 1:
            raise FileError(
                f"{quoted(path)} holds {' and '.join(candidates)}; name the file that you mean"
            )
        if candidates:
            return path / candidates[0]
        for folder in _COLMAP_FOLDERS:
            if _colmap.is_model(path / folder):
                return path / folder
    if names:
        raise FileError(
            f"{quoted(path)} holds only {' and '.join(names)}, and nothing to train on; "
            "to use such a file all the same, name it"
        )
    raise FileError(
        f"{quoted(path)} holds no transforms.json, transforms_train.json or COLMAP model"
    )


def _read_capture(source: Path) -> Capture:
    return _colmap.read_capture(source) if source.is_dir() else _transforms.read_capture(source)


def image_files(path: FilePath) -> list[Path]:
    """Return the images and masks that `load_scene` may read."""
    capture = _read_capture(_locate(Path(path)))
    frames = [*capture.frames, *capture.held_out]
    files = (file for each in frames for file in (each.image, each.keep_mask, each.drop_mask))
    return [file for file in files if file]


def _with_images(source: Path, *groups: Sequence[Frame]) -> list[list[Frame]]:
    """Return each group without the frames that have no image. The first may not lose them all."""
    if groups[0] and not any(frame.image for frame in groups[0]):
        raise FileError(
            f"{quoted(source)}: none of its images exists, such as {groups[0][0].name!r}"
        )
    missing = [frame.name for group in groups for frame in group if frame.image is None]
    if missing:
        shown = ", ".join(map(repr, missing[:3])) + (", ..." if len(missing) > 3 else "")
        log(
            Severity.WARNING,
            f"{quoted(source)}: skipped {len(missing)} of {sum(map(len, groups))} frames, "
            f"whose images are missing: {shown}",
        )
    return [[frame for frame in group if frame.image] for group in groups]


def _bounds(source: Path, capture: Capture, views: Sequence[View]) -> Bounds:
    if capture.bounds is None and capture.is_blender:
        bounds = _framing.blender_bounds(views)
    elif capture.bounds is None:
        bounds = _framing.derive_bounds(views, capture.points)
    elif _framing.is_in_sight(capture.bounds, views):
        bounds = dataclasses.replace(capture.bounds, up=tuple(_framing.up_of(views)))
    else:
        log(
            Severity.WARNING,
            f"{quoted(source)}: the cameras do not look at the box that it states, "
            "so the bounds come from the cameras",
        )
        bounds = _framing.derive_bounds(views)
    return dataclasses.replace(tightened(bounds, views), up=capture.up or bounds.up)


def load_scene(path: FilePath, *, hold_out: int | None = None) -> Scene:
    """Read posed photographs. Frames whose images are missing are skipped, with one warning.

    Args:
        path: A transforms.json of Blender, instant-ngp or nerfstudio, or its folder; or the folder
            of a COLMAP model or project, which needs the `colmap` extra.
        hold_out: With N, hold out numbers 0, N, 2N, ... of the training images that exist, sorted
            by name. By default the scene's own test views are held out, or else its validation
            views, if it has any.

    Returns:
        The scene, with every image decoded.
    """
    every = None if hold_out is None else integer(hold_out, "hold_out", 2)
    source = _locate(Path(path))
    capture = _read_capture(source)
    frames, held_out = _with_images(source, capture.frames, () if every else capture.held_out)
    if every:
        frames.sort(key=lambda frame: frame.name)
        held_out = frames[::every]
        del frames[::every]
    if not frames:
        raise FileError(f"{quoted(source)}: every image is held out, so none is left to train on")
    # Pillow releases the GIL while it decodes.
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        decoded = list(pool.map(read_view, frames + held_out))
    views = decoded[: len(frames)]
    return Scene(views, decoded[len(frames) :], _bounds(source, capture, views))


def load_cameras(path: FilePath, *, size: tuple[int, int] | None = None) -> list[Camera]:
    """Read a scene's cameras. Their images need not exist.

    Args:
        path: As for `load_scene`. The folder of a Blender scene means its training file.
        size: Width and height, for frames that state none and have no image.

    Returns:
        A camera for each frame, in the file's order. Those of a COLMAP model are sorted by name.
    """
    if size is not None:
        width, height = (integer(side, "size", 1, MAX_SIDE) for side in two(size, "size"))
        size = width, height
    source = _locate(Path(path))
    is_colmap = source.is_dir()
    frames = _colmap.read_capture(source).frames if is_colmap else _transforms.read_frames(source)
    return [read_camera(frame, size) for frame in frames]
