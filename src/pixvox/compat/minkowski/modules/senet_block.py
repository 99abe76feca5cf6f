"""Residual blocks with squeeze and excitation."""

from typing import Any

from torch import nn

from pixvox.compat.minkowski._broadcast import MinkowskiBroadcastMultiplication
from pixvox.compat.minkowski._nonlinearity import MinkowskiReLU, MinkowskiSigmoid
from pixvox.compat.minkowski._ops import MinkowskiLinear
from pixvox.compat.minkowski._pooling import MinkowskiGlobalPooling
from pixvox.compat.minkowski._tensor import SparseTensor
from pixvox.compat.minkowski.modules.resnet_block import BasicBlock, Bottleneck, _Residual


class SELayer(nn.Module):
    def __init__(self, channel: int, reduction: int = 16, D: int = -1) -> None:
        super().__init__()
        hidden = channel // reduction
        self.fc = nn.Sequential(
            MinkowskiLinear(channel, hidden),
            MinkowskiReLU(inplace=True),
            MinkowskiLinear(hidden, channel),
            MinkowskiSigmoid(),
        )
        self.pooling = MinkowskiGlobalPooling()
        self.broadcast_mul = MinkowskiBroadcastMultiplication()

    def forward(self, x: SparseTensor) -> Any:
        return self.broadcast_mul(x, self.fc(self.pooling(x)))


class _Excited(_Residual):
    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: Any = 1,
        dilation: Any = 1,
        downsample: nn.Module | None = None,
        reduction: int = 16,
        D: int = -1,
    ) -> None:
        super().__init__(inplanes, planes, stride, dilation, downsample, dimension=D)
        self.se = SELayer(planes * self.expansion, reduction, D)

    def _branch(self, x: SparseTensor) -> tuple[Any, Any]:
        out, norm = super()._branch(x)
        return norm(out), self.se


class SEBasicBlock(_Excited, BasicBlock):
    pass


class SEBottleneck(_Excited, Bottleneck):
    pass
