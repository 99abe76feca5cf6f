"""The two residual blocks."""

from typing import Any

import torch
from torch import nn

from pixvox.compat.minkowski._convolution import MinkowskiConvolution
from pixvox.compat.minkowski._nonlinearity import MinkowskiReLU
from pixvox.compat.minkowski._normalization import MinkowskiBatchNorm
from pixvox.compat.minkowski._tensor import SparseTensor
from pixvox.torch.layer_tools import is_plain_eager, is_plain_layer, is_unhooked, normalize_rows

# Inputs, outputs, kernel size, stride and dilation.
_Layer = tuple[int, int, int, Any, Any]
_FORWARDS: dict[type, Any] = {kind: kind.forward for kind in (MinkowskiBatchNorm, MinkowskiReLU)}


def _is_plain(layer: Any, kind: type[nn.Module], child: str, child_kind: type[nn.Module]) -> bool:
    return (
        type(layer) is kind
        and kind.forward is _FORWARDS[kind]
        and is_unhooked(layer)
        and is_plain_layer(layer._modules.get(child), child_kind)
    )


class _Residual(nn.Module):
    """In inference, a block runs each norm with its addition and ReLU, which nobody else sees.

    In training, those layers find each other through `HeldRows`.
    """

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

    def _branch(self, x: SparseTensor) -> tuple[Any, Any]:
        """Return the branch's result before its last layer, and that layer."""
        raise NotImplementedError

    def _fuses(self, x: object, norm: Any) -> bool:
        return (
            not torch.is_grad_enabled()
            and type(x) is SparseTensor
            and is_plain_eager()
            and _is_plain(norm, MinkowskiBatchNorm, "bn", nn.BatchNorm1d)
            and not norm._modules["bn"].training
            and _is_plain(self._modules.get("relu"), MinkowskiReLU, "module", nn.ReLU)
        )

    def _rectified(self, x: Any, norm: Any) -> Any:
        y = normalize_rows(norm._modules["bn"], x.features, True) if self._fuses(x, norm) else None
        return self.relu(norm(x)) if y is None else x._like(y, x.key)

    def _shortcut(self, x: SparseTensor) -> Any:
        return x if self.downsample is None else self.downsample(x)

    def forward(self, x: SparseTensor) -> Any:
        out, last = self._branch(x)
        if self._fuses(out, last):
            residual = self._shortcut(x)
            if type(residual) is SparseTensor and residual.key is out.key:
                y = normalize_rows(last._modules["bn"], out.features, True, residual.features)
                if y is not None:
                    return out._like(y, out.key)
            out = last(out)
        else:
            out, residual = last(out), self._shortcut(x)
        out += residual
        return self.relu(out)


class BasicBlock(_Residual):
    expansion = 1
    conv1: nn.Module
    norm1: nn.Module
    conv2: nn.Module
    norm2: nn.Module

    def _layers(self, inplanes: int, planes: int, stride: Any, dilation: Any) -> list[_Layer]:
        return [(inplanes, planes, 3, stride, dilation), (planes, planes, 3, 1, dilation)]

    def _branch(self, x: SparseTensor) -> tuple[Any, Any]:
        return self.conv2(self._rectified(self.conv1(x), self.norm1)), self.norm2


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

    def _branch(self, x: SparseTensor) -> tuple[Any, Any]:
        narrow = self._rectified(self.conv1(x), self.norm1)
        return self.conv3(self._rectified(self.conv2(narrow), self.norm2)), self.norm3
