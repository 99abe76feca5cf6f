"""The part of cumm that spconv's users import, as pixvox implements it."""

import sys

from pixvox.compat.cumm import tensorview

sys.modules[f"{__name__}.tensorview"] = tensorview
