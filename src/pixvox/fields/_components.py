"""The parts of a model, as frozen dataclasses with tiny-cuda-nn's names and defaults."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, TypeAlias, get_args

import numpy as np

from pixvox.fields import _rules as rules

# In the order of the C++ enum.
OutputActivation: TypeAlias = Literal["None", "ReLU", "Exponential", "Sigmoid"]
OUTPUT_ACTIVATIONS: tuple[str, ...] = get_args(OutputActivation)

_Finite: TypeAlias = Annotated[float, rules.finite]
_NotNegative: TypeAlias = Annotated[float, rules.not_negative]
_Flag: TypeAlias = Annotated[bool, rules.flag]


@dataclass(frozen=True, kw_only=True)
class Component:
    """Each option's annotation carries the rule that checks it."""

    otype: ClassVar[str]

    def __post_init__(self) -> None:
        for option in dataclasses.fields(self):
            rule = get_args(option.type)[1]
            object.__setattr__(self, option.name, rule(option.name, getattr(self, option.name)))

    def to_json(self) -> dict[str, Any]:
        """Return the object that stands for this in a tiny-cuda-nn configuration."""
        options = dataclasses.asdict(self)
        return {"otype": self.otype} | {k: v for k, v in options.items() if v is not None}


@dataclass(frozen=True, kw_only=True)
class Grid(Component):
    n_levels: Annotated[int, rules.whole(1, 128)] = 16
    n_features_per_level: Annotated[int, rules.one_of(1, 2, 4, 8)] = 2
    base_resolution: Annotated[int, rules.whole(1, 2**24)] = 16
    interpolation: Annotated[Literal["Linear"], rules.one_of("Linear")] = "Linear"


@dataclass(frozen=True, kw_only=True)
class HashGrid(Grid):
    """Grids of rising resolution, hashed into 2 ** log2_hashmap_size entries where larger.

    Level l has about base_resolution * per_level_scale ** l vertices along each axis of the unit
    square or cube.
    """

    otype = "HashGrid"

    per_level_scale: Annotated[float, rules.positive] = 2.0
    log2_hashmap_size: Annotated[int, rules.whole(0, 31)] = 19
    hash: Annotated[Literal["CoherentPrime"], rules.one_of("CoherentPrime")] = "CoherentPrime"


@dataclass(frozen=True, kw_only=True)
class TiledGrid(Grid):
    """Grids of rising resolution that each repeat a table as large as the coarsest one's."""

    otype = "TiledGrid"

    per_level_scale: Annotated[float, rules.positive] = 2.0


def _positive_or_none(name: str, value: object) -> float | None:
    return None if value is None else rules.positive(name, value)


@dataclass(frozen=True, kw_only=True)
class DenseGrid(Grid):
    """Grids of rising resolution, stored whole. By default the finest has 256 vertices a side."""

    otype = "DenseGrid"

    per_level_scale: Annotated[float | None, _positive_or_none] = None

    def _resolved_scale(self) -> float:
        if self.per_level_scale is not None:
            return self.per_level_scale
        # Every step rounds to float32, because the last bit can change the size of a table.
        span = np.float32(math.log(np.float32(256 / self.base_resolution)))
        return float(np.float32(math.exp(span / np.float32(max(self.n_levels - 1, 1)))))


@dataclass(frozen=True, kw_only=True)
class Identity(Component):
    """Passes scale * x + offset to the network."""

    otype = "Identity"

    scale: _Finite = 1.0
    offset: _Finite = 0.0


@dataclass(frozen=True, kw_only=True)
class MLP(Component):
    """A network without biases, whose layers all run in one kernel."""

    otype = "FullyFusedMLP"

    n_neurons: Annotated[int, rules.one_of(16, 32, 64, 128)] = 128
    n_hidden_layers: Annotated[int, rules.whole(1, 64)] = 5
    activation: Annotated[Literal["ReLU"], rules.one_of("ReLU")] = "ReLU"
    output_activation: Annotated[OutputActivation, rules.one_of(*OUTPUT_ACTIVATIONS)] = "None"


@dataclass(frozen=True, kw_only=True)
class L2(Component):
    """The mean of (prediction - target) ** 2."""

    otype = "L2"


@dataclass(frozen=True, kw_only=True)
class RelativeL2(Component):
    """The mean of (prediction - target) ** 2 / (prediction ** 2 + 0.01).

    The denominator counts as a constant in the gradient.
    """

    otype = "RelativeL2"


@dataclass(frozen=True, kw_only=True)
class Adam(Component):
    """Adam in which every parameter counts its own steps.

    "Matrix" parameters are the network's; the others are the encoding's, and are left alone in a
    step that gives them no gradient. A clipping magnitude of 0 turns that clipping off.
    """

    otype = "Adam"

    learning_rate: _NotNegative = 1e-3
    beta1: Annotated[float, rules.decay_rate] = 0.9
    beta2: Annotated[float, rules.decay_rate] = 0.999
    epsilon: _NotNegative = 1e-8
    l2_reg: _NotNegative = 1e-8
    non_matrix_l2_reg: _NotNegative = 0.0
    non_matrix_learning_rate_factor: _NotNegative = 1.0
    gradient_clipping_magnitude: _NotNegative = 0.0
    clipping_magnitude: _NotNegative = 0.0
    relative_decay: _NotNegative = 0.0
    absolute_decay: _NotNegative = 0.0
    adabound: _Flag = False
    optimize_matrix_params: _Flag = True
    optimize_non_matrix_params: _Flag = True
    skip_zero_grad_non_matrix_params: _Flag = True


Encoding: TypeAlias = HashGrid | DenseGrid | TiledGrid | Identity
Loss: TypeAlias = L2 | RelativeL2
Optimizer: TypeAlias = Adam
