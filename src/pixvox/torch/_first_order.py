import torch

from pixvox.errors import ArgumentError


def require_first_order(part: str) -> None:
    """Begin a backward pass that has no derivative itself.

    `once_differentiable` would not do: its error is skipped when the incoming gradient is a
    constant, or when only some inputs' gradients are asked for, and the missing terms count as 0.
    """
    if torch.is_grad_enabled():
        raise ArgumentError(f"create_graph is set, but pixvox.{part} has no second derivatives")
