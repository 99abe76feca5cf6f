"""nerfacc, as pixvox implements it."""

import sys

from pixvox.compat import nerfacc

for _name, _module in list(sys.modules.items()):
    if _name.startswith(f"{nerfacc.__name__}."):
        sys.modules[_name.replace(nerfacc.__name__, __name__)] = _module

sys.modules[__name__] = nerfacc
