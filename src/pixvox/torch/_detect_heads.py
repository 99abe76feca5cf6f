from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.autograd import Function

from pixvox._arguments import counts
from pixvox.torch import _detect_passes as passes
from pixvox.torch._compilation import traced_by_operators
from pixvox.torch._detect_layers import channels_last
from pixvox.torch._first_order import require_first_order


class _Join(Function):
    @staticmethod
    def forward(
        ctx: Any, anchors_per_cell: Sequence[int], widths: Sequence[int], *heads: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.settings = [size for head in heads for size in head.shape], anchors_per_cell
        return tuple(passes.join_heads(list(heads), anchors_per_cell, widths))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        require_first_order("detect")
        return None, None, *passes.join_heads_backward(list(gradients), *ctx.settings)


class JoinHeads(nn.Module):
    """`pixvox.detect.join_heads`, with its arguments, on heads shaped (N, C, H, W)."""

    def __init__(self, anchors_per_cell: Sequence[int], widths: Sequence[int]) -> None:
        super().__init__()
        self.anchors_per_cell = counts(anchors_per_cell, "anchors_per_cell")
        self.widths = counts(widths, "widths")

    @traced_by_operators
    def forward(self, heads: Sequence[Tensor]) -> tuple[Tensor, ...]:
        given = [channels_last(head, f"heads[{i}]") for i, head in enumerate(heads)]
        joined: tuple[Tensor, ...] = _Join.apply(self.anchors_per_cell, self.widths, *given)  # type: ignore[no-untyped-call]
        return joined
