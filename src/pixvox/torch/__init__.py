"""pixvox as PyTorch modules."""

from pixvox._extras import needing_extra

with needing_extra("torch"):
    from pixvox.torch._adam import Adam
    from pixvox.torch._detect_boxes import DetectionDecoder, MultiboxLoss, RandomFlip
    from pixvox.torch._detect_heads import JoinHeads
    from pixvox.torch._detect_layers import BatchNorm2d, Conv2d, MaxPool2d
    from pixvox.torch._fused_mlp import FusedMLP, fuse_mlp
    from pixvox.torch._modules import Encoding, Field, Network
    from pixvox.torch._sparse_modules import (
        PerRow,
        SparseBatchNorm,
        SparseChannelwiseConv,
        SparseConv,
        SparseConvTranspose,
        SparseInstanceNorm,
        SparsePool,
    )
    from pixvox.torch._sync_batch_norm import SyncBatchNorm2d

__all__ = [
    "Adam",
    "BatchNorm2d",
    "Conv2d",
    "DetectionDecoder",
    "Encoding",
    "Field",
    "FusedMLP",
    "JoinHeads",
    "MaxPool2d",
    "MultiboxLoss",
    "Network",
    "PerRow",
    "RandomFlip",
    "SparseBatchNorm",
    "SparseChannelwiseConv",
    "SparseConv",
    "SparseConvTranspose",
    "SparseInstanceNorm",
    "SparsePool",
    "SyncBatchNorm2d",
    "fuse_mlp",
]
