"""Finding the files that a scene names."""

import os
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from pixvox.radiance._capture import Size

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tga", ".tif", ".tiff", ".webp", ".exr")
# nerfstudio's limit, above which it takes a reduced copy.
_LONGEST_SIDE = 1600


def _places(folder: Path, name: str) -> Iterator[Path]:
    yield folder / name.replace("\\", "/")
    # The scene may have come from another machine, with its images beside it.
    written = PureWindowsPath(name)
    if written.anchor:
        yield from (folder.joinpath(*written.parts[i:]) for i in range(1, len(written.parts)))


def _with_suffix(path: Path) -> Path | None:
    names = (f"{path}{suffix}" for suffix in ("", *SUFFIXES, *map(str.upper, SUFFIXES)))
    # Path.is_file raises for a name that is too long.
    return next(map(Path, filter(os.path.isfile, names)), None)


def _reduced(folder: Path, path: Path) -> Iterator[tuple[int, Path]]:
    """Yield each factor with its copy's path: that of images/a.jpg for 2 is images_2/a.jpg."""
    yield 1, path
    if folder.name == "images":
        folder = folder.parent
    if path.is_relative_to(folder / "images"):
        inner = path.relative_to(folder / "images")
        yield from ((factor, folder / f"images_{factor}" / inner) for factor in (2, 4, 8))


def find_image(folder: Path, name: str, size: Size | None = None) -> Path | None:
    """Return the file that `name` means, or a reduced copy if it is missing or too large."""
    for place in _places(folder, name):
        found = None
        for factor, path in _reduced(folder, place):
            found = _with_suffix(path) or found
            if found and max(size or [0]) <= factor * _LONGEST_SIDE:
                break
        if found:
            return found
    return None
