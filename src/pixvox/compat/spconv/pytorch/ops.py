"""Where some callers look for `ConvAlgo`."""

from pixvox.compat.spconv.core import ConvAlgo

__all__ = ["ConvAlgo"]
