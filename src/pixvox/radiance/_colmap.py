"""COLMAP's sparse models, which pycolmap reads."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from pixvox._extras import needing_extra
from pixvox._files import quoted
from pixvox.errors import FileError
from pixvox.radiance._camera import Camera
from pixvox.radiance._capture import Capture, Frame, lens_of
from pixvox.radiance._framing import MAX_POINTS
from pixvox.radiance._image_paths import find_image


def is_model(folder: Path) -> bool:
    return any(
        (folder / f"cameras{suffix}").is_file() and (folder / f"images{suffix}").is_file()
        for suffix in (".bin", ".txt")
    )


def _image_folder(model: Path, names: list[str]) -> Path:
    """Return where the images are. A model does not record that."""
    nearby = [model, *model.resolve().parents[:3]]
    folders = [each for folder in nearby for each in (folder / "images", folder)]
    found = (folder for folder in folders if any(find_image(folder, name) for name in names))
    return next(found, folders[0])


def _frame(model: Path, folder: Path, image: Any) -> Frame:
    name, stored = image.name, image.camera
    lens_model = stored.model.name
    values = dict(zip(stored.params_info.replace(" ", "").split(","), stored.params, strict=True))
    values.setdefault("k1", values.get("k", 0))
    # COLMAP's poses map the world to a camera with +y down and +z forward.
    pose = image.cam_from_world().inverse().matrix() * [1, -1, -1, 1]

    def camera(width: int, height: int) -> Camera:
        lens = lens_of(lens_model, values)
        fx, fy = (values["f" if "f" in values else key] for key in ("fx", "fy"))
        return Camera(pose, width, height, fx, fy, values["cx"], values["cy"], *lens, name)

    size = stored.width, stored.height
    return Frame(model, name, find_image(folder, name, size), size, camera)


def read_capture(model: Path) -> Capture:
    with needing_extra("colmap"):
        import pycolmap

    try:
        stored = pycolmap.Reconstruction(model)
    except (ValueError, IndexError, RuntimeError, MemoryError) as error:
        reason = " ".join(str(error).split())
        raise FileError(f"cannot read {quoted(model)} as a COLMAP model: {reason}") from error
    images = [image for image in stored.images.values() if image.has_pose]
    if not images:
        raise FileError(f"{quoted(model)} has no image with a pose")
    images.sort(key=lambda image: image.name)
    folder = _image_folder(model, [image.name for image in images])
    ids = sorted(stored.point3D_ids())
    points = [stored.point3D(i).xyz for i in ids[:: max(1, math.ceil(len(ids) / MAX_POINTS))]]
    return Capture(
        [_frame(model, folder, image) for image in images],
        points=np.array([each for each in points if np.isfinite(each).all()]).reshape(-1, 3),
    )
