from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias, get_args

from pixvox._arguments import choice_of, config_error, config_rule, integer, number
from pixvox.fields._component import Component, Flag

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
# The spelling that pixvox.sparse uses. An MLP stores the name above.
SnakeCaseActivation: TypeAlias = Literal[
    "none",
    "relu",
    "leaky_relu",
    "exponential",
    "sigmoid",
    "tanh",
    "softplus",
    "squareplus",
    "sine",
    "silu",
]
_Activation: TypeAlias = Annotated[
    Activation | SnakeCaseActivation, config_rule(choice_of, get_args(Activation))
]

Precision: TypeAlias = Literal["float16", "bfloat16", "float32"]
DEFAULT_SHARPNESS = 10.0


@dataclass(frozen=True, kw_only=True)
class MLP(Component):
    """A network of equally wide hidden layers.

    Up to 256 neurons wide, it runs as one kernel. That needs NVRTC, unless it is in float16 with no
    bias and 16, 32, 64, 128 or 256 neurons.

    Activations may be spelt in any case, with or without underscores: "leaky_relu" is stored as
    "LeakyReLU". Softplus and Squareplus are ``f(sharpness * x) / sharpness``.
    """

    otype = "FullyFusedMLP"

    n_neurons: Annotated[int, config_rule(integer, 0, 4096)] = 128
    n_hidden_layers: Annotated[int, config_rule(integer, 0, 64)] = 5
    activation: _Activation = "ReLU"
    output_activation: _Activation = "None"
    bias: Flag = False
    sharpness: Annotated[float, config_rule(number, 1e-6, 1e6)] = DEFAULT_SHARPNESS

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_hidden_layers and not self.n_neurons:
            raise config_error(0, "n_neurons", "1 to 4096 in a hidden layer")

    def to_json(self) -> dict[str, Any]:
        # tiny-cuda-nn refuses its fused network for any other width, depth or activation.
        is_fused_there = (
            self.n_neurons in (16, 32, 64, 128)
            and self.n_hidden_layers
            and self.activation not in ("Sine", "SiLU")
        )
        options = super().to_json()
        if self.sharpness == DEFAULT_SHARPNESS:
            options.pop("sharpness", None)
        return options | ({} if is_fused_there else {"otype": "CutlassMLP"})
