"""The original's submodules, such as `MinkowskiOps`, as views of this package."""

import importlib.machinery
import sys
from types import ModuleType
from typing import Any

from pixvox.compat.minkowski import _errors, _functional, _kernel, _matrix, _settings, _tensor
from pixvox.compat.minkowski._rows import Rows

# Each offers the whole interface, since callers import from them whatever they happened to import.
NAMES = tuple(
    f"Minkowski{name}"
    for name in (
        "Broadcast",
        "ChannelwiseConvolution",
        "Common",
        "Convolution",
        "CoordinateManager",
        "Functional",
        "Interpolation",
        "KernelGenerator",
        "Network",
        "Nonlinearity",
        "Normalization",
        "Ops",
        "Pooling",
        "Pruning",
        "SparseTensor",
        "Tensor",
        "TensorField",
        "Union",
    )
)
NAMES += ("sparse_matrix_functions",)
# Its name is too common to take at the top level, as the others' are.
_DIAGNOSTICS = "diagnostics"

_ONLY_IN_SUBMODULES = {
    "COORDINATE_KEY_DIFFERENT_ERROR": _errors.COORDINATE_KEY_DIFFERENT_ERROR,
    "COORDINATE_MANAGER_DIFFERENT_ERROR": _errors.COORDINATE_MANAGER_DIFFERENT_ERROR,
    "StrideType": _kernel.StrideType,
    "Tensor": Rows,
    "_get_coordinate_map_key": _tensor._get_coordinate_map_key,
    "create_splat_coordinates": _tensor.create_splat_coordinates,
    "set_coordinate_map_type": _settings.set_coordinate_map_type,
    "spmm_average": _matrix.spmm_average,
}


def _view(name: str, contents: dict[str, Any]) -> ModuleType:
    module = ModuleType(name)
    vars(module).update(contents, __spec__=importlib.machinery.ModuleSpec(name, None))
    return module


def add_submodules(package_name: str) -> None:
    package = sys.modules[package_name]
    public = {name: getattr(package, name) for name in package.__all__}
    for value in public.values():
        if isinstance(value, type):
            # Pickles then name the public place.
            value.__module__ = package_name
    contents = public | _ONLY_IN_SUBMODULES | {"_sum": public["sum"]}
    for name in (*NAMES, _DIAGNOSTICS):
        full_name = f"{package_name}.{name}"
        # Being in sys.modules already, it is never bound over a class of the same name.
        sys.modules[full_name] = (
            _functional if name == "MinkowskiFunctional" else _view(full_name, contents)
        )
        vars(package).setdefault(name, sys.modules[full_name])
