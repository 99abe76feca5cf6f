from dataclasses import dataclass
from typing import Annotated, TypeAlias

from pixvox.fields import _rules as rules
from pixvox.fields._component import Component, Flag, NotNegative


@dataclass(frozen=True, kw_only=True)
class Adam(Component):
    """Adam in which every parameter counts its own steps.

    "Matrix" parameters are the network's; the others are the encoding's, and are left alone in a
    step that gives them no gradient. A clipping magnitude of 0 turns that clipping off.
    """

    otype = "Adam"

    learning_rate: NotNegative = 1e-3
    beta1: Annotated[float, rules.decay_rate] = 0.9
    beta2: Annotated[float, rules.decay_rate] = 0.999
    epsilon: NotNegative = 1e-8
    l2_reg: NotNegative = 1e-8
    non_matrix_l2_reg: NotNegative = 0.0
    non_matrix_learning_rate_factor: NotNegative = 1.0
    gradient_clipping_magnitude: NotNegative = 0.0
    clipping_magnitude: NotNegative = 0.0
    relative_decay: NotNegative = 0.0
    absolute_decay: NotNegative = 0.0
    adabound: Flag = False
    optimize_matrix_params: Flag = True
    optimize_non_matrix_params: Flag = True
    skip_zero_grad_non_matrix_params: Flag = True


Optimizer: TypeAlias = Adam
