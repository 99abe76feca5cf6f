"""What the commands' options have in common."""

import argparse
import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from pixvox._files import quoted, require_writable
from pixvox.errors import ArgumentError, ConfigError, OutOfMemoryError

# What a shell reports for a command that Ctrl-C ended.
INTERRUPTED = 130


def whole_number(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        with suppress(ValueError):
            if low <= int(text) <= high:
                return int(text)
        raise argparse.ArgumentTypeError(
            f"got {text!r}; expected a whole number from {low} to {high}"
        )

    return parse


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", metavar="cpu|cuda", help="default: a GPU if there is one")


def check_outputs(inputs: Mapping[str, str | None], outputs: Mapping[str, str | None]) -> None:
    """Fail before the work if an output cannot be written, or would destroy another file."""
    named = {name: path for name, path in {**outputs, **inputs}.items() if path is not None}
    for (name, path), (other_name, other) in itertools.combinations(named.items(), 2):
        if name in outputs and os.path.realpath(path) == os.path.realpath(other):
            raise ArgumentError(f"{name} and {other_name} are the same file, {quoted(path)}")
    for name in outputs:
        if name in named:
            require_writable(named[name])


@contextmanager
def blaming(cause: str) -> Iterator[None]:
    """Name the file or argument behind a size that turns out to be impossible."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{cause}: {error}") from None
    except MemoryError as error:
        raise OutOfMemoryError(f"{cause}: {str(error) or 'out of memory'}") from None
