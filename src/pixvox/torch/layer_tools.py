"""What the sparse layers of `pixvox.torch` are made of, for authors of layers and drop-ins.

These add PyTorch's conventions to `pixvox.sparse.maps`: autocast, the TF32 switch, and parameters.
"""

from pixvox.torch._held_rows import HeldRows, can_hold_rows
from pixvox.torch._plain_calls import is_plain_eager, is_plain_layer, is_unhooked
from pixvox.torch._precision import autocast_dtype
from pixvox.torch._row_norm import normalize_rows
from pixvox.torch._row_product import multiply_rows
from pixvox.torch._sparse_convolution import convolve_module, convolve_rows
from pixvox.torch._sparse_modules import fill_uniformly, norm_parameter, require_channels

__all__ = [
    "HeldRows",
    "autocast_dtype",
    "can_hold_rows",
    "convolve_module",
    "convolve_rows",
    "fill_uniformly",
    "is_plain_eager",
    "is_plain_layer",
    "is_unhooked",
    "multiply_rows",
    "norm_parameter",
    "normalize_rows",
    "require_channels",
]
