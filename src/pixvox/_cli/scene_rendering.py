"""What `pixvox render` does with a radiance field."""

import argparse
from pathlib import Path

from pixvox._cli.drawings import (
    ANIMATION_SUFFIXES,
    draw_frames,
    write_animation,
    write_view,
    write_views,
)
from pixvox._cli.frame_names import png_names
from pixvox._cli.meshes import RESOLUTION, is_mesh_name, write_mesh
from pixvox._cli.options import blaming
from pixvox._cli.outputs import (
    animation_output,
    check_outputs,
    mesh_output,
    view_output,
)
from pixvox._cli.pictures import MAX_PIXELS
from pixvox._files import naming_file, quoted
from pixvox.errors import ArgumentError
from pixvox.radiance import Camera, RadianceField, load_cameras

_ORBIT_FRAMES = 60
# An orbit's longer side, unless --size says otherwise or the photographs are smaller.
_ORBIT_SIDE = 512
# Pillow holds all frames at once. The side is WebP's limit.
_MAX_ORBIT_PIXELS, _MAX_ORBIT_SIDE = MAX_PIXELS // _ORBIT_FRAMES, 16_383


def _load(options: argparse.Namespace) -> RadianceField:
    with blaming(quoted(options.model)):
        return RadianceField.load(options.model, device=options.device)


def _sized(camera: Camera, size: tuple[int, int] | None, owner: str) -> Camera:
    if size is None and camera.width * camera.height > MAX_PIXELS:
        raise ArgumentError(
            f"{owner} is {camera.width}x{camera.height}, which is more than {MAX_PIXELS} pixels; "
            "give --size"
        )
    return camera if size is None else camera.resized(*size)


def _draw_cameras(options: argparse.Namespace) -> str:
    folder = Path(options.output)
    is_file_name = folder.suffix.lower() in (".png", *ANIMATION_SUFFIXES) or is_mesh_name(
        options.output
    )
    with naming_file("write", folder):
        if not options.output or (not folder.is_dir() and (is_file_name or folder.exists())):
            raise ArgumentError(
                f"--output is {quoted(options.output)}; with --cameras it names a folder"
            )
    field = _load(options)
    default_size = options.size or (field.camera.width, field.camera.height)
    cameras = [
        _sized(camera, options.size, f"{quoted(options.cameras)}, frame {camera.name!r}")
        for camera in load_cameras(options.cameras, size=default_size)
    ]
    names = png_names([camera.name for camera in cameras])
    outputs = [view_output("a frame's picture", str(folder / name)) for name in names]
    with naming_file("write", folder):
        folder.mkdir(parents=True, exist_ok=True)
    check_outputs({"MODEL": options.model, "--cameras": options.cameras}, *outputs)
    write_views((output.destination() for output in outputs), field, cameras)
    return f"{len(cameras)} picture{'s' * (len(cameras) != 1)} in {quoted(options.output)}"


def _draw_view(options: argparse.Namespace) -> str:
    if Path(options.output).suffix.lower() not in ("", ".png"):
        raise ArgumentError(
            f"--output is {quoted(options.output)}; "
            "expected a name that ends in .png, .gif, .webp, .ply or .obj"
        )
    output = view_output("--output", options.output)
    check_outputs({"MODEL": options.model}, output)
    field = _load(options)
    camera = _sized(field.camera, options.size, f"the camera of {quoted(options.model)}")
    path = output.destination()
    write_view(path, field, camera)
    return f"{quoted(path)}, {camera.width}x{camera.height}"


def _orbit_size(camera: Camera) -> tuple[int, int]:
    scale = min(_ORBIT_SIDE / max(camera.width, camera.height), 1)
    return max(round(scale * camera.width), 1), max(round(scale * camera.height), 1)


def _draw_orbit(options: argparse.Namespace) -> str:
    output = animation_output("--output", options.output)
    check_outputs({"MODEL": options.model}, output)
    field = _load(options)
    width, height = options.size or _orbit_size(field.camera)
    if width * height > _MAX_ORBIT_PIXELS or max(width, height) > _MAX_ORBIT_SIDE:
        raise ArgumentError(
            f"--size is {width}x{height}; an orbit has at most {_MAX_ORBIT_PIXELS} pixels, "
            f"and {_MAX_ORBIT_SIDE} a side"
        )
    cameras = [camera.resized(width, height) for camera in field.orbit(_ORBIT_FRAMES)]
    frames = draw_frames(output.path, field, cameras)
    path = output.destination()
    write_animation(path, frames)
    return f"{quoted(path)}, {len(frames)} frames of {width}x{height}"


def _extract_mesh(options: argparse.Namespace) -> str:
    output = mesh_output("--output", options.output)
    check_outputs({"MODEL": options.model}, output)
    vertices, triangles = _load(options).mesh(options.resolution or RESOLUTION)
    path = output.destination()
    write_mesh(path, vertices, triangles)
    return f"{quoted(path)}, {len(triangles):,} triangles"


def render_scene(options: argparse.Namespace) -> str:
    """Write what the options ask for, and return what to say was written."""
    if options.cameras is not None:
        return _draw_cameras(options)
    if is_mesh_name(options.output):
        return _extract_mesh(options)
    is_orbit = Path(options.output).suffix.lower() in ANIMATION_SUFFIXES
    return _draw_orbit(options) if is_orbit else _draw_view(options)
