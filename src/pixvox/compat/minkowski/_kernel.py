"""`KernelGenerator`: a kernel's geometry."""

import copy
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from pixvox.compat.minkowski._enums import RegionType, member_of
from pixvox.compat.minkowski._errors import (
    REFUSALS,
    ArgumentError,
    as_assertion,
    wrong_type,
)
from pixvox.sparse.maps import Window, checked_dimension, make_pooling_window, per_axis

_REGIONS = {RegionType.HYPER_CUBE: "cube", RegionType.HYPER_CROSS: "cross"}

StrideType = int | Sequence[int] | torch.Tensor


def convert_to_int_list(arg: Any, dimension: int) -> list[int]:
    try:
        return list(per_axis(arg, "arg", dimension, -(2**31)))
    except REFUSALS as error:
        raise as_assertion(error) from None


def convert_to_int_tensor(arg: Any, dimension: int) -> torch.Tensor:
    return torch.tensor(convert_to_int_list(arg, dimension), dtype=torch.int32)


class KernelGenerator:
    """`is_transpose` is ignored, since the layer decides."""

    def __init__(
        self,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        is_transpose: bool = False,
        region_type: RegionType = RegionType.HYPER_CUBE,
        region_offsets: Any = None,
        expand_coordinates: bool = False,
        axis_types: Any = None,
        dimension: int | None = -1,
    ) -> None:
        self.region_type = member_of(RegionType, region_type, "region_type")
        self.region_offsets = region_offsets
        self.expand_coordinates, self.axis_types = expand_coordinates, axis_types
        if region_offsets is not None or axis_types is not None:
            self._require_plain_cube()
        try:
            dimension = checked_dimension(dimension)
            self.kernel_size = list(per_axis(kernel_size, "kernel_size", dimension, -1))
            self.kernel_stride = list(per_axis(stride, "stride", dimension))
            self.kernel_dilation = list(per_axis(dilation, "dilation", dimension))
            self.dimension = dimension
            self.kernel_volume = self._window.volume
        except REFUSALS as error:
            raise as_assertion(error) from None
        self.requires_strided_coordinates = max(self.kernel_stride) == 1

    def _require_plain_cube(self) -> None:
        """A cube would ignore these two, and so be another kernel than was asked for."""
        if self.region_type != RegionType.HYPER_CUBE:
            return
        if self.region_offsets is not None and len(self.region_offsets):
            raise ArgumentError("a HYPER_CUBE has region_offsets; expected none, or CUSTOM")
        if self.axis_types is not None and any(k != self.region_type for k in self.axis_types):
            raise ArgumentError(
                f"axis_types is {self.axis_types}; expected None. A mixed kernel is a CUSTOM region"
            )

    def get_kernel(
        self, tensor_stride: Any, is_transpose: bool
    ) -> tuple[RegionType, torch.Tensor, int]:
        """Return the region type, the int32 offsets of a custom region or none, and the volume.

        The offsets are unscaled, as `CoordinateManager.kernel_map` takes them.
        """
        convert_to_int_list(tensor_stride, self.dimension)
        offsets = self._window.region if self.region_type == RegionType.CUSTOM else ()
        return self.region_type, torch.tensor(offsets, dtype=torch.int32), self.kernel_volume

    @functools.cached_property
    def _window(self) -> Window:
        region = _REGIONS.get(self.region_type, self.region_offsets)
        window = make_pooling_window(
            self.dimension, self.kernel_size, self.kernel_stride, self.kernel_dilation, region
        )
        # Pooling reduces whole cells when the size equals the stride, even with custom offsets.
        return window._replace(size=tuple(self.kernel_size))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_window"}

    def __repr__(self) -> str:
        return (
            f"KernelGenerator(kernel_size={self.kernel_size}, kernel_stride={self.kernel_stride}, "
            f"kernel_dilation={self.kernel_dilation}, region_type={self.region_type.name})"
        )


class KernelRegion(NamedTuple):
    kernel_size: Any
    kernel_stride: Any
    kernel_dilation: Any
    region_type: RegionType
    offset: Any
    D: int


def get_kernel_volume(
    region_type: RegionType, kernel_size: Any, region_offset: Any, axis_types: Any, dimension: int
) -> int:
    return convert_region_type(
        region_type, 1, kernel_size, 1, 1, region_offset, axis_types, dimension
    )[2]


def convert_region_type(
    region_type: RegionType,
    tensor_stride: Any,
    kernel_size: Any,
    up_stride: Any,
    dilation: Any,
    region_offset: Any,
    axis_types: Any,
    dimension: int,
    center: bool = True,
) -> tuple[RegionType, torch.Tensor, int]:
    """`KernelGenerator.get_kernel`. As in the original, `up_stride` and `center` change nothing."""
    generator = KernelGenerator(
        kernel_size,
        dilation=dilation,
        region_type=region_type,
        region_offsets=region_offset,
        axis_types=axis_types,
        dimension=dimension,
    )
    return generator.get_kernel(tensor_stride, False)


def layer_generator(
    given: KernelGenerator | None,
    size: Any,
    stride: Any,
    dilation: Any,
    expands: bool,
    dimension: int | None,
) -> KernelGenerator:
    """A given generator decides all but `expands`. It is copied, because layers may share it."""
    if given is None:
        return KernelGenerator(
            size, stride, dilation, expand_coordinates=expands, dimension=dimension
        )
    if not isinstance(given, KernelGenerator):
        raise wrong_type("kernel_generator", given, "a KernelGenerator")
    own = copy.copy(given)
    own.expand_coordinates = expands
    return own
