from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias, get_args

from pixvox.fields import _rules as rules
from pixvox.fields._component import Component

# In the order of the C++ enum.
Activation: TypeAlias = Literal[
    "None",
    "ReLU",
    "LeakyReLU",
    "Exponential",
    "Sigmoid",
    "Tanh",
    "Softplus",
    "Squareplus",
    "Sine",
    "SiLU",
]
_Activation: TypeAlias = Annotated[Activation, rules.one_of(*get_args(Activation))]


@dataclass(frozen=True, kw_only=True)
class MLP(Component):
    """A network without biases, whose layers all run in one kernel."""

    otype = "FullyFusedMLP"

    n_neurons: Annotated[int, rules.one_of(16, 32, 64, 128)] = 128
    n_hidden_layers: Annotated[int, rules.whole(1, 64)] = 5
    activation: _Activation = "ReLU"
    output_activation: _Activation = "None"
