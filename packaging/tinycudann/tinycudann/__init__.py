"""tiny-cuda-nn's PyTorch binding, as pixvox implements it."""

import sys

from pixvox.compat.tinycudann import *  # noqa: F403
from pixvox.compat.tinycudann import __all__, modules  # noqa: F401

sys.modules[f"{__name__}.modules"] = modules

# Pickles then hold the names that tiny-cuda-nn's do.
for _kind in (modules.Module, *modules.Module.__subclasses__()):
    if _kind.__module__ == modules.__name__:
        _kind.__module__ = f"{__name__}.modules"
modules._C.Precision.__module__ = "tinycudann_bindings._90_C"
