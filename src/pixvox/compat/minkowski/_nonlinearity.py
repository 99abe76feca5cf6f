"""PyTorch's non-linearities as layers on the rows of a tensor or a field."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import nn

from pixvox.compat.minkowski._common import MinkowskiModuleBase
from pixvox.compat.minkowski._rows import Rows, map_rows
from pixvox.compat.minkowski._tensor import SparseTensor
from pixvox.torch.layer_tools import is_plain_eager, is_plain_layer


class MinkowskiNonlinearityBase(MinkowskiModuleBase):
    MODULE: ClassVar[Callable[..., nn.Module]]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.module = type(self).MODULE(*args, **kwargs)

    def forward(self, input: Rows) -> Any:
        return map_rows(input, self.module)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.module.extra_repr()})"


class MinkowskiAdaptiveLogSoftmaxWithLoss(MinkowskiNonlinearityBase):
    """Returns the log-probabilities, or given a target, what PyTorch's layer does."""

    MODULE = nn.AdaptiveLogSoftmaxWithLoss
    module: nn.AdaptiveLogSoftmaxWithLoss

    def forward(self, input: Rows, target: torch.Tensor | None = None) -> Any:
        return (
            map_rows(input, self.module.log_prob)
            if target is None
            else self.module(input.F, target)
        )


class MinkowskiSinusoidal(MinkowskiModuleBase):
    def __init__(self, in_channel: int, out_channel: int) -> None:
        super().__init__()
        self.in_channel, self.out_channel = in_channel, out_channel
        self.kernel = nn.Parameter(torch.rand(in_channel, out_channel))
        self.bias = nn.Parameter(torch.rand(1, out_channel))
        self.coef = nn.Parameter(torch.rand(1, out_channel))

    def forward(self, input: Rows) -> Any:
        return map_rows(input, lambda F: torch.sin(F @ self.kernel + self.bias) * self.coef)


class MinkowskiELU(MinkowskiNonlinearityBase):
    MODULE = nn.ELU


class MinkowskiSELU(MinkowskiNonlinearityBase):
    MODULE = nn.SELU


class MinkowskiCELU(MinkowskiNonlinearityBase):
    MODULE = nn.CELU


class MinkowskiGELU(MinkowskiNonlinearityBase):
    MODULE = nn.GELU


class MinkowskiSiLU(MinkowskiNonlinearityBase):
    MODULE = nn.SiLU


class MinkowskiReLU(MinkowskiNonlinearityBase):
    MODULE = nn.ReLU

    def forward(self, input: Rows) -> Any:
        # `nn.Module` finds its children a microsecond more slowly.
        relu: Any = self._modules.get("module") or self.module
        if not (type(input) is SparseTensor and is_plain_eager() and is_plain_layer(relu, nn.ReLU)):
            return map_rows(input, relu)
        # Any other ReLU leaves its input to be read, and to be asked for its gradient.
        held = input._held() if relu.inplace else None
        if held is not None:
            held.rectify()
            return input._like(held, input.key)
        features = input.features
        return input._like(features.relu_() if relu.inplace else features.relu(), input.key)


class MinkowskiReLU6(MinkowskiNonlinearityBase):
    MODULE = nn.ReLU6


class MinkowskiPReLU(MinkowskiNonlinearityBase):
    MODULE = nn.PReLU


class MinkowskiRReLU(MinkowskiNonlinearityBase):
    MODULE = nn.RReLU


class MinkowskiLeakyReLU(MinkowskiNonlinearityBase):
    MODULE = nn.LeakyReLU


class MinkowskiHardshrink(MinkowskiNonlinearityBase):
    MODULE = nn.Hardshrink


class MinkowskiHardsigmoid(MinkowskiNonlinearityBase):
    MODULE = nn.Hardsigmoid


class MinkowskiHardtanh(MinkowskiNonlinearityBase):
    MODULE = nn.Hardtanh


class MinkowskiHardswish(MinkowskiNonlinearityBase):
    MODULE = nn.Hardswish


class MinkowskiSoftplus(MinkowskiNonlinearityBase):
    MODULE = nn.Softplus


class MinkowskiSoftshrink(MinkowskiNonlinearityBase):
    MODULE = nn.Softshrink


class MinkowskiSoftsign(MinkowskiNonlinearityBase):
    MODULE = nn.Softsign


class MinkowskiSoftmin(MinkowskiNonlinearityBase):
    MODULE = nn.Softmin


class MinkowskiSoftmax(MinkowskiNonlinearityBase):
    MODULE = nn.Softmax


class MinkowskiSigmoid(MinkowskiNonlinearityBase):
    MODULE = nn.Sigmoid


class MinkowskiLogSigmoid(MinkowskiNonlinearityBase):
    MODULE = nn.LogSigmoid


class MinkowskiTanh(MinkowskiNonlinearityBase):
    MODULE = nn.Tanh


class MinkowskiTanhshrink(MinkowskiNonlinearityBase):
    MODULE = nn.Tanhshrink


class MinkowskiThreshold(MinkowskiNonlinearityBase):
    MODULE = nn.Threshold


class MinkowskiLogSoftmax(MinkowskiNonlinearityBase):
    MODULE = nn.LogSoftmax


class MinkowskiDropout(MinkowskiNonlinearityBase):
    MODULE = nn.Dropout


class MinkowskiAlphaDropout(MinkowskiNonlinearityBase):
    MODULE = nn.AlphaDropout
