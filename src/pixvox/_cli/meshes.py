"""Mesh files."""

import io
import re
import warnings
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pixvox._extras import needing_extra
from pixvox._files import naming_file, quoted, replacing
from pixvox.errors import FileError
from pixvox.fields._mesh import Mesh

SUFFIXES = (".glb", ".obj", ".ply", ".stl")
WRITTEN_SUFFIXES = (".obj", ".ply")
# The samples along each axis of a mesh to extract, by default.
RESOLUTION = 256
# The comment by which our own meshes are told from the user's.
MARK = b"Extracted by pixvox render"


def is_mesh_name(path: str) -> bool:
    return Path(path).suffix.lower() in SUFFIXES


def _decode(data: bytes, suffix: str) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return vertices and triangles."""
    with needing_extra("mesh"):
        from pixvox._cli.mesh_formats import READERS, polygons

    # From memory, so that no material or texture that it names is opened.
    vertices, groups = READERS[suffix](data)
    groups = [faces for faces in groups if len(faces) and faces.shape[1] >= 3]
    if not groups:
        raise ValueError("it has no faces")
    is_finite = np.isfinite(vertices)
    for faces in groups:
        if not 0 <= faces.min() <= faces.max() < len(vertices):
            raise ValueError("a face names a vertex that it does not have")
        if not is_finite[faces].all():
            raise ValueError("a vertex does not have three finite coordinates")
    return vertices, np.concatenate([polygons.triangulated(vertices, faces) for faces in groups])


def read_mesh(path: str) -> Mesh:
    with naming_file("read", path):
        data = Path(path).read_bytes()
    try:
        with warnings.catch_warnings():
            # NumPy warns of the same faults that the checks here name.
            warnings.simplefilter("ignore")
            # Before 2.3, it only warns when it stops at a word that is no number.
            warnings.filterwarnings("error", "string or file could not be read")
            vertices, triangles = _decode(data, Path(path).suffix.lower())
        return Mesh.in_unit_cube(vertices, triangles)
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # The readers raise many kinds for a damaged file.
        raise FileError(f"cannot read {quoted(path)} as a mesh: {error}") from error


def write_mesh(path: str, vertices: NDArray[np.float64], triangles: NDArray[np.int32]) -> None:
    """Write an OBJ or a binary PLY. meshio keeps float64, which a far origin needs."""
    with needing_extra("mesh"):
        import meshio

    mesh = meshio.Mesh(vertices, [("triangle", triangles)])
    if Path(path).suffix.lower() == ".obj":
        meshio.obj.write(text := io.StringIO(), mesh)
        data = text.getvalue().encode()
    else:
        meshio.ply.write(binary := io.BytesIO(), mesh)
        data = binary.getvalue()
    with replacing(path) as file:
        # meshio takes no comment of ours, so the mark goes in place of its own.
        file.write(re.sub(rb"Created by meshio.*", MARK, data, count=1))
