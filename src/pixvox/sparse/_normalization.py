"""Batch norm and instance norm."""

from typing import Any

from pixvox import _core
from pixvox._arguments import fraction, number, require_running_statistics
from pixvox._core import Frame, RowMap
from pixvox._ops import (
    Arrays,
    Flags,
    Input,
    Operation,
    Results,
    Shapes,
    Spec,
    apply,
    inspected,
    like,
)
from pixvox._typing import AnyArray
from pixvox.sparse._convolution import Activation, TensorT, checked_activation
from pixvox.sparse._maps import batch_links
from pixvox.sparse._norm_operations import NormalizeRows
from pixvox.sparse._operations import FEATURES, GRADIENT, ROWS, Activate, Combine
from pixvox.sparse._rows import require_same_key
from pixvox.sparse._tensor import SparseTensor, require_tensor
from pixvox.sparse._tracing import on_known_sites


def _arithmetic_dtype(features: Spec) -> str:
    return "float64" if features.dtype == "float64" else "float32"


class Normalize(Operation):
    """Its second result is each group's mean and inverse deviation."""

    # Each row's group, or None if there is only one.
    groups: RowMap | None
    eps: float
    training: bool = True
    momentum: float = 0.0

    inputs = (
        FEATURES,
        Input("weight", differentiable=True, optional=True),
        Input("bias", differentiable=True, optional=True),
        Input("running_mean", optional=True, updated=True),
        Input("running_var", optional=True, updated=True),
    )
    n_auxiliary = 1

    @property
    def updates(self) -> bool:
        return self.training

    def results(self, features: Spec, *others: object) -> Results:
        count = 1 if self.groups is None else self.groups.n_inputs
        return like(features), ((count, 2, features.shape[1]), _arithmetic_dtype(features))

    def forward(self, frame: Frame) -> None:
        _core.normalize(frame, self.groups, self.training, self.eps, self.momentum)

    def saved(self, inputs: Arrays, results: Arrays) -> Arrays:
        return *inputs[:2], results[1]

    def backward(self, gradients: Arrays, saved: Arrays, shapes: Shapes, wanted: Flags) -> Arrays:
        return apply(NormalizeBackward(self.groups, self.training), *saved, *gradients)


class NormalizeBackward(Operation):
    groups: RowMap | None
    training: bool

    inputs = Input("features", ROWS), Input("weight", optional=True), Input("statistics"), GRADIENT

    def results(self, features: Spec, *others: object) -> Results:
        per_channel = features.shape[1:], _arithmetic_dtype(features)
        return like(features), per_channel, per_channel

    def forward(self, frame: Frame) -> None:
        _core.normalize_backward(frame, self.groups, self.training)


def suits_fused_norm(features: Any) -> bool:
    found = inspected(features, "features")
    has_values = len(found.shape) == 2 and found.shape[0] > 1 and found.shape[1] > 0
    return has_values and found.dtype in ("float32", "float16", "bfloat16")


@on_known_sites
def counted_batch_norm(
    x: TensorT,
    weight: Any,
    bias: Any,
    residual: SparseTensor[Any] | None,
    running_mean: Any,
    running_var: Any,
    batches: Any,
    activation: Activation | None,
    training: bool,
    momentum: float,
    eps: float,
    out: Any = None,
) -> TensorT:
    """`batch_norm`. In training it adds 1 to `batches`, which only `suits_fused_norm` allows."""
    require_tensor(x)
    eps, momentum = number(eps, "eps", 0), fraction(momentum, "momentum")
    require_running_statistics(running_mean, running_var, training)
    activation, training, added = checked_activation(activation), bool(training), None
    if residual is not None:
        require_tensor(residual, "residual")
        require_same_key(x, residual)
        added = residual.features
    running = running_mean, running_var
    if suits_fused_norm(x.features):
        fused = NormalizeRows(activation == "relu", training, momentum, eps)
        activation = None if fused.rectifies else activation
        arrays = x.features, weight, bias, added, *running, batches
        y = apply(fused, *arrays, out=None if activation else out)[0]
    else:
        plain, is_last = Normalize(None, eps, training, momentum), added is None and not activation
        y = apply(plain, x.features, weight, bias, *running, out=out if is_last else None)[0]
        if added is not None:
            y = apply(Combine("add"), y, added, out=None if activation else out)[0]
    return x._like(apply(Activate(activation), y, out=out)[0] if activation else y, x.key)


def batch_norm(
    x: TensorT,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    running_mean: AnyArray | None = None,
    running_var: AnyArray | None = None,
    residual: SparseTensor[Any] | None = None,
    activation: Activation | None = None,
    training: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    out: AnyArray | None = None,
) -> TensorT:
    """Normalise each channel over all rows, scale and shift it, add `residual`, then activate.

    All four arrays are ``(channels,)`` and f32, or f64 for f64 features. In training, the running
    statistics move in place towards this tensor's, if it has two rows or more. Out of training,
    they take the place of this tensor's.

    Args:
        residual: A tensor with the key, the channels and the dtype of `x`.
        activation: In 16 or 32 bits, the residual and "relu" are part of the norm's one kernel.
            The others take a second pass.

    Returns:
        A tensor on the same sites, whose features have the same shape and dtype.

    Example:
        >>> x = sparse.SparseTensor(np.float32([[1], [3]]), np.int32([[0, 4], [0, 5]]))
        >>> sparse.batch_norm(x, residual=x, activation="relu", eps=0).features.tolist()
        [[0.0], [4.0]]
    """
    running = running_mean, running_var, None
    return counted_batch_norm(
        x, weight, bias, residual, *running, activation, training, momentum, eps, out
    )


@on_known_sites
def instance_norm(
    x: TensorT,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    eps: float = 1e-8,
    out: AnyArray | None = None,
) -> TensorT:
    """As `batch_norm` in training, for each batch index on its own.

    Returns:
        A tensor on the same sites, whose features have the same shape and dtype.
    """
    require_tensor(x)
    operation = Normalize(batch_links(x.manager, x.key)[1], number(eps, "eps", 0))
    return x._like(apply(operation, x.features, weight, bias, None, None, out=out)[0], x.key)
