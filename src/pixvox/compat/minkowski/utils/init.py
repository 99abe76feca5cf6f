"""Initial values for kernels."""

from typing import Any

import torch

from pixvox.compat.minkowski._errors import ArgumentError


def kaiming_normal_(
    tensor: torch.Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: Any = "leaky_relu"
) -> torch.Tensor:
    """A matrix counts as ``(outputs, inputs)``, even when it is a kernel ``(inputs, outputs)``."""
    if tensor.dim() not in (2, 3) or mode not in ("fan_in", "fan_out"):
        raise ArgumentError(
            f"tensor has {tensor.dim()} axes and mode is {mode!r}; "
            "expected 2 or 3, and 'fan_in' or 'fan_out'"
        )
    shape = tensor.shape
    fans = (shape[1], shape[0]) if tensor.dim() == 2 else (shape[0] * shape[1], shape[0] * shape[2])
    return torch.nn.init.normal_(
        tensor, 0, torch.nn.init.calculate_gain(nonlinearity, a) / fans[mode == "fan_out"] ** 0.5
    )
