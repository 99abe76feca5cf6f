"""What `pixvox render` does with the field of a picture or of a signed distance."""

import argparse

import pixvox
from pixvox._arguments import config_rule, json_object, positive
from pixvox._cli.meshes import RESOLUTION, is_mesh_name, write_mesh
from pixvox._cli.options import blaming, refuse
from pixvox._cli.outputs import Output, check_outputs, mesh_output, png_output
from pixvox._cli.pictures import SHAPE_PICTURE_SIZE, is_drawable, write_picture
from pixvox._files import quoted
from pixvox.errors import ArgumentError
from pixvox.fields import Field
from pixvox.radiance._surface import extract_surface
from pixvox.radiance._vectors import Floats, point


def _recorded_size(field: Field, path: str) -> tuple[int, int]:
    if field.n_input_dims == 3:
        return SHAPE_PICTURE_SIZE
    match field.metadata.get("image_size"):
        case [int(width), int(height)] if is_drawable(width, height):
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
        resolution=options.resolution or RESOLUTION,
        inside_is_greater=False,
    )
    path = output.destination()
    write_mesh(path, vertices, triangles)
    return f"{quoted(path)}, {len(triangles):,} triangles"


def render_field(options: argparse.Namespace) -> str:
    """Write a picture or a mesh, and return what to say was written."""
    refuse(
        options, "--cameras", f"is for the model of a scene, and {quoted(options.model)} is none"
    )
    is_mesh = is_mesh_name(options.output)
    output = (mesh_output if is_mesh else png_output)("--output", options.output)
    check_outputs({"MODEL": options.model}, output)
    with blaming(quoted(options.model)):
        field = Field.load(options.model, device=options.device)
    # Compiling a kernel would take longer than drawing one picture without it.
    field.jit_fusion = False
    return (_extract_shape if is_mesh else _draw_field)(field, output, options)
