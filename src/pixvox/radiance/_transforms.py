"""transforms.json, in the dialects of Blender, instant-ngp and nerfstudio."""

import json
import math
import posixpath
from collections import ChainMap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from pixvox._arguments import config_error, flag, json_object, number, positive, require_instance
from pixvox._files import naming_file
from pixvox.errors import ArgumentError
from pixvox.radiance._bounds import MAX_LEVELS, Bounds
from pixvox.radiance._camera import MAX_SIDE, Camera, focal_length
from pixvox.radiance._capture import Capture, Frame, Size, blaming, lens_of
from pixvox.radiance._image_paths import find_image
from pixvox.radiance._vectors import direction, finite_array
from pixvox.rays._cameras import Lens

_Members: TypeAlias = Mapping[str, Any]

_BOX_KEYS = ("aabb_scale", "aabb", "scale", "offset")
_OTHER_LENSES = ("latlong", "equirectangular", "orthographic", *(f"ftheta_p{i}" for i in range(5)))
_DISTORTION_PARAMS = ("k1", "k2", "k3", "k4", "p1", "p2")


def _members(value: object, name: str) -> dict[str, Any]:
    return {key: each for key, each in json_object(value, name).items() if each is not None}


def _parse(path: Path) -> _Members:
    with naming_file("read", path):
        data = path.read_bytes()
    with blaming(path):
        try:
            # Given bytes, json finds their encoding and skips a byte order mark.
            parsed = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise ArgumentError(f"invalid JSON: {error}") from None
        file = _members(parsed, "its content")
        if not isinstance(file.get("frames"), list) or not file["frames"]:
            raise config_error(file.get("frames"), "frames", "a list of at least one frame")
        return file


def _stated_size(values: _Members) -> Size | None:
    if "w" not in values and "h" not in values:
        return None
    width, height = (round(number(values.get(key), key, 1, MAX_SIDE)) for key in "wh")
    return width, height


def _focal_along(values: _Members, axis: str, n_pixels: int) -> float | None:
    if (key := f"{axis}_fov") in values:
        return focal_length(values[key], n_pixels, key)
    if (key := f"fl_{axis}") in values:
        return positive(values[key], key)
    if (key := f"camera_angle_{axis}") in values:
        angle = number(values[key], key, 1e-6, math.pi - 1e-6, "radians between 0 and pi")
        return focal_length(math.degrees(angle), n_pixels, key)
    return None


def _focal_lengths(layers: Sequence[_Members], width: int, height: int) -> tuple[float, float]:
    for values in layers:
        fx, fy = _focal_along(values, "x", width), _focal_along(values, "y", height)
        if either := fx or fy:
            return fx or either, fy or either
    raise ArgumentError("it has no focal length; expected fl_x, camera_angle_x or x_fov")


def _lens(values: _Members) -> tuple[Lens, tuple[float, ...]]:
    for key in _OTHER_LENSES:
        if values.get(key):
            raise ArgumentError(f"the lens {key!r} is not supported")
    is_fisheye = flag(values.get("is_fisheye", False), "is_fisheye")
    model = "OPENCV_FISHEYE" if is_fisheye else values.get("camera_model", "OPENCV")
    if "distortion_params" in values:
        listed = finite_array(values["distortion_params"], "distortion_params", "6 numbers", (6,))
        values = dict(zip(_DISTORTION_PARAMS, listed, strict=True))
    return lens_of(model, values)


def _frame(path: Path, file: _Members, entry: object, index: int) -> Frame:
    with blaming(path):
        own = _members(entry, f"frames[{index}]")
        # A path of cameras to draw from needs no images.
        name = own.get("file_path", f"{index:04d}")
        require_instance(name, f"file_path of frames[{index}]", str)
    is_nerfstudio = "camera_model" in file and not any(key in file for key in _BOX_KEYS)
    values = ChainMap(dict(file), own) if is_nerfstudio else ChainMap(own, dict(file))

    def camera(width: int, height: int) -> Camera:
        pose: Any = own.get("transform_matrix", own.get("transform_matrix_start"))
        if pose is None:
            raise ArgumentError("it has no transform_matrix")
        fx, fy = _focal_lengths(values.maps, width, height)
        cx, cy = values.get("cx", width / 2), values.get("cy", height / 2)
        return Camera(pose, width, height, fx, fy, cx, cy, *_lens(values), name)

    with blaming(path, name):
        size = _stated_size(values)
        image = find_image(path.parent, name, size)
        keep_mask = drop_mask = None
        if "mask_path" in own:
            mask = own["mask_path"]
            require_instance(mask, "mask_path", str)
            keep_mask = find_image(path.parent, mask) or path.parent / mask
        if original := find_image(path.parent, name):
            beside = original.with_name(f"dynamic_mask_{original.stem}.png")
            drop_mask = beside if beside.is_file() else None
    greys = {"black_transparent": 0, "white_transparent": 255}
    clear_levels = tuple(level for key, level in greys.items() if file.get(key))
    return Frame(path, name, image, size, camera, keep_mask, drop_mask, clear_levels)


def _frames(path: Path, file: _Members) -> list[Frame]:
    if file.get("from_mitsuba"):
        with blaming(path):
            raise ArgumentError("from_mitsuba is not supported; convert the poses to look along -z")
    return [_frame(path, file, entry, index) for index, entry in enumerate(file["frames"])]


def _stated_bounds(file: _Members) -> Bounds | None:
    """Return instant-ngp's cubes. It maps x to scale * x + offset, and its inner cube is 0 to 1."""
    if not any(key in file for key in _BOX_KEYS):
        return None
    width = number(file.get("aabb_scale", 1), "aabb_scale", 1, 2 ** (MAX_LEVELS - 1))
    levels = 1 + math.ceil(math.log2(width))
    if "aabb" in file:
        low, high = finite_array(file["aabb"], "aabb", "two corners", (2, 3))
        side = positive(float(np.abs(high - low).max()), "the longest side of aabb")
        return Bounds(tuple((low + high) / 2), side / 2, levels)
    scale = positive(file.get("scale", 0.33), "scale")
    offset = finite_array(file.get("offset", 0.5), "offset", "one number or three", (), (3,))
    return Bounds(tuple((np.full(3, 0.5) - offset) / scale), 0.5 / scale, levels)


def _plain(name: str) -> str:
    return posixpath.normpath(name.replace("\\", "/"))


def _listed(file: _Members, key: str, frames: Sequence[Frame]) -> list[Frame]:
    """Return the frames that one of nerfstudio's lists names."""
    names = file.get(key, [])
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise config_error(names, key, "a list of names")
    wanted = set(map(_plain, names))
    if unknown := wanted - {_plain(frame.name) for frame in frames}:
        raise ArgumentError(f"{key} names {min(unknown)!r}, which is the file_path of no frame")
    return [frame for frame in frames if _plain(frame.name) in wanted]


def _without(frames: Sequence[Frame], others: Sequence[Frame]) -> list[Frame]:
    names = {_plain(frame.name) for frame in others}
    return [frame for frame in frames if _plain(frame.name) not in names]


def _frames_beside(path: Path, split: str) -> list[Frame]:
    beside = path.with_name(f"transforms_{split}.json")
    is_companion = path.name in ("transforms.json", "transforms_train.json") and beside.is_file()
    return read_frames(beside) if is_companion else []


def read_frames(path: Path) -> list[Frame]:
    return _frames(path, _parse(path))


def read_capture(path: Path) -> Capture:
    file = _parse(path)
    frames = _frames(path, file)
    with blaming(path):
        train, val, test = (
            _listed(file, f"{split}_filenames", frames) for split in ("train", "val", "test")
        )
        bounds = _stated_bounds(file)
        up = tuple(direction(file["up"], "up")) if "up" in file else None
    test, val = test or _frames_beside(path, "test"), val or _frames_beside(path, "val")
    if not train:
        train = frames if path.name == "transforms_train.json" else _without(frames, test + val)
    # Some scenes repeat training frames as their test frames, where they would flatter the score.
    held_out = _without(test, train) or _without(val, train)
    is_blender = "camera_angle_x" in file and "fl_x" not in file
    return Capture(train, held_out, bounds, is_blender, up)
