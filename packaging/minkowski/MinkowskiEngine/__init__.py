"""MinkowskiEngine, as pixvox implements it."""

import sys

from pixvox.compat import minkowski
from pixvox.compat.minkowski._submodules import NAMES

for _name, _module in list(sys.modules.items()):
    if _name.startswith(f"{minkowski.__name__}."):
        sys.modules[_name.replace(minkowski.__name__, __name__)] = _module

# The original puts its folder on the path, so its submodules also import bare.
for _name in NAMES:
    sys.modules.setdefault(_name, sys.modules[f"{__name__}.{_name}"])

sys.modules[__name__] = minkowski
