"""Mesh files."""

import dataclasses
import io
from pathlib import Path
from typing import Any

import numpy as np

from pixvox._extras import needing_extra
from pixvox._files import naming_file, quoted
from pixvox.errors import FileError
from pixvox.fields._mesh import Mesh

SUFFIXES = (".obj", ".ply", ".stl")


def is_mesh_name(path: str) -> bool:
    return Path(path).suffix.lower() in SUFFIXES


def _decode(data: bytes, kind: str) -> Mesh:
    with needing_extra("mesh"):
        import trimesh

    if kind == "obj":
        # Only its ASCII matters, whatever encoding the comments and names are in.
        data = data.decode("utf-8-sig", errors="replace").encode()
    # From memory, so that no material or texture that it names is opened.
    loaded: Any = trimesh.load(
        io.BytesIO(data), kind, force="mesh", process=False, skip_materials=True
    )
    vertices, faces = np.asarray(loaded.vertices, np.float64), np.asarray(loaded.faces, np.int64)
    if not faces.size:
        raise ValueError("it has no faces")
    if not 0 <= faces.min() <= faces.max() < len(vertices):
        raise ValueError("a face names a vertex that it does not have")
    if vertices.shape[1] != 3 or not np.isfinite(vertices).all():
        raise ValueError("a vertex does not have three finite coordinates")
    with np.errstate(all="ignore"):
        mesh = Mesh.in_unit_cube(vertices, faces)
        has_area = mesh.areas() > 0
    if not has_area.any():
        raise ValueError("its faces have no area")
    return dataclasses.replace(mesh, faces=faces[has_area])


def read_mesh(path: str) -> Mesh:
    with naming_file("read", path):
        data = Path(path).read_bytes()
    try:
        return _decode(data, Path(path).suffix.lower()[1:])
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # trimesh's readers raise many kinds for a damaged file.
        raise FileError(f"cannot read {quoted(path)} as a mesh: {error}") from error
