"""The original's submodules, such as `MinkowskiOps`, as views of this package."""

import importlib.machinery
import sys
from types import ModuleType
from typing import Any

from pixvox.compat.minkowski import _functional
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
    contents = public | {"Tensor": Rows, "_sum": public["sum"]}
    for name in NAMES:
        full_name = f"{package_name}.{name}"
        # Being in sys.modules already, it is never bound over a class of the same name.
        sys.modules[full_name] = (
            _functional if name == "MinkowskiFunctional" else _view(full_name, contents)
        )
        vars(package).setdefault(name, sys.modules[full_name])
