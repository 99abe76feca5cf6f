"""Draw a saved model, or extract its surface."""

import argparse
import re

from pixvox._cli.field_rendering import render_field
from pixvox._cli.meshes import RESOLUTION, is_mesh_name
from pixvox._cli.options import add_device, refuse, whole_number
from pixvox._cli.pictures import MAX_PIXELS, is_drawable
from pixvox._cli.scene_rendering import render_scene
from pixvox.fields._model_file import RADIANCE_FORMAT, format_of
from pixvox.radiance._camera import MAX_SIDE
from pixvox.radiance._surface import MAX_RESOLUTION


def _parse_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,9})\s*[xX\N{MULTIPLICATION SIGN}]\s*(\d{1,9})\s*", text)
    if not match or not is_drawable(int(match[1]), int(match[2])):
        raise argparse.ArgumentTypeError(
            f"got {text!r}; expected WIDTHxHEIGHT such as 1920x1080, with sides from 1 to "
            f"{MAX_SIDE} and at most {MAX_PIXELS} pixels"
        )
    return int(match[1]), int(match[2])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file from 'pixvox fit -o'")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        required=True,
        help="a .png, or a mesh as .ply or .obj; for a scene also an orbit as .gif or .webp, "
        "or with --cameras a folder",
    )
    parser.add_argument(
        "--cameras", metavar="FILE", help="draw each frame of a transforms.json or COLMAP model"
    )
    parser.add_argument(
        "--size", metavar="WxH", type=_parse_size, help="default: the photograph's, or 800x800"
    )
    parser.add_argument(
        "--resolution",
        metavar="N",
        type=whole_number(2, MAX_RESOLUTION),
        help=f"a mesh's samples along each axis; default: {RESOLUTION}",
    )
    add_device(parser)


def run(options: argparse.Namespace) -> int:
    if options.cameras is None and is_mesh_name(options.output):
        refuse(options, "--size", "is for a picture; a mesh takes --resolution")
    else:
        refuse(options, "--resolution", "is for a .ply or .obj; a picture takes --size")
    render = render_scene if format_of(options.model) == RADIANCE_FORMAT else render_field
    print(f"wrote {render(options)}")
    return 0
