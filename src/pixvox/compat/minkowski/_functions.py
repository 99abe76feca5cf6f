"""What the `Minkowski...Function`s share. They take features and keys where a layer takes a tensor.

Each is a plain class with `apply`, since the operations beneath it have their own gradients.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from pixvox.compat.minkowski._errors import wrong_type
from pixvox.compat.minkowski._keys import CoordinateMapKey
from pixvox.compat.minkowski._manager import CoordinateManager
from pixvox.compat.minkowski._tensor import SparseTensor

OutKey = CoordinateMapKey | None


def on_key(
    features: Tensor, key: CoordinateMapKey, manager: CoordinateManager | None
) -> SparseTensor:
    return SparseTensor(features, coordinate_map_key=key, coordinate_manager=manager)


def run_onto(layer: Callable[[Any, OutKey], SparseTensor], input: Any, out_key: OutKey) -> Tensor:
    """Run `layer` onto `out_key` if that is set, and otherwise set it to the result's."""
    if out_key is None:
        return layer(input, None).F
    if not isinstance(out_key, CoordinateMapKey):
        raise wrong_type("the output key", out_key, "a CoordinateMapKey")
    output = layer(input, out_key if out_key.is_key_set() else None)
    out_key._key = output.key
    return output.F
