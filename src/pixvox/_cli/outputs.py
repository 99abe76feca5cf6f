"""Where the commands may write. A file is replaced only by another of its own kind."""

import itertools
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import safetensors

from pixvox._cli.drawings import PNG_SIGNATURE, is_drawing
from pixvox._cli.meshes import MARK, WRITTEN_SUFFIXES
from pixvox._files import naming_file, quoted, require_writable
from pixvox._typing import FilePath
from pixvox.errors import ArgumentError
from pixvox.fields._model_file import FORMAT, RADIANCE_FORMAT


def _is_model(path: Path) -> bool:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return (file.metadata() or {}).get("format") in (FORMAT, RADIANCE_FORMAT)
    except safetensors.SafetensorError:
        return False


def _is_png(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(PNG_SIGNATURE)) == PNG_SIGNATURE


def _is_extracted_mesh(path: Path) -> bool:
    with path.open("rb") as file:
        return MARK in file.read(128)


@dataclass(frozen=True)
class Output:
    """A file that `argument` names. `is_same_kind` tells whether an existing file is a `kind`."""

    argument: str
    path: str
    kind: str
    is_same_kind: Callable[[Path], bool]

    def _holds_something(self) -> bool:
        # An empty file, as from mktemp, has nothing to lose.
        return Path(self.path).is_file() and Path(self.path).stat().st_size > 0

    def holds_another_kind(self) -> bool:
        with naming_file("read", self.path):
            return self._holds_something() and not self.is_same_kind(Path(self.path))

    def destination(self, *, is_partial: bool = False) -> str:
        """Return the path, or if what is there now has to stay, announce a free name beside it."""
        # The file may have changed since it was checked, at the start of a long run.
        if not (self._holds_something() if is_partial else self.holds_another_kind()):
            return self.path
        stem, suffix = os.path.splitext(self.path)  # noqa: PTH122 - Path would drop a leading ./
        mark = "partial" if is_partial else "new"
        marks = itertools.chain([mark], (f"{mark}-{number}" for number in itertools.count(2)))
        names = (f"{stem}.{each}{suffix}" for each in marks)
        free = next(name for name in names if not os.path.lexists(name))
        print(f"pixvox: keeping {quoted(self.path)}; writing {quoted(free)}", file=sys.stderr)
        return free


def model_output(argument: str, path: str) -> Output:
    if Path(path).suffix.lower() in (".png", ".jpg", ".jpeg"):
        raise ArgumentError(
            f"{argument} is {quoted(path)}, but saves a model, not a picture; "
            "end its name in .safetensors, and use --preview for a picture"
        )
    return Output(argument, path, "pixvox model", _is_model)


def png_output(argument: str, path: str) -> Output:
    if Path(path).suffix.lower() not in ("", ".png"):
        raise ArgumentError(f"{argument} is {quoted(path)}; expected a name that ends in .png")
    return Output(argument, path, "PNG", _is_png)


def view_output(argument: str, path: str) -> Output:
    """Only a PNG of our own is replaced. Any other may be one of the scene's photographs."""
    return replace(png_output(argument, path), kind="PNG that pixvox drew", is_same_kind=is_drawing)


def animation_output(argument: str, path: str) -> Output:
    return Output(argument, path, "picture that pixvox drew", is_drawing)


def mesh_output(argument: str, path: str) -> Output:
    """Only a mesh of our own is replaced. Any other may be the one that the model was fitted to."""
    if Path(path).suffix.lower() not in WRITTEN_SUFFIXES:
        raise ArgumentError(
            f"{argument} is {quoted(path)}; a mesh's name ends in {' or '.join(WRITTEN_SUFFIXES)}"
        )
    return Output(argument, path, "mesh that pixvox wrote", _is_extracted_mesh)


def check_outputs(inputs: Mapping[str, FilePath | None], *outputs: Output | None) -> None:
    """Fail before the work if an output cannot be written, or would destroy another file."""
    named = {os.path.realpath(path): name for name, path in inputs.items() if path is not None}
    for output in filter(None, outputs):
        target = os.path.realpath(output.path)
        if target in named:
            raise ArgumentError(
                f"{output.argument} and {named[target]} are the same file, {quoted(output.path)}"
            )
        named[target] = output.argument
        require_writable(output.path)
        if output.holds_another_kind():
            raise ArgumentError(
                f"{output.argument} is {quoted(output.path)}, which exists and is not a "
                f"{output.kind}; choose another name, or remove the file"
            )
