"""Batch norm of rows in 16 or 32 bits, with a residual and a ReLU in the same kernel."""

from pixvox import _core
from pixvox._core import Frame
from pixvox._ops import Arrays, Flags, Input, Operation, Results, Shapes, Spec, apply, like
from pixvox.sparse._operations import FEATURES, GRADIENT, ROWS

_RUNNING = (
    Input("running_mean", optional=True, updated=True),
    Input("running_var", optional=True, updated=True),
    Input("num_batches_tracked", optional=True, updated=True),
)


def _mask_for(features: Spec) -> tuple[tuple[int], str]:
    """A bit for each value, lowest bit first: set where the ReLU passed it."""
    rows, channels = features.shape
    return ((rows * channels + 7) // 8,), "uint8"


class NormalizeRows(Operation):
    """Its other results are the mean over the inverse deviation, and the ReLU's mask."""

    rectifies: bool
    training: bool
    momentum: float
    eps: float
    keeps_context: bool = False
    # Whether autograd is told that the running mean and variance change.
    is_counted: bool = True

    inputs = (
        FEATURES,
        Input("weight", differentiable=True, optional=True),
        Input("bias", differentiable=True, optional=True),
        Input("residual", differentiable=True, optional=True),
        *_RUNNING,
    )
    n_auxiliary = 2

    @property
    def updates(self) -> bool:
        return self.training

    def results(self, features: Spec, *others: object) -> Results:
        if not self.keeps_context:
            return like(features), None, None
        statistics = (2, features.shape[1]), "float32"
        return like(features), statistics, _mask_for(features) if self.rectifies else None

    def forward(self, frame: Frame) -> None:
        _core.normalize_rows(
            frame, self.training, self.rectifies, self.momentum, self.eps, self.is_counted
        )

    def for_backward(self) -> "NormalizeRows":
        return NormalizeRows(
            self.rectifies, self.training, self.momentum, self.eps, True, self.is_counted
        )

    def saved(self, inputs: Arrays, results: Arrays) -> Arrays:
        return *inputs[:2], *results[1:]

    def backward(self, gradients: Arrays, saved: Arrays, shapes: Shapes, wanted: Flags) -> Arrays:
        return norm_gradients(gradients[0], saved, self.training, False, wanted[3])


class MeasureRows(Operation):
    """The first half of `NormalizeRows` in training. It updates the running statistics.

    Its result is all that the second half needs, so the parameters may change in between. With
    `rectifies`, it also gives what the second half would with a ReLU and no residual.
    """

    momentum: float
    eps: float
    rectifies: bool
    is_counted: bool = True

    inputs = (
        Input("features", ROWS),
        Input("weight", optional=True),
        Input("bias", optional=True),
        *_RUNNING,
    )
    ignores_gradients = True

    def results(self, features: Spec, *others: object) -> Results:
        statistics = (4, features.shape[1]), "float32"
        if self.rectifies:
            return statistics, like(features), _mask_for(features)
        return statistics, None, None

    def forward(self, frame: Frame) -> None:
        _core.measure_rows(frame, self.momentum, self.eps, self.is_counted)


class NormalizeMeasuredRows(Operation):
    """The second half. It rounds before it adds the residual, as separate layers would."""

    rectifies: bool
    keeps_mask: bool

    inputs = Input("features", ROWS), Input("statistics"), Input("residual", optional=True)
    # Its caller records the gradients of both halves together.
    ignores_gradients = True

    def results(self, features: Spec, *others: object) -> Results:
        return like(features), _mask_for(features) if self.keeps_mask else None

    def forward(self, frame: Frame) -> None:
        _core.normalize_measured_rows(frame, self.rectifies)


class NormalizeRowsBackward(Operation):
    training: bool
    is_measured: bool
    masks_residual: bool

    inputs = (
        Input("features", ROWS),
        GRADIENT,
        Input("weight", optional=True),
        Input("statistics"),
        Input("the mask", optional=True),
    )

    def results(self, features: Spec, *others: object) -> Results:
        rows, per_channel = like(features), (features.shape[1:], "float32")
        return rows, per_channel, per_channel, rows if self.masks_residual else None

    def forward(self, frame: Frame) -> None:
        _core.normalize_rows_backward(frame, self.training, self.is_measured)


def norm_gradients(
    gradient: object, saved: Arrays, training: bool, is_measured: bool, has_residual: bool
) -> Arrays:
    """Return the gradients of the features, the weight, the bias and the residual."""
    features, weight, statistics, mask = saved
    operation = NormalizeRowsBackward(training, is_measured, has_residual and mask is not None)
    found = apply(operation, features, gradient, None if is_measured else weight, statistics, mask)
    # Without a ReLU, the residual's gradient is the result's.
    return found if mask is not None else (*found[:3], gradient)
