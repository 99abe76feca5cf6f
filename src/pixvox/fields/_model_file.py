"""The saved form of a field: safetensors, with everything but arrays in its metadata."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixvox._arguments import config_rule, flag
from pixvox._files import naming_file, quoted, replacing
from pixvox._typing import FilePath
from pixvox.errors import ArgumentError, FileError
from pixvox.fields._config import Config
from pixvox.fields._encodings import Encoding
from pixvox.fields._native import build_model, check_precision
from pixvox.fields._networks import MLP, Precision

FORMAT = "pixvox.field"
VERSION = 2
RADIANCE_FORMAT = "pixvox.radiance"
_CLASSES = {FORMAT: "fields.Field", RADIANCE_FORMAT: "radiance.RadianceField"}


@dataclass(frozen=True, kw_only=True)
class SavedField:
    n_input_dims: int
    n_output_dims: int
    encoding: Encoding
    network: MLP
    precision: Precision
    params: NDArray[np.float32]
    metadata: dict[str, Any]
    deterministic: bool
    max_level: NDArray[np.float32] | None


def metadata_text(metadata: dict[str, Any]) -> str:
    try:
        return json.dumps(metadata)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"metadata cannot be stored as JSON: {error}") from None


def write(path: FilePath, field: SavedField) -> None:
    import safetensors.numpy

    config = {"encoding": field.encoding.to_json(), "network": field.network.to_json()}
    header = {
        "format": FORMAT,
        "format_version": str(VERSION),
        "n_input_dims": str(field.n_input_dims),
        "n_output_dims": str(field.n_output_dims),
        "config": json.dumps(config),
        "precision": field.precision,
        "deterministic": json.dumps(field.deterministic),
        "metadata": metadata_text(field.metadata),
    }
    tensors = {"params": field.params}
    if field.max_level is not None:
        tensors["max_level"] = field.max_level
    with replacing(path) as file:
        file.write(safetensors.numpy.save(tensors, header))


@contextmanager
def opened(path: FilePath) -> Iterator[Any]:
    import safetensors

    try:
        with naming_file("read", path):
            # The system says better than the library why a file does not open.
            Path(path).open("rb").close()
            with safetensors.safe_open(Path(path), "numpy") as file:
                yield file
    except KeyError as error:
        raise FileError(f"{quoted(path)} is not a whole pixvox model: it lacks {error}") from None
    except (safetensors.SafetensorError, ValueError, RecursionError) as error:
        raise FileError(f"{quoted(path)} is not a whole pixvox model: {error}") from None


def format_of(path: FilePath) -> str | None:
    """Return which kind of pixvox model a safetensors file holds, if any."""
    with opened(path) as file:
        found = (file.metadata() or {}).get("format")
    return found if found in _CLASSES else None


def checked_header(file: Any, path: FilePath, wanted: str, newest: int) -> dict[str, str]:
    header: dict[str, str] = file.metadata() or {}
    found = header.get("format")
    if found not in _CLASSES:
        raise FileError(f"{quoted(path)} is a safetensors file, but not a pixvox model")
    if found != wanted:
        raise FileError(
            f"{quoted(path)} holds another kind of model; "
            f"open it with pixvox.{_CLASSES[found]}.load"
        )
    version = int(header["format_version"])
    if not 1 <= version <= newest:
        raise FileError(
            f"{quoted(path)} has format version {version}, and this pixvox reads up to "
            f"{newest}; upgrade pixvox"
        )
    return header


def checked_metadata(header: dict[str, str]) -> dict[str, Any]:
    metadata = json.loads(header["metadata"])
    if not isinstance(metadata, dict):
        raise ValueError("its metadata is not a JSON object")
    return metadata


def checked_tensor(file: Any, name: str, dtype: str, length: int) -> Any:
    stored = file.get_slice(name)
    if (stored.get_dtype(), stored.get_shape()) != (dtype, [length]):
        raise ValueError(
            f"{name} is {stored.get_dtype()} {stored.get_shape()}; expected {dtype} [{length}]"
        )
    return file.get_tensor(name)


def read(path: FilePath) -> SavedField:
    with opened(path) as file:
        header = checked_header(file, path, FORMAT, VERSION)
        n_input_dims, n_output_dims = int(header["n_input_dims"]), int(header["n_output_dims"])
        config = Config.from_json(header["config"])
        count = build_model(n_input_dims, config.encoding, config.network, n_output_dims).n_params
        has_limit = "max_level" in file.keys()  # noqa: SIM118 - the file is no mapping
        if has_limit and file.get_slice("max_level").get_dtype() != "F32":
            raise ValueError("max_level is not F32")
        deterministic = json.loads(header.get("deterministic", "false"))
        return SavedField(
            n_input_dims=n_input_dims,
            n_output_dims=n_output_dims,
            encoding=config.encoding,
            network=config.network,
            precision=check_precision(header.get("precision", "float16")),
            params=checked_tensor(file, "params", "F32", count),
            metadata=checked_metadata(header),
            deterministic=config_rule(flag)(deterministic, "deterministic"),
            max_level=file.get_tensor("max_level") if has_limit else None,
        )
