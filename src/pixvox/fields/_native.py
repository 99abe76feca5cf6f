"""Turns components into the extension's objects. Enums are passed by name."""

from typing import Any, get_args

import numpy as np

from pixvox import _core
from pixvox._arguments import choice_of, config_rule, integer
from pixvox.fields import _encodings as encodings
from pixvox.fields import _formula
from pixvox.fields import _optimizers as optimizers
from pixvox.fields._component import Component, require_kind
from pixvox.fields._custom import CustomEncoding, CustomLoss
from pixvox.fields._encodings import Encoding
from pixvox.fields._losses import ConstantGradient, Loss
from pixvox.fields._networks import MLP, Precision

dimension_count = config_rule(integer, 1, encodings.MAX_DIMS)


def check_precision(precision: object) -> Precision:
    checked: Precision = config_rule(choice_of, get_args(Precision))(precision, "precision")
    return checked


def _grid(n_inputs: int, grid: encodings.Grid) -> _core.Encoding:
    options = {"log2_hashmap_size": 0, "hash": "CoherentPrime"} | vars(grid)
    options["type"] = grid.otype
    options["legacy_index"] = grid.index_rule == "Legacy"
    if isinstance(grid, encodings.DenseGrid):
        options["per_level_scale"] = grid._resolved_scale()
    return _core.Encoding.grid(n_inputs, options)


def _composite(n_inputs: int, composite: encodings.Composite) -> _core.Encoding:
    children = [
        (build_encoding(len(inputs), part.encoding), inputs.start)
        for part, inputs in zip(composite.nested, composite._ranges(n_inputs), strict=True)
        if inputs
    ]
    return _core.Encoding.composite(n_inputs, composite.reduction, children)


def build_encoding(n_inputs: int, encoding: Encoding) -> _core.Encoding:
    def basis(kind: Component, order: int, scale: float = 1, offset: float = 0) -> _core.Encoding:
        options = {"order": order, "scale": scale, "offset": offset}
        return _core.Encoding.basis(n_inputs, options | {"type": kind.otype})

    match encoding:
        case encodings.Grid():
            return _grid(n_inputs, encoding)
        case encodings.Composite():
            return _composite(n_inputs, encoding)
        case encodings.NRC():
            return _composite(n_inputs, encoding._expanded())
        case encodings.Identity():
            return basis(encoding, 1, encoding.scale, encoding.offset)
        case encodings.Frequency() | encodings.TriangleWave():
            return basis(encoding, encoding.n_frequencies)
        case encodings.OneBlob():
            return basis(encoding, encoding.n_bins)
        case encodings.SphericalHarmonics():
            return basis(encoding, encoding.degree)
        case CustomEncoding():
            return _core.Encoding.formula(n_inputs, *encoding._steps(n_inputs))
        case encodings.Empty():
            # No frequencies give no columns.
            return basis(encodings.Frequency(), 0)


def build_model(
    n_input_dims: int, encoding: Encoding, network: MLP | None = None, n_output_dims: int = 0
) -> _core.Model:
    """Return an encoding, alone or joined to a network."""
    require_kind("encoding", encoding, Encoding)
    native = build_encoding(dimension_count(n_input_dims, "n_input_dims"), encoding)
    if network is None:
        return _core.Model(native)
    # A pickled MLP may have only the class's default sharpness.
    options = vars(network) | {"sharpness": network.sharpness}
    return _core.Model(native, options, dimension_count(n_output_dims, "n_output_dims"))


def loss_options(loss: Loss | ConstantGradient, device: str) -> dict[str, Any]:
    """Return the members of C++'s TrainingLoss that the loss decides."""
    # The type is ignored where there is a formula.
    options: dict[str, Any] = {"type": "L2", "formula": None, "constant_gradient": None}
    if isinstance(loss, ConstantGradient):
        prediction, gradient = _formula.inputs(2)
        options["formula"] = _formula.steps_for([prediction * gradient])
        options["constant_gradient"] = _core.asarray(np.array(loss.gradient, np.float32), device)
    elif isinstance(loss, CustomLoss):
        options["formula"] = loss._steps()
    else:
        options["type"] = loss.otype
    return options


def optimizer_options(optimizer: optimizers.Optimizer, n_params: int = 0) -> dict[str, Any]:
    """Return the members of C++'s OptimizerOptions, with any value in those that do not apply."""
    given = vars(optimizer)

    def first_given(*names: str) -> Any:
        return next((given[name] for name in names if name in given), 1)

    nested = []
    if isinstance(optimizer, optimizers.CompositeOptimizer):
        nested = [optimizer_options(s.optimizer, s.n_params_to_optimize) for s in optimizer.nested]
    elif isinstance(optimizer, optimizers.Wrapper):
        nested = [optimizer_options(optimizer.nested)]
    return {
        "type": optimizer.otype,
        "learning_rate": first_given("learning_rate"),
        "update": vars(optimizers.Adam()) | given,
        "shampoo": vars(optimizers.Shampoo()) | given,
        "schedule": vars(optimizers.ExponentialDecay()) | given,
        "blend": first_given("decay", "alpha"),
        "period": first_given("n_samples", "n_steps", "batch_size_multiplier"),
        "n_params": n_params,
        "nested": nested,
    }
