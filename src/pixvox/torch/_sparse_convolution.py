"""Sparse convolution for layers, which follow PyTorch's TF32 switch."""

from collections.abc import Callable

import torch
from torch import Tensor

from pixvox._core import RowMap
from pixvox.sparse._convolution import Geometry, Onto, TensorT, convolve
from pixvox.sparse._operations import Convolve, lists_pairs_for
from pixvox.sparse._tensor import require_tensor
from pixvox.sparse._tracing import on_known_sites
from pixvox.torch._bridge import apply
from pixvox.torch._precision import allows_tf32


@on_known_sites
def convolve_module(
    x: TensorT,
    weight: Tensor,
    bias: Tensor | None,
    geometry: Geometry,
    onto: Onto = None,
    activation: str | None = None,
) -> TensorT:
    """Convolve `x`, and return a tensor of its type whose features are ``(sites, outputs)``.

    `weight` is ``(volume, inputs, outputs)``, or ``(volume, channels)`` to be channel-wise.
    """
    require_tensor(x)
    # While compiling, the features are a placeholder whose dtype is a name.
    is_single = x.features.dtype in (torch.float32, "float32")
    tf32 = is_single and x.manager.device != "cpu" and allows_tf32(torch.backends.cuda.matmul)
    return convolve(x, weight, bias, geometry, onto, weight.ndim == 2, activation, tf32)


def convolve_rows(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    links: RowMap,
    remake: Callable[[], object] | None = None,
) -> Tensor:
    """`convolve_module` along known links, which costs the host less. Ask `is_plain_eager` first.

    `weight` is ``(volume, inputs, outputs)``. If `remake` is given, the backward pass calls it
    for the features, and autograd does not keep them.
    """
    is_single = features.dtype is torch.float32
    tf32 = is_single and features.is_cuda and allows_tf32(torch.backends.cuda.matmul)
    operation = Convolve(links, False, "none", tf32, lists_pairs_for(weight))
    y: Tensor = apply(operation, (features, weight, bias), None, False, remake)[0]
    return y
