"""The way back from global pooling."""

from typing import Any

from torch import Tensor

from pixvox import sparse
from pixvox.compat.minkowski._common import MinkowskiModuleBase
from pixvox.compat.minkowski._enums import BroadcastMode, member_of
from pixvox.compat.minkowski._errors import REFUSALS, as_assertion
from pixvox.compat.minkowski._functions import on_key
from pixvox.compat.minkowski._keys import CoordinateMapKey
from pixvox.compat.minkowski._manager import CoordinateManager
from pixvox.compat.minkowski._tensor import SparseTensor
from pixvox.torch.layer_tools import autocast_dtype

_MODES = {
    BroadcastMode.ELEMENTWISE_ADDITON: "add",
    BroadcastMode.ELEMENTWISE_MULTIPLICATION: "multiply",
}


class _Broadcast(MinkowskiModuleBase):
    _mode: Any

    def forward(self, input: SparseTensor, input_glob: SparseTensor) -> SparseTensor:
        # Under autocast the pooled branch often comes back in another dtype.
        if (
            self._mode != "copy"
            and isinstance(input_glob, SparseTensor)
            and autocast_dtype(input_glob.F)
        ):
            input_glob = input_glob._with(input_glob.F.to(input.dtype))
        try:
            return sparse.broadcast(input, input_glob, self._mode)
        except REFUSALS as error:
            raise as_assertion(error) from None


class MinkowskiBroadcastFunction:
    @staticmethod
    def apply(
        input_features: Tensor,
        input_features_global: Tensor,
        operation_type: BroadcastMode,
        in_coords_key: CoordinateMapKey,
        glob_coords_key: CoordinateMapKey,
        coords_manager: CoordinateManager,
    ) -> Tensor:
        input = on_key(input_features, in_coords_key, coords_manager)
        pooled = on_key(input_features_global, glob_coords_key, coords_manager)
        return MinkowskiBroadcastBase(operation_type).forward(input, pooled).F


class MinkowskiBroadcastBase(_Broadcast):
    def __init__(self, operation_type: BroadcastMode) -> None:
        super().__init__()
        self.operation_type = member_of(BroadcastMode, operation_type, "operation_type")
        self._mode, self.broadcast = _MODES[self.operation_type], MinkowskiBroadcastFunction()


# These two also have `_mode` in the class, for pickles whose instances lack it.
class MinkowskiBroadcastAddition(MinkowskiBroadcastBase):
    _mode = "add"

    def __init__(self) -> None:
        super().__init__(BroadcastMode.ELEMENTWISE_ADDITON)


class MinkowskiBroadcastMultiplication(MinkowskiBroadcastBase):
    _mode = "multiply"

    def __init__(self) -> None:
        super().__init__(BroadcastMode.ELEMENTWISE_MULTIPLICATION)


class MinkowskiBroadcast(_Broadcast):
    _mode = "copy"


class MinkowskiBroadcastConcatenation(MinkowskiBroadcast):
    _mode = "concatenate"
