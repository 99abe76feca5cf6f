"""The rows that two tensors have in common."""

from torch import Tensor

from pixvox.compat.minkowski._tensor import SparseTensor, require_sparse


def get_coords_map(x: SparseTensor, y: SparseTensor) -> tuple[Tensor, Tensor]:
    """Return rows of `x`, and for each the row of the coarser `y` whose cell holds it."""
    require_sparse(x)
    require_sparse(y)
    x._require_same_manager(y)
    return x.coordinate_manager.stride_map(x.coordinate_key, y.coordinate_key)
