"""Finds the NVIDIA libraries that are already installed. Most often they are PyTorch's."""

import ctypes
import importlib.util
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pixvox import _core

_CUDA_MAJORS = (13, 12)
_RTLD_DI_LINKMAP = 2


class Library(NamedTuple):
    functions: ctypes.CDLL
    path: Path


def loadable_cuda_majors() -> list[int]:
    """A driver runs code from its own major release and earlier ones. Compiling needs none."""
    driver = _core.cuda_versions()[1] // 1000
    return [major for major in _CUDA_MAJORS if major <= driver or driver < 12]


def _package_folders(name: str) -> list[Path]:
    spec = importlib.util.find_spec(name)
    return list(map(Path, (spec and spec.submodule_search_locations) or []))


def _prefixes() -> list[Path]:
    """Return the folders that may hold lib/ and include/, this environment's first."""
    wheels = [wheel for folder in _package_folders("nvidia") for wheel in sorted(folder.glob("*"))]
    toolkits = [sys.prefix, os.environ.get("CUDA_HOME"), "/usr/local/cuda"]
    return [*wheels, *_package_folders("torch"), *map(Path, filter(None, toolkits))]


def _loaded() -> list[Path]:
    mappings = os.fsdecode(Path("/proc/self/maps").read_bytes())
    return list(map(Path, dict.fromkeys(re.findall(r" (/.*\.so\..*)", mappings))))


def _places(name: str, majors: Sequence[int]) -> Iterator[list[Path]]:
    """What is loaded comes first, because a process has room for one library of each name."""
    yield _loaded()
    for prefix in _prefixes():
        yield sorted(prefix.glob(f"lib*/lib{name}*.so.*"), reverse=True)
    yield [Path(f"lib{name}.so.{major}") for major in majors]


def _file_of(library: ctypes.CDLL) -> Path:
    # The second field of a link map is the file's name.
    link_map = ctypes.POINTER(ctypes.c_char_p)()
    handle = ctypes.c_void_p(library._handle)
    ctypes.CDLL(None).dlinfo(handle, _RTLD_DI_LINKMAP, ctypes.byref(link_map))
    return Path(os.fsdecode(link_map[1])).resolve()


def find(name: str, majors: Sequence[int]) -> Library | None:
    """Load the nearest library of that name, such as "nvrtc", in one of these major versions."""
    # A wheel that bundles a library puts a hash in its name.
    pattern = re.compile(rf"lib{name}(-[0-9a-f]{{8}})?\.so\.({'|'.join(map(str, majors))})(\.\d+)*")
    for path in (path for place in _places(name, majors) for path in place):
        if pattern.fullmatch(path.name):
            try:
                functions = ctypes.CDLL(str(path))
            except OSError:
                continue
            return Library(functions, _file_of(functions))
    return None


def find_headers(beside: Library, major: int) -> Path | None:
    """Return the folder of CUDA's headers for this major release."""
    version = re.compile(rb"#define CUDART_VERSION +%d\d{3}\b" % major)
    for prefix in [beside.path.parents[1], *_prefixes(), Path("/usr")]:
        for folder in [prefix / "include", *prefix.glob("targets/*/include")]:
            versioned = folder / "cuda_runtime_api.h"
            if versioned.exists() and version.search(versioned.read_bytes()):
                return folder
    return None


def find_cublas() -> Library | None:
    return find("cublas", loadable_cuda_majors())


def _cublas_path() -> bytes:
    library = find_cublas()
    return os.fsencode(library.path) if library else b""


_core.set_blas_finder(_cublas_path)
