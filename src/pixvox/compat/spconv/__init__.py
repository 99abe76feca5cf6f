"""spconv 2.3.8's interface, on pixvox.sparse. The layers are in `pixvox.compat.spconv.pytorch`."""

from pixvox.compat.spconv import constants, utils
from pixvox.compat.spconv.core import ConvAlgo

__version__ = "2.3.8"
__all__ = ["ConvAlgo", "constants", "utils"]
