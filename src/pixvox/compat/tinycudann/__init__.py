"""tiny-cuda-nn's PyTorch binding. `pip install ./packaging/tinycudann` gives it its own name."""

from pixvox._extras import needing_extra

with needing_extra("torch"):
    from pixvox.compat.tinycudann.modules import (
        Encoding,
        Network,
        NetworkWithInputEncoding,
        free_temporary_memory,
        supports_jit_fusion,
    )

__all__ = [
    "Encoding",
    "Network",
    "NetworkWithInputEncoding",
    "free_temporary_memory",
    "supports_jit_fusion",
]
