"""Running sums and products along each ray."""

from torch import Tensor

from pixvox import rays
from pixvox.compat.nerfacc._layout import offsets_of


def inclusive_sum(
    inputs: Tensor, packed_info: Tensor | None = None, indices: Tensor | None = None
) -> Tensor:
    """Return the sums up to and including each sample."""
    return rays.cumsum(inputs, offsets=offsets_of(packed_info, indices))


def exclusive_sum(
    inputs: Tensor, packed_info: Tensor | None = None, indices: Tensor | None = None
) -> Tensor:
    """Return the sums before each sample, which begin with 0."""
    return rays.cumsum(inputs, offsets=offsets_of(packed_info, indices), exclusive=True)


def inclusive_prod(
    inputs: Tensor, packed_info: Tensor | None = None, indices: Tensor | None = None
) -> Tensor:
    """Return the products up to and including each sample."""
    return rays.cumprod(inputs, offsets=offsets_of(packed_info, indices))


def exclusive_prod(
    inputs: Tensor, packed_info: Tensor | None = None, indices: Tensor | None = None
) -> Tensor:
    """Return the products before each sample, which begin with 1."""
    return rays.cumprod(inputs, offsets=offsets_of(packed_info, indices), exclusive=True)
