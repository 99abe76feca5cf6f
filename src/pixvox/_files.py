"""Errors that name their file, and writes that are never seen half done."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from pixvox._typing import FilePath
from pixvox.errors import FileError, PixvoxError


def quoted(path: FilePath) -> str:
    """Return the name on one line, whatever characters it holds."""
    return repr(os.fspath(path))


@contextlib.contextmanager
def naming_file(action: str, path: FilePath) -> Iterator[None]:
    """Turn the system's errors into "cannot `action` `path`: reason"."""
    try:
        yield
    except PixvoxError:
        raise
    except OSError as error:
        raise FileError(f"cannot {action} {quoted(path)}: {error.strerror or error}") from error


def _create_beside(path: FilePath) -> tuple[Path, Path]:
    """Return the file that `path` leads to, and a new empty file in the same folder."""
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, "it is a folder")
    if target.exists() and not target.is_file():
        raise OSError(errno.EINVAL, "it is not a regular file")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, "it is read-only")
    temporary = target.with_name(f".pixvox-{os.urandom(8).hex()}.tmp")
    temporary.touch(exist_ok=False)
    return target, temporary


def require_writable(path: FilePath) -> None:
    """Fail now if `replacing(path)` would, before long work depends on it."""
    with naming_file("write", path):
        _create_beside(path)[1].unlink()


@contextlib.contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` only once it is whole and on disk."""
    with naming_file("write", path):
        target, temporary = _create_beside(path)
        try:
            with temporary.open("wb") as file:
                if target.exists():
                    shutil.copymode(target, temporary)
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
