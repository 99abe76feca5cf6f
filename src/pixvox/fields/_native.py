"""Turns components into the extension's objects."""

import dataclasses
from typing import Any, get_args

from pixvox import _core
from pixvox.errors import ArgumentTypeError
from pixvox.fields import _rules as rules
from pixvox.fields._components import (
    L2,
    MLP,
    OUTPUT_ACTIVATIONS,
    DenseGrid,
    Encoding,
    HashGrid,
    Identity,
    RelativeL2,
    TiledGrid,
)

# Both in the order of their C++ enums.
GRID_TYPES = (HashGrid, DenseGrid, TiledGrid)
LOSS_TYPES = (L2, RelativeL2)

_dimension_count = rules.whole(1, 4096)


def require_component(name: str, value: object, kinds: Any) -> None:
    """`kinds` is a class or a union of classes."""
    if not isinstance(value, kinds):
        expected = " or ".join(f"{kind.__name__}(...)" for kind in get_args(kinds) or [kinds])
        raise ArgumentTypeError(f"{name} is {value!r}; expected {expected}")


def type_code(component: object, types: tuple[type, ...]) -> int:
    return next(code for code, kind in enumerate(types) if isinstance(component, kind))


def _encoding_arguments(encoding: Encoding) -> tuple[str, dict[str, Any]]:
    options = dataclasses.asdict(encoding)
    if isinstance(encoding, Identity):
        return "identity", options
    if isinstance(encoding, DenseGrid):
        options["per_level_scale"] = encoding._resolved_scale()
    return "grid", {"type": type_code(encoding, GRID_TYPES), "log2_hashmap_size": 0, **options}


def encoding_module(n_input_dims: int, encoding: Encoding) -> _core.Module:
    """Return an encoding that stands alone."""
    require_component("encoding", encoding, Encoding)
    return _core.Module(
        _dimension_count("n_input_dims", n_input_dims), *_encoding_arguments(encoding)
    )


def field_module(
    n_input_dims: int, n_output_dims: int, encoding: Encoding, network: MLP
) -> _core.Module:
    """Return an encoding joined to a network."""
    require_component("encoding", encoding, Encoding)
    require_component("network", network, MLP)
    options = dataclasses.asdict(network)
    options["output_activation"] = OUTPUT_ACTIVATIONS.index(network.output_activation)
    return _core.Module(
        _dimension_count("n_input_dims", n_input_dims),
        *_encoding_arguments(encoding),
        options,
        _dimension_count("n_output_dims", n_output_dims),
    )
