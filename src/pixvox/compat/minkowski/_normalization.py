"""Batch norm and instance norm."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from pixvox import sparse
from pixvox.compat.minkowski._common import MinkowskiModuleBase
from pixvox.compat.minkowski._enums import PoolingMode
from pixvox.compat.minkowski._errors import ArgumentError
from pixvox.compat.minkowski._functions import OutKey, on_key
from pixvox.compat.minkowski._keys import CoordinateMapKey
from pixvox.compat.minkowski._manager import CoordinateManager
from pixvox.compat.minkowski._pooling import reduction_of
from pixvox.compat.minkowski._rows import RowsT, map_rows
from pixvox.compat.minkowski._tensor import SparseTensor, require_sparse
from pixvox.torch.layer_tools import (
    HeldRows,
    can_hold_rows,
    is_plain_eager,
    is_plain_layer,
    norm_parameter,
    normalize_rows,
)


def _on_own_kernels(input: object, norm: Any) -> Any:
    """Return the result of `norm`, or None if it has to be called."""
    if not (
        type(input) is SparseTensor and is_plain_eager() and is_plain_layer(norm, nn.BatchNorm1d)
    ):
        return None
    held = input._held()
    if held is not None and can_hold_rows():
        features: HeldRows | Tensor | None = held.normalized(norm)
    else:
        features = normalize_rows(norm, input.features, False)
    return None if features is None else input._like(features, input.key)


class MinkowskiBatchNorm(nn.Module):
    bn: Any

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__()
        self.bn = nn.BatchNorm1d(num_features, eps, momentum, affine, track_running_stats)

    def forward(self, input: RowsT) -> RowsT:
        # `nn.Module` finds its children a microsecond more slowly.
        norm = self._modules.get("bn") or self.bn
        output: RowsT | None = _on_own_kernels(input, norm)
        return map_rows(input, norm) if output is None else output


class MinkowskiSyncBatchNorm(MinkowskiBatchNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
    ) -> None:
        nn.Module.__init__(self)
        self.bn = nn.SyncBatchNorm(
            num_features, eps, momentum, affine, track_running_stats, process_group
        )

    @classmethod
    def convert_sync_batchnorm(cls, module: nn.Module, process_group: Any = None) -> nn.Module:
        """Replace every `MinkowskiBatchNorm`, keeping its parameters and statistics."""
        if isinstance(module, MinkowskiBatchNorm):
            converted = cls(module.bn.num_features).train(module.training)
            converted.bn = nn.SyncBatchNorm.convert_sync_batchnorm(module.bn, process_group)
            # Older PyTorch would put a frozen layer back in training.
            converted.bn.train(module.bn.training)
            return converted
        for name, child in module.named_children():
            module.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return module


class MinkowskiInstanceNormFunction:
    @staticmethod
    def apply(
        in_feat: Tensor,
        in_coords_key: CoordinateMapKey,
        glob_coords_key: OutKey = None,
        coords_manager: CoordinateManager | None = None,
        gpooling_mode: PoolingMode = PoolingMode.GLOBAL_AVG_POOLING_KERNEL,
    ) -> Tensor:
        """Normalise, with no weight or bias. An unset `glob_coords_key` becomes the origin's."""
        if reduction_of(gpooling_mode) != "mean":
            raise ArgumentError(f"gpooling_mode is {gpooling_mode!r}; expected an average")
        input = on_key(in_feat, in_coords_key, coords_manager)
        output = sparse.instance_norm(input, eps=MinkowskiInstanceNorm.eps)
        if glob_coords_key is not None and not glob_coords_key.is_key_set():
            glob_coords_key._key = input.manager.origin()
        return output.F


class MinkowskiInstanceNorm(MinkowskiModuleBase):
    eps: ClassVar[float] = 1e-8

    def __init__(self, num_features: int) -> None:
        super().__init__()
        self.num_features = num_features
        self.weight = nn.Parameter(torch.ones(1, num_features))
        self.bias = nn.Parameter(torch.zeros(1, num_features))
        self.inst_norm = MinkowskiInstanceNormFunction()

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, input: SparseTensor) -> SparseTensor:
        require_sparse(input)
        weight, bias = norm_parameter(self.weight, input.F), norm_parameter(self.bias, input.F)
        return sparse.instance_norm(input, weight, bias, eps=self.eps)


class MinkowskiStableInstanceNorm(MinkowskiInstanceNorm):
    eps = 1e-6
