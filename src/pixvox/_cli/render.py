"""Draw a saved model, or extract its surface."""

import argparse
import re

import pixvox
from pixvox._arguments import config_rule, json_object, positive
from pixvox._cli.meshes import is_mesh_name, write_mesh
from pixvox._cli.options import add_device, blaming, whole_number
from pixvox._cli.outputs import Output, check_outputs, mesh_output, png_output
from pixvox._cli.pictures import MAX_PIXELS, SHAPE_PICTURE_SIZE, write_picture
from pixvox._files import quoted
from pixvox.errors import ArgumentError
from pixvox.fields import Field
from pixvox.radiance._camera import MAX_SIDE
from pixvox.radiance._surface import MAX_RESOLUTION, extract_surface
from pixvox.radiance._vectors import Floats, point

_MESH_RESOLUTION = 256


def _is_drawable(width: int, height: int) -> bool:
    sides_fit = min(width, height) >= 1 and max(width, height) <= MAX_SIDE
    return sides_fit and width * height <= MAX_PIXELS


def _parse_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,9})\s*[xX\N{MULTIPLICATION SIGN}]\s*(\d{1,9})\s*", text)
    if not match or not _is_drawable(int(match[1]), int(match[2])):
        raise argparse.ArgumentTypeError(
            f"got {text!r}; expected WIDTHxHEIGHT such as 1920x1080, with sides from 1 to "
            f"{MAX_SIDE} and at most {MAX_PIXELS} pixels"
        )
    return int(match[1]), int(match[2])


def _recorded_size(field: Field, path: str) -> tuple[int, int]:
    if field.n_input_dims == 3:
        return SHAPE_PICTURE_SIZE
    match field.metadata.get("image_size"):
        case [int(width), int(height)] if _is_drawable(width, height):
            return width, height
    raise ArgumentError(f"{quoted(path)} records no picture size; give --size")


def _recorded_cube(field: Field, path: str) -> tuple[Floats, Floats]:
    """Return the corners of the field's unit cube, in the units of the mesh that it learnt."""
    with blaming(quoted(path)):
        cube = json_object(field.metadata.get("sdf", {"origin": [0, 0, 0], "size": 1}), "sdf")
        origin = config_rule(point)(cube.get("origin"), "sdf.origin")
        return origin, origin + config_rule(positive)(cube.get("size"), "sdf.size")


def _draw_field(field: Field, output: Output, options: argparse.Namespace) -> str:
    if field.n_output_dims > {2: 4, 3: 1}.get(field.n_input_dims, 0):
        raise ArgumentError(
            f"{quoted(options.model)} maps {field.n_input_dims} inputs to {field.n_output_dims} "
            "outputs; a picture needs 2 inputs and at most 4 outputs, and a shape 3 and 1"
        )
    width, height = options.size or _recorded_size(field, options.model)
    write_picture(output.path, field, width, height)
    return f"{quoted(output.path)}, {width}x{height}"


def _extract_shape(field: Field, output: Output, options: argparse.Namespace) -> str:
    if (field.n_input_dims, field.n_output_dims) != (3, 1):
        raise ArgumentError(
            f"{quoted(options.model)} maps {field.n_input_dims} inputs to {field.n_output_dims} "
            "outputs; a mesh needs a signed distance, with 3 and 1"
        )
    vertices, triangles = extract_surface(
        lambda points: field(pixvox.asarray(points, field.device)).numpy()[:, 0],
        *_recorded_cube(field, options.model),
        level=0,
        resolution=options.resolution or _MESH_RESOLUTION,
        inside_is_greater=False,
    )
    path = output.destination()
    write_mesh(path, vertices, triangles)
    return f"{quoted(path)}, {len(triangles):,} triangles"


def _render_field(output: Output, options: argparse.Namespace) -> str:
    """Write a `Field` as a picture or a mesh, and return what to say was written."""
    with blaming(quoted(options.model)):
        field = Field.load(options.model, device=options.device)
    # Compiling a kernel would take longer than drawing one picture without it.
    field.jit_fusion = False
    return (_extract_shape if is_mesh_name(output.path) else _draw_field)(field, output, options)


def _output(options: argparse.Namespace) -> Output:
    """Return the kind of file that the output's name asks for, if the other options suit it."""
    if is_mesh_name(options.output):
        if options.size:
            raise ArgumentError("--size is for a picture; a mesh takes --resolution")
        return mesh_output("--output", options.output)
    if options.resolution:
        raise ArgumentError("--resolution is for a .ply or .obj; a picture takes --size")
    return png_output("--output", options.output)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file from 'pixvox fit -o'")
    parser.add_argument(
        "-o", "--output", metavar="FILE", required=True, help="a .png, or a mesh as .ply or .obj"
    )
    parser.add_argument(
        "--size", metavar="WxH", type=_parse_size, help="default: the photograph's, or 800x800"
    )
    parser.add_argument(
        "--resolution",
        metavar="N",
        type=whole_number(2, MAX_RESOLUTION),
        help=f"a mesh's samples along each axis; default: {_MESH_RESOLUTION}",
    )
    add_device(parser)


def run(options: argparse.Namespace) -> int:
    output = _output(options)
    check_outputs({"MODEL": options.model}, output)
    print(f"wrote {_render_field(output, options)}")
    return 0
