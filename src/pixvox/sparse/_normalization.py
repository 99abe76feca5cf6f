"""Batch norm and instance norm."""

from pixvox._arguments import fraction, number
from pixvox._typing import AnyArray
from pixvox.errors import ArgumentError
from pixvox.sparse._convolution import TensorT
from pixvox.sparse._derivatives import apply
from pixvox.sparse._maps import batch_links
from pixvox.sparse._operations import Normalize
from pixvox.sparse._tensor import require_tensor


def batch_norm(
    x: TensorT,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    running_mean: AnyArray | None = None,
    running_var: AnyArray | None = None,
    training: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> TensorT:
    """Normalise each channel over all rows, then scale and shift it.

    All four arrays are ``(channels,)`` and f32, or f64 for f64 features. In training, the running
    statistics move in place towards this tensor's, if it has two rows or more. Out of training,
    they take the place of this tensor's.
    """
    require_tensor(x)
    eps, momentum = number(eps, "eps", 0), fraction(momentum, "momentum")
    if (running_mean is None) != (running_var is None) or (running_mean is None and not training):
        raise ArgumentError("expected both running_mean and running_var, or in training, neither")
    running = None if running_mean is None else (running_mean, running_var)
    return x._like(
        apply(Normalize(None, eps, running, training, momentum), x.features, weight, bias), x.key
    )


def instance_norm(
    x: TensorT, weight: AnyArray | None = None, bias: AnyArray | None = None, *, eps: float = 1e-8
) -> TensorT:
    """As `batch_norm` in training, for each batch index on its own."""
    require_tensor(x)
    eps = number(eps, "eps", 0)
    groups = batch_links(x.manager, x.key)[1]
    return x._like(apply(Normalize(groups, eps), x.features, weight, bias), x.key)
