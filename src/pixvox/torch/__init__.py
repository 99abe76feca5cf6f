"""pixvox as PyTorch modules, with autograd to the second order."""

from pixvox._extras import needing_extra

with needing_extra("torch"):
    from pixvox.torch._adam import Adam
    from pixvox.torch._modules import Encoding, Field, Network

__all__ = ["Adam", "Encoding", "Field", "Network"]
