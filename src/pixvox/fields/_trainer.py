from pixvox import _core
from pixvox._typing import AnyArray
from pixvox.errors import ConfigError
from pixvox.fields import _rules as rules
from pixvox.fields._component import require_kind
from pixvox.fields._field import Field
from pixvox.fields._losses import Loss, RelativeL2, RelativeL2Luminance
from pixvox.fields._native import enum_value, optimizer_options
from pixvox.fields._optimizers import Adam, Optimizer

_DEFAULT_LOSS = RelativeL2()
_DEFAULT_OPTIMIZER = Adam()


class Trainer:
    """Fits a field's parameters, in place, to batches of positions and target values.

    A batch is float32 ``inputs`` of shape ``(n, n_input_dims)`` and float32 ``targets`` of shape
    ``(n, n_output_dims)``, on the field's device or on the host. ``pdf``, shaped like ``targets``,
    is the density that each was sampled with, and divides its term of the loss.

    On a GPU, calls return before their work has ended; only `read_loss`, `learning_rate` and
    `n_steps` wait for it.
    """

    def __init__(
        self, field: Field, *, loss: Loss = _DEFAULT_LOSS, optimizer: Optimizer = _DEFAULT_OPTIMIZER
    ) -> None:
        require_kind("field", field, Field)
        require_kind("loss", loss, Loss)
        require_kind("optimizer", optimizer, Optimizer)
        if isinstance(loss, RelativeL2Luminance) and field.n_output_dims < 3:
            raise ConfigError(
                f"n_output_dims is {field.n_output_dims}; RelativeL2Luminance needs at least 3"
            )
        self._field = field
        self._native = _core.Trainer(
            field._module,
            field._weights,
            field._working_weights,
            enum_value(loss, Loss),
            optimizer_options(optimizer),
        )
        field._trainers.add(self._native)

    @property
    def field(self) -> Field:
        return self._field

    @property
    def learning_rate(self) -> float:
        """The optimizer's rate, before any decay. Later steps follow it, replayed ones too."""
        return self._native.read_learning_rate()

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        self._native.set_learning_rate(rules.not_negative("learning_rate", value))

    @property
    def n_steps(self) -> int:
        """How many times the optimizer has stepped."""
        return self._native.read_steps()

    def step(self, inputs: AnyArray, targets: AnyArray, *, pdf: AnyArray | None = None) -> None:
        """Do `backward` and `optimizer_step`, as one graph on a GPU. Skip an empty batch."""
        self._native.step(inputs, targets, pdf)

    def forward(self, inputs: AnyArray, targets: AnyArray, *, pdf: AnyArray | None = None) -> None:
        """Compute a batch's loss, for `read_loss`, and change nothing else."""
        self._native.forward(inputs, targets, pdf)

    def backward(self, inputs: AnyArray, targets: AnyArray, *, pdf: AnyArray | None = None) -> None:
        """Compute a batch's loss, and add its gradient to what the next optimizer step applies."""
        self._native.backward(inputs, targets, pdf)

    def optimizer_step(self) -> None:
        """Apply the gradient gathered so far, and clear it."""
        self._native.optimizer_step()

    def read_loss(self) -> float:
        """Return the mean loss of the latest batch, before its step; 0 for an empty one."""
        return self._native.read_loss()

    def get_gradient(self) -> _core.Array:
        """Return a copy of the gradient gathered so far, float32 ``(n_params,)``."""
        return self._native.gradient.copy()

    def set_gradient(self, gradient: AnyArray) -> None:
        """Overwrite the gradient gathered so far with float32 ``(n_params,)`` from any device."""
        _core.overwrite(self._native.gradient, gradient, "gradient")
