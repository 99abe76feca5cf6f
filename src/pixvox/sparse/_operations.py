"""The operations on rows of features. The maps that link the rows are among their settings."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from pixvox import _core
from pixvox._core import Frame, RowMap, Sites
from pixvox._ops import (
    Arrays,
    Flags,
    Input,
    Operation,
    Results,
    Shape,
    Shapes,
    Spec,
    apply,
    like,
    require_shape,
)

ROWS = "rows", "channels"
FEATURES = Input("features", ROWS, differentiable=True)
GRADIENT = Input("the gradient", ROWS)


class Gather(Operation):
    """Copies the row that each result row is linked to, or zeros."""

    links: RowMap

    inputs = (FEATURES,)

    def results(self, features: Spec) -> Results:
        return (((self.links.n_outputs, features.shape[1]), features.dtype),)

    def forward(self, frame: Frame) -> None:
        self.links.gather(frame)

    def backward(self, gradients: Arrays, saved: Arrays, shapes: Shapes, wanted: Flags) -> Arrays:
        return apply(ReduceBackward(self.links, "sum"), *gradients, None)


class Reduce(Operation):
    """The sum, mean or maximum of the linked rows. A maximum also says which row it came from."""

    links: RowMap
    mode: str

    inputs = (FEATURES,)
    n_auxiliary = 1

    def results(self, features: Spec) -> Results:
        shape = self.links.n_outputs, features.shape[1]
        return (shape, features.dtype), (shape, "int32") if self.mode == "max" else None

    def forward(self, frame: Frame) -> None:
        self.links.reduce(frame, self.mode)

    def saved(self, inputs: Arrays, results: Arrays) -> Arrays:
        return results[1:]

    def backward(self, gradients: Arrays, saved: Arrays, shapes: Shapes, wanted: Flags) -> Arrays:
        return apply(ReduceBackward(self.links, self.mode), *gradients, *saved)


class ReduceBackward(Operation):
    links: RowMap
    mode: str

    inputs = GRADIENT, Input("winners", optional=True)

    def results(self, gradient: Spec, winners: Spec | None) -> Results:
        return (((self.links.n_inputs, gradient.shape[1]), gradient.dtype),)

    def forward(self, frame: Frame) -> None:
        self.links.reduce_backward(frame, self.mode)


class ReduceSharingTies(Reduce):
    """A maximum whose gradient goes, whole, to every row that attains it."""

    def saved(self, inputs: Arrays, results: Arrays) -> Arrays:
        # The maxima are found again, so that an in-place ReLU may follow.
        return inputs

    def backward(self, gradients: Arrays, saved: Arrays, shapes: Shapes, wanted: Flags) -> Arrays:
        maxima = apply(Reduce(self.links, "max"), *saved)[0]
        return apply(ShareMaxima(self.links), *saved, maxima, *gradients)


class ShareMaxima(Operation):
    links: RowMap

    inputs = Input("features"), Input("maxima"), GRADIENT

    def results(self, features: Spec, maxima: Spec, gradient: Spec) -> Results:
        return (like(features),)

    def forward(self, frame: Frame) -> None:
        self.links.share_maxima(frame)


class Rectified(NamedTuple):
    """Stands for the result of `NormalizeMeasuredRows` with a ReLU, on these inputs."""

    features: Any
    statistics: Any
    residual: Any


def lists_pairs_for(weight: object) -> bool:
    """Whether a forward pass should list the pairs that the weight's gradient will need.

    That waits for the GPU once for each map. In the backward pass, the wait would be for all the
    work queued by then.
    """
    return _core.wanted_gradients((weight,)) is not None


class Convolve(Operation):
    """A weight of two axes is channel-wise. `rectifier` is "none", "relu" or "leaky_relu"."""

    links: RowMap
    is_channelwise: bool
    rectifier: str
    allows_tf32: bool
    lists_pairs: bool = False

    inputs = (
        FEATURES,
        Input("weight", ("...", "outputs"), differentiable=True),
        Input("bias", differentiable=True, optional=True),
    )
    follows_autocast = True

    def results(self, features: Spec, weight: Spec, bias: Spec | None) -> Results:
        return (((self.links.n_outputs, weight.shape[-1]), features.dtype),)

    def forward(self, frame: Frame) -> None:
        self.links.convolve(frame, self.rectifier, self.allows_tf32, None, self.lists_pairs)

    def rounded_by_autocast(self, dtypes: Sequence[str | None]) -> Flags:
        # The matrix kernels round f32 weights as they lay them out, which saves a pass each way.
        casts_weight = self.is_channelwise or dtypes[1] != "float32"
        return True, casts_weight, casts_weight

    def saved(self, inputs: Arrays, results: Arrays) -> Arrays:
        return *inputs, None if self.rectifier == "none" else results[0]

    def backward(self, gradients: Arrays, saved: Arrays, shapes: Shapes, wanted: Flags) -> Arrays:
        features, weight, bias, rectified = saved
        if rectified is not None:
            # A rectifier's result has the sign of its argument.
            gradients = apply(ActivateBackward(self.rectifier), rectified, *gradients)
        if type(features) is Rectified:
            # The features are made again in the room for their gradient.
            again = ConvolveRectifiedBackward(self.links, self.allows_tf32, (True, *wanted[1:]))
            return apply(again, features.features, weight, bias, gradients[0], *features[1:])
        operation = ConvolveBackward(self.links, self.allows_tf32, tuple(wanted))
        return apply(operation, features, weight, bias, gradients[0])


class ConvolveBackward(Operation):
    links: RowMap
    allows_tf32: bool
    wanted: tuple[bool, ...]

    inputs: ClassVar[tuple[Input, ...]] = (
        Input("features"),
        Input("weight"),
        Input("bias", optional=True),
        GRADIENT,
    )

    def results(self, features: Spec, weight: Spec, bias: Spec, *others: object) -> Results:
        return (
            like(features) if self.wanted[0] else None,
            like(weight) if self.wanted[1] else None,
            like(bias) if self.wanted[2] else None,
        )

    def forward(self, frame: Frame) -> None:
        self.links.convolve_backward(frame, self.allows_tf32)


class ConvolveRectifiedBackward(ConvolveBackward):
    """The features are given as the three parts of a `Rectified`."""

    inputs = *ConvolveBackward.inputs, Input("statistics"), Input("residual", optional=True)


class ConvolveOutputsFirst(Operation):
    """The weight is ``(outputs, *kernel, inputs)``, which the kernels read where it lies."""

    links: RowMap
    kernel: tuple[int, ...]
    allows_tf32: bool
    lists_pairs: bool

    inputs = (
        FEATURES,
        Input("weight", ("...", "taps", "inputs"), differentiable=True),
        Input("bias", differentiable=True, optional=True),
    )
    follows_autocast = True

    def results(self, features: Spec, weight: Spec, bias: Spec | None) -> Results:
        return (((self.links.n_outputs, weight.shape[0]), features.dtype),)

    def forward(self, frame: Frame) -> None:
        self.links.convolve(frame, "none", self.allows_tf32, self.kernel, self.lists_pairs)

    def rounded_by_autocast(self, dtypes: Sequence[str | None]) -> Flags:
        casts_weight = dtypes[1] != "float32"
        return True, casts_weight, casts_weight

    def saved(self, inputs: Arrays, results: Arrays) -> Arrays:
        return inputs

    def backward(self, gradients: Arrays, saved: Arrays, shapes: Shapes, wanted: Flags) -> Arrays:
        operation = ConvolveOutputsFirstBackward(
            self.links, self.allows_tf32, tuple(wanted), self.kernel
        )
        return apply(operation, *saved, *gradients)


class ConvolveOutputsFirstBackward(ConvolveBackward):
    kernel: tuple[int, ...]

    def forward(self, frame: Frame) -> None:
        self.links.convolve_backward(frame, self.allows_tf32, self.kernel)


class Combine(Operation):
    """Arithmetic on two arrays of rows. Each may first be gathered along links."""

    operator: str
    left_rows: RowMap | None = None
    right_rows: RowMap | None = None

    inputs = FEATURES, Input("the second operand", differentiable=True)

    def results(self, left: Spec, right: Spec) -> Results:
        rows = left.shape[0] if self.left_rows is None else self.left_rows.n_outputs
        return (((rows, left.shape[1]), left.dtype),)

    def forward(self, frame: Frame) -> None:
        _core.combine(frame, self.operator, self.left_rows, self.right_rows)

    def saved(self, inputs: Arrays, results: Arrays) -> Arrays:
        return inputs

    def backward(self, gradients: Arrays, saved: Arrays, shapes: Shapes, wanted: Flags) -> Arrays:
        operation = CombineBackward(self.operator, self.left_rows, self.right_rows)
        return apply(operation, *saved, *gradients)


class CombineBackward(Operation):
    operator: str
    left_rows: RowMap | None
    right_rows: RowMap | None

    inputs = Input("features"), Input("the second operand"), GRADIENT

    def results(self, left: Spec, right: Spec, gradient: Spec) -> Results:
        return like(left), like(right)

    def forward(self, frame: Frame) -> None:
        _core.combine(frame, self.operator, self.left_rows, self.right_rows)


class Activate(Operation):
    kind: str

    inputs = (FEATURES,)

    def results(self, features: Spec) -> Results:
        return (like(features),)

    def forward(self, frame: Frame) -> None:
        _core.activate(frame, self.kind)

    def saved(self, inputs: Arrays, results: Arrays) -> Arrays:
        return inputs

    def backward(self, gradients: Arrays, saved: Arrays, shapes: Shapes, wanted: Flags) -> Arrays:
        return apply(ActivateBackward(self.kind), *saved, *gradients)


class ActivateBackward(Operation):
    kind: str

    inputs = Input("features"), GRADIENT

    def results(self, features: Spec, gradient: Spec) -> Results:
        return (like(features),)

    def forward(self, frame: Frame) -> None:
        _core.activate(frame, self.kind)


class JoinChannels(Operation):
    inputs = (Input("features", ROWS, differentiable=True, repeats=True),)

    def results(self, *parts: Spec) -> Results:
        return (((parts[0].shape[0], sum([part.shape[1] for part in parts])), parts[0].dtype),)

    def forward(self, frame: Frame) -> None:
        _core.join_columns(frame)

    def backward(self, gradients: Arrays, saved: Arrays, shapes: Shapes, wanted: Flags) -> Arrays:
        return apply(SplitChannels(shapes[0][0], tuple([shape[1] for shape in shapes])), *gradients)


class SplitChannels(Operation):
    rows: int
    widths: tuple[int, ...]

    inputs = (GRADIENT,)

    def results(self, gradient: Spec) -> Results:
        require_shape(gradient, "the gradient", (self.rows, sum(self.widths)))
        return tuple([((self.rows, width), gradient.dtype) for width in self.widths])

    def forward(self, frame: Frame) -> None:
        _core.split_columns(frame)


class CopyDense(Operation):
    """From rows to the cells of a dense array of `shape`, or back."""

    sites: Sites
    shape: Shape
    origin: Shape
    steps: Shape
    to_dense: bool

    inputs = (Input("features", differentiable=True),)

    def results(self, source: Spec) -> Results:
        return ((self.shape if self.to_dense else (len(self.sites), self.shape[1]), source.dtype),)

    def forward(self, frame: Frame) -> None:
        self.sites.copy_dense(frame, self.shape, self.origin, self.steps, self.to_dense)

    def backward(self, gradients: Arrays, saved: Arrays, shapes: Shapes, wanted: Flags) -> Arrays:
        way_back = CopyDense(self.sites, self.shape, self.origin, self.steps, not self.to_dense)
        return apply(way_back, *gradients)
