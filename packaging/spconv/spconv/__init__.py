"""spconv, as pixvox implements it."""

import sys

from pixvox.compat import spconv
from pixvox.compat.spconv import pytorch  # noqa: F401

# Imported again under these names, the submodules would define every class a second time.
for _name, _module in list(sys.modules.items()):
    if _name.startswith(f"{spconv.__name__}."):
        sys.modules[_name.replace(spconv.__name__, __name__)] = _module

sys.modules[__name__] = spconv
