"""A random, valid call of every public operation, with what it should give."""

from calls import arrays, detection, neural_fields, volumes, voxels
from calls.call import Draw

MAKERS = {
    f"{part.PART}.{name}": maker
    for part in (arrays, detection, neural_fields, volumes, voxels)
    for name, maker in part.MAKERS.items()
}

__all__ = ["MAKERS", "Draw"]
