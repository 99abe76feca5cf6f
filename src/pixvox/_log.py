"""Messages go to the logger "pixvox", unless a callback takes them."""

import enum
import logging
from collections.abc import Callable

from pixvox import _core
from pixvox.errors import ArgumentTypeError


class Severity(enum.IntEnum):
    """How much a message matters. The numbers are tiny-cuda-nn's."""

    INFO = 0
    DEBUG = 1
    WARNING = 2
    ERROR = 3
    SUCCESS = 4


_LEVELS = {
    Severity.DEBUG: logging.DEBUG,
    Severity.INFO: logging.INFO,
    Severity.SUCCESS: logging.INFO + 5,
    Severity.WARNING: logging.WARNING,
    Severity.ERROR: logging.ERROR,
}

_logger = logging.getLogger("pixvox")
_verbose_handler = logging.StreamHandler()


def _to_logger(severity: Severity, message: str) -> None:
    _logger.log(_LEVELS[severity], "%s", message)


def set_log_callback(callback: Callable[[Severity, str], None] | None) -> None:
    """Send every message to `callback(severity, text)` instead of `logging`; None undoes it.

    An exception in the callback goes to `sys.unraisablehook`, and the call that logged carries on.
    """
    if callback is not None and not callable(callback):
        raise ArgumentTypeError(f"callback is {callback!r}; expected a function or None")
    sink = _to_logger if callback is None else callback
    _core.set_log_sink(lambda severity, message: sink(Severity(severity), message))


def set_verbose(verbose: bool) -> None:
    """Let debug, info and success messages through too, to stderr if `logging` is not set up."""
    _logger.setLevel(logging.DEBUG if verbose else logging.NOTSET)
    _logger.removeHandler(_verbose_handler)
    if verbose and not _logger.hasHandlers():
        _logger.addHandler(_verbose_handler)


def log(severity: Severity, message: str) -> None:
    _core.log(severity, message)


set_log_callback(None)
