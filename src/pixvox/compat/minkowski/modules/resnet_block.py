"""The two residual blocks."""

from typing import Any

from torch import nn

from pixvox.compat.minkowski._convolution import MinkowskiConvolution
from pixvox.compat.minkowski._nonlinearity import MinkowskiReLU
from pixvox.compat.minkowski._normalization import MinkowskiBatchNorm
from pixvox.compat.minkowski._tensor import SparseTensor

# Inputs, outputs, kernel size, stride and dilation.
_Layer = tuple[int, int, int, Any, Any]


class _Residual(nn.Module):
    expansion: int

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: Any = 1,
        dilation: Any = 1,
        downsample: nn.Module | None = None,
        bn_momentum: float = 0.1,
        dimension: int = -1,
    ) -> None:
        super().__init__()
        for number, layer in enumerate(self._layers(inplanes, planes, stride, dilation), 1):
            convolution = MinkowskiConvolution(*layer, dimension=dimension)
            self.add_module(f"conv{number}", convolution)
            self.add_module(f"norm{number}", MinkowskiBatchNorm(layer[1], momentum=bn_momentum))
        self.relu = MinkowskiReLU(inplace=True)
        self.downsample = downsample

    def _layers(self, inplanes: int, planes: int, stride: Any, dilation: Any) -> list[_Layer]:
        raise NotImplementedError

    def _branch(self, x: SparseTensor) -> Any:
        raise NotImplementedError

    def forward(self, x: SparseTensor) -> Any:
        out = self._branch(x)
        out += x if self.downsample is None else self.downsample(x)
        return self.relu(out)


class BasicBlock(_Residual):
    expansion = 1
    conv1: nn.Module
    norm1: nn.Module
    conv2: nn.Module
    norm2: nn.Module

    def _layers(self, inplanes: int, planes: int, stride: Any, dilation: Any) -> list[_Layer]:
        return [(inplanes, planes, 3, stride, dilation), (planes, planes, 3, 1, dilation)]

    def _branch(self, x: SparseTensor) -> Any:
        return self.norm2(self.conv2(self.relu(self.norm1(self.conv1(x)))))


class Bottleneck(_Residual):
    expansion = 4
    conv1: nn.Module
    norm1: nn.Module
    conv2: nn.Module
    norm2: nn.Module
    conv3: nn.Module
    norm3: nn.Module

    def _layers(self, inplanes: int, planes: int, stride: Any, dilation: Any) -> list[_Layer]:
        return [
            (inplanes, planes, 1, 1, 1),
            (planes, planes, 3, stride, dilation),
            (planes, planes * self.expansion, 1, 1, 1),
        ]

    def _branch(self, x: SparseTensor) -> Any:
        narrow = self.relu(self.norm1(self.conv1(x)))
        return self.norm3(self.conv3(self.relu(self.norm2(self.conv2(narrow)))))
