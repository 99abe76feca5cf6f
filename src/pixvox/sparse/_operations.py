"""Each pass over features, paired with its backward pass."""

from collections.abc import Sequence
from typing import Any

from pixvox import _core
from pixvox._core import RowMap, Sites
from pixvox.sparse._derivatives import Operation, inspected
from pixvox.sparse._window import Axes

Arrays = Sequence[Any]
Flags = Sequence[bool]

# These need no pass of their own after a convolution.
RECTIFIERS = ("relu", "leaky_relu")


class Gather(Operation):
    def __init__(self, links: RowMap) -> None:
        self.links = links

    def forward(self, *inputs: Any) -> Any:
        return self.links.gather(inputs[0])

    def backward(self, gradient: Any, inputs: Arrays, output: Any, wanted: Flags) -> Arrays:
        return (self.links.reduce_backward(gradient, "sum", None),)


class Reduce(Operation):
    def __init__(self, links: RowMap, mode: str) -> None:
        self.links, self.mode = links, mode

    def forward(self, *inputs: Any) -> Any:
        output, self.winners = self.links.reduce(inputs[0], self.mode)
        return output

    def backward(self, gradient: Any, inputs: Arrays, output: Any, wanted: Flags) -> Arrays:
        return (self.links.reduce_backward(gradient, self.mode, self.winners),)


class Convolve(Operation):
    """Of features, a weight and a bias. A weight of two axes is channel-wise."""

    reads_inputs = True

    def __init__(
        self,
        links: RowMap,
        rectifier: str = "none",
        allows_tf32: bool = False,
        is_mixed: bool = False,
    ) -> None:
        self.links, self.rectifier = links, rectifier
        self.allows_tf32, self.is_mixed = allows_tf32, is_mixed
        self.reads_output = rectifier != "none"

    def forward(self, *inputs: Any) -> Any:
        features, weight, bias = inputs
        return self.links.convolve(
            features, weight, bias, self.rectifier, self.allows_tf32, self.is_mixed
        )

    def backward(self, gradient: Any, inputs: Arrays, output: Any, wanted: Flags) -> Arrays:
        if self.reads_output:
            gradient = _core.activate(self.rectifier, output, gradient)
        features, weight, bias = inputs
        return self.links.convolve_backward(
            features, weight, bias, gradient, self.allows_tf32, wanted
        )


class Combine(Operation):
    reads_inputs = True

    def __init__(
        self, operator: str, left: RowMap | None = None, right: RowMap | None = None
    ) -> None:
        self.operator, self.left, self.right = operator, left, right

    def forward(self, *inputs: Any) -> Any:
        return _core.combine(self.operator, inputs[0], self.left, inputs[1], self.right)[0]

    def backward(self, gradient: Any, inputs: Arrays, output: Any, wanted: Flags) -> Arrays:
        return _core.combine(self.operator, inputs[0], self.left, inputs[1], self.right, gradient)


class Activate(Operation):
    reads_inputs = True

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def forward(self, *inputs: Any) -> Any:
        return _core.activate(self.kind, inputs[0])

    def backward(self, gradient: Any, inputs: Arrays, output: Any, wanted: Flags) -> Arrays:
        return (_core.activate(self.kind, inputs[0], gradient),)


class JoinChannels(Operation):
    def forward(self, *inputs: Any) -> Any:
        output = _core.join_columns(inputs)
        self.widths = [inspected(part, "features").shape[1] for part in inputs]
        return output

    def backward(self, gradient: Any, inputs: Arrays, output: Any, wanted: Flags) -> Arrays:
        return _core.split_columns(gradient, self.widths)


class Normalize(Operation):
    """Of features, a weight and a bias."""

    reads_inputs = True

    def __init__(
        self,
        groups: RowMap | None,
        epsilon: float,
        running: tuple[Any, Any] | None = None,
        is_training: bool = True,
        momentum: float = 0,
    ) -> None:
        self.groups, self.epsilon, self.running = groups, epsilon, running
        self.is_training, self.momentum = is_training, momentum

    def forward(self, *inputs: Any) -> Any:
        features, weight, bias = inputs
        output, self.statistics = _core.normalize(
            features,
            self.groups,
            weight,
            bias,
            self.running,
            self.is_training,
            self.epsilon,
            self.momentum,
        )
        return output

    def backward(self, gradient: Any, inputs: Arrays, output: Any, wanted: Flags) -> Arrays:
        return _core.normalize_backward(
            inputs[0], self.groups, inputs[1], self.statistics, self.is_training, gradient
        )


class CopyDense(Operation):
    def __init__(
        self, sites: Sites, shape: Axes, origin: Axes, steps: Axes, to_dense: bool
    ) -> None:
        self.sites, self.grid, self.to_dense = sites, (shape, origin, steps), to_dense

    def forward(self, *inputs: Any) -> Any:
        return self.sites.copy_dense(inputs[0], *self.grid, self.to_dense)

    def backward(self, gradient: Any, inputs: Arrays, output: Any, wanted: Flags) -> Arrays:
        return (self.sites.copy_dense(gradient, *self.grid, not self.to_dense),)
