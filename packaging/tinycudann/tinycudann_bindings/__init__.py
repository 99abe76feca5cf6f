"""tiny-cuda-nn has a native module for each compute capability, and its pickles name them."""

import sys

from pixvox.compat.tinycudann import _C

for _capability in range(30, 200):
    sys.modules[f"{__name__}._{_capability}_C"] = globals()[f"_{_capability}_C"] = _C
