"""The saved form of a radiance field: safetensors, with everything but arrays in its metadata."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixvox._arguments import number
from pixvox._files import replacing
from pixvox._typing import FilePath
from pixvox.fields import _model_file
from pixvox.radiance._bounds import Bounds
from pixvox.radiance._camera import Camera
from pixvox.radiance._layout import Layout
from pixvox.radiance._orbit import FULL_TURN

FORMAT = _model_file.RADIANCE_FORMAT
VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Description:
    """All of a model but its arrays. `span` is the angle that its cameras covered."""

    bounds: Bounds
    layout: Layout
    view: Camera
    span: float


@dataclass(frozen=True, kw_only=True)
class SavedRadiance:
    description: Description
    metadata: dict[str, Any]
    params: NDArray[np.float32]
    occupancy: NDArray[np.uint8]


def write(path: FilePath, saved: SavedRadiance) -> None:
    import safetensors.numpy

    header = {
        "format": FORMAT,
        "format_version": str(VERSION),
        "description": description_text(saved.description),
        "metadata": _model_file.metadata_text(saved.metadata),
    }
    tensors: dict[str, NDArray[Any]] = {"params": saved.params, "occupancy": saved.occupancy}
    with replacing(path) as file:
        file.write(safetensors.numpy.save(tensors, header))


def description_text(description: Description) -> str:
    return json.dumps(dataclasses.asdict(description), default=np.ndarray.tolist)


def parse_description(text: str) -> Description:
    try:
        parts = json.loads(text)
        return Description(
            bounds=Bounds(**parts["bounds"]),
            layout=Layout(**parts["layout"]),
            view=Camera(**parts["view"]),
            span=number(parts["span"], "span", 0, FULL_TURN),
        )
    except TypeError as error:
        raise ValueError(f"its description is damaged: {error}") from None


def read(path: FilePath) -> SavedRadiance:
    with _model_file.opened(path) as file:
        header = _model_file.checked_header(file, path, FORMAT, VERSION)
        description = parse_description(header["description"])
        layout = description.layout
        params = _model_file.checked_tensor(file, "params", "F32", layout.n_params())
        if not np.isfinite(params).all():
            raise ValueError("params holds NaN or infinity")
        return SavedRadiance(
            description=description,
            metadata=_model_file.checked_metadata(header),
            params=params,
            occupancy=_model_file.checked_tensor(file, "occupancy", "U8", layout.cells**3 // 8),
        )
