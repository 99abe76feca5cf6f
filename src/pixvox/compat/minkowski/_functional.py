"""`torch.nn.functional` on the rows of a tensor or a field."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import functional

from pixvox.compat.minkowski._rows import Rows, RowsT, map_rows


def _wrap_tensor(input: RowsT, F: Tensor) -> RowsT:
    return input._with(F)


def _on_rows(function: Callable[..., Tensor]) -> Callable[..., Any]:
    def on_rows(input: Rows, *args: Any, **kwargs: Any) -> Any:
        return map_rows(input, function, *args, **kwargs)

    on_rows.__name__ = on_rows.__qualname__ = function.__name__
    return on_rows


def _as_loss(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def loss(input: Rows, target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return function(input.F, target, *args, **kwargs)

    loss.__name__ = loss.__qualname__ = function.__name__
    return loss


elu = _on_rows(functional.elu)
selu = _on_rows(functional.selu)
celu = _on_rows(functional.celu)
gelu = _on_rows(functional.gelu)
silu = _on_rows(functional.silu)
relu = _on_rows(functional.relu)
relu6 = _on_rows(functional.relu6)
prelu = _on_rows(functional.prelu)
rrelu = _on_rows(functional.rrelu)
leaky_relu = _on_rows(functional.leaky_relu)
hardshrink = _on_rows(functional.hardshrink)
hardsigmoid = _on_rows(functional.hardsigmoid)
hardtanh = _on_rows(functional.hardtanh)
hardswish = _on_rows(functional.hardswish)
softplus = _on_rows(functional.softplus)
softshrink = _on_rows(functional.softshrink)
softsign = _on_rows(functional.softsign)
softmin = _on_rows(functional.softmin)
softmax = _on_rows(functional.softmax)
sigmoid = _on_rows(functional.sigmoid)
logsigmoid = _on_rows(functional.logsigmoid)
tanh = _on_rows(functional.tanh)
tanhshrink = _on_rows(functional.tanhshrink)
threshold = _on_rows(functional.threshold)
log_softmax = _on_rows(functional.log_softmax)
dropout = _on_rows(functional.dropout)
alpha_dropout = _on_rows(functional.alpha_dropout)
glu = _on_rows(functional.glu)
gumbel_softmax = _on_rows(functional.gumbel_softmax)
batch_norm = _on_rows(functional.batch_norm)
normalize = _on_rows(functional.normalize)
linear = _on_rows(functional.linear)

binary_cross_entropy = _as_loss(functional.binary_cross_entropy)
binary_cross_entropy_with_logits = _as_loss(functional.binary_cross_entropy_with_logits)
cross_entropy = _as_loss(functional.cross_entropy)
hinge_embedding_loss = _as_loss(functional.hinge_embedding_loss)
huber_loss = _as_loss(functional.huber_loss)
kl_div = _as_loss(functional.kl_div)
l1_loss = _as_loss(functional.l1_loss)
mse_loss = _as_loss(functional.mse_loss)
multi_margin_loss = _as_loss(functional.multi_margin_loss)
multilabel_margin_loss = _as_loss(functional.multilabel_margin_loss)
multilabel_soft_margin_loss = _as_loss(functional.multilabel_soft_margin_loss)
nll_loss = _as_loss(functional.nll_loss)
poisson_nll_loss = _as_loss(functional.poisson_nll_loss)
smooth_l1_loss = _as_loss(functional.smooth_l1_loss)
soft_margin_loss = _as_loss(functional.soft_margin_loss)
