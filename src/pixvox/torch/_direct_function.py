"""An autograd Function without the Python that PyTorch puts around its two passes."""

from collections.abc import Callable
from typing import Any

import torch


def direct_apply(function: Any) -> Callable[..., Any]:
    """Return what `function.apply` ends by calling. It must not be used under torch.func.

    `Function.apply` spends microseconds in Python, all for torch.func. So does a node, to choose
    between `backward` and `vjp`; from now on this function's nodes go straight to `backward`.
    """
    function._backward_cls.apply = function.backward
    apply: Callable[..., Any] = super(torch.autograd.Function, function).apply
    return apply
