"""The choice of algorithm."""

import enum


class ConvAlgo(enum.Enum):
    """Accepted and ignored."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2
