"""What the commands have in common."""

import argparse
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from tqdm import tqdm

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


def progress_bar(total: int, unit: str) -> "tqdm[NoReturn]":
    """A log file gets few updates."""
    return tqdm(total=total, unit=unit, mininterval=0.1 if sys.stderr.isatty() else 5)


def refuse(options: argparse.Namespace, flag: str, reason: str) -> None:
    """Fail if an option that does not apply was given."""
    if getattr(options, flag.removeprefix("--").replace("-", "_")) is not None:
        raise ArgumentError(f"{flag} {reason}")


@contextmanager
def blaming(cause: str) -> Iterator[None]:
    """Name the file or argument behind a size that turns out to be impossible."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{cause}: {error}") from None
    except MemoryError as error:
        raise OutOfMemoryError(f"{cause}: {str(error) or 'out of memory'}") from None
