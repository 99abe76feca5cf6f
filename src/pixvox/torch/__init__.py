"""pixvox as PyTorch modules. Importing it also lets autograd follow `pixvox.sparse`."""

from pixvox._extras import needing_extra

with needing_extra("torch"):
    from pixvox.torch._adam import Adam
    from pixvox.torch._modules import Encoding, Field, Network
    from pixvox.torch._sparse_modules import (
        PerRow,
        SparseChannelwiseConv,
        SparseConv,
        SparseConvTranspose,
        SparseInstanceNorm,
        SparsePool,
    )

__all__ = [
    "Adam",
    "Encoding",
    "Field",
    "Network",
    "PerRow",
    "SparseChannelwiseConv",
    "SparseConv",
    "SparseConvTranspose",
    "SparseInstanceNorm",
    "SparsePool",
]
