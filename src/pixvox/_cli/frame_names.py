"""The names of the PNGs that `pixvox render --cameras` writes."""

import itertools
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath, PureWindowsPath

from pixvox.radiance._image_paths import SUFFIXES

# File systems take 255, and a number and a suffix may follow.
_MAX_BYTES = 200


def _parts(name: str) -> list[str]:
    """Return an image's folders and its stem. Windows's rules split at either kind of slash."""
    path = PureWindowsPath("".join(letter if letter.isprintable() else "_" for letter in name))
    if path.suffix.lower() in SUFFIXES:
        path = path.parent / path.stem
    return [part for part in path.parts if part not in (path.anchor, "..")] or ["frame"]


def _joined(parts: Sequence[str]) -> str:
    return "_".join(parts).encode()[-_MAX_BYTES:].decode(errors="ignore")


def png_names(image_names: Sequence[str]) -> list[str]:
    """Return a file name for each image: distinct even if case is ignored, and in no folder.

    It is the image's stem. If stems repeat, the folders that tell the images apart go in front,
    and where that is not enough, a number behind.
    """
    paths = [_parts(name) for name in image_names]
    stems = [_joined(parts[-1:]) for parts in paths]
    if len({stem.casefold() for stem in stems}) < len(stems):
        shared = PurePath(os.path.commonpath([PurePath(*parts[:-1]) for parts in paths]))
        stems = [_joined(parts[len(shared.parts) :]) for parts in paths]

    reserved = {stem.casefold() for stem in stems}
    last_number: Counter[str] = Counter()
    names = []
    for stem in stems:
        key = stem.casefold()
        numbers = itertools.count(last_number[key] + 1)
        number = next(n for n in numbers if n == 1 or f"{key}-{n}" not in reserved)
        last_number[key] = number
        names.append(f"{stem}.png" if number == 1 else f"{stem}-{number}.png")
    return names
