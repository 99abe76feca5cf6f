"""From the outputs of each level's head to the layout that the loss and the decoder take."""

from collections.abc import Sequence

from pixvox import _core
from pixvox._arguments import counts, integer, items
from pixvox._typing import ArrayT
from pixvox.errors import ArgumentError


def _for_each_level(anchors_per_cell: Sequence[int], levels: int) -> tuple[int, ...]:
    given = counts(anchors_per_cell, "anchors_per_cell")
    if len(given) != levels:
        raise ArgumentError(f"anchors_per_cell is {given}; expected one for each of {levels} heads")
    return given


def join_heads(
    heads: Sequence[ArrayT], anchors_per_cell: Sequence[int], widths: Sequence[int]
) -> tuple[ArrayT, ...]:
    """Put all levels' anchors in one row, in the order of `default_boxes`.

    Args:
        heads: Each level's ``(images, height, width, channels)``, in f16, bf16 or f32. With A
            anchors a cell, channel ``k * A + a`` is value k of anchor a. The rest is padding.
        anchors_per_cell: For each level.
        widths: How an anchor's values are split up, such as ``(classes, 4)``.

    Returns:
        For each width, ``(images, width, anchors)``: what ``anchors_last=True`` takes.
    """
    given = items(heads, "heads")
    levels = _for_each_level(anchors_per_cell, len(given))
    return _core.join_heads(given, levels, counts(widths, "widths"))


def join_heads_backward(
    gradients: Sequence[ArrayT], shapes: Sequence[Sequence[int]], anchors_per_cell: Sequence[int]
) -> tuple[ArrayT, ...]:
    """Return the gradients of heads of these shapes, given those of `join_heads`' results."""
    given = items(gradients, "gradients")
    if not given:
        raise ArgumentError("gradients is empty; expected one for each width")
    sizes = [
        tuple(integer(size, "shapes") for size in items(shape, "shapes"))
        for shape in items(shapes, "shapes")
    ]
    if any(len(shape) != 4 for shape in sizes):
        raise ArgumentError(
            f"shapes is {sizes}; expected (images, height, width, channels) for each"
        )
    return _core.join_heads_backward(given, sizes, _for_each_level(anchors_per_cell, len(sizes)))
