"""Switches that callers set."""

SPCONV_ALLOW_TF32 = False
"""Lets a GPU round the f32 operands of a convolution to 11 bits, which is faster."""

SPCONV_USE_DIRECT_TABLE = True
"""Has no effect."""
