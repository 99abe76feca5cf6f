"""A table of a model's layers."""

from typing import Any

import torch
from torch import nn


def _shapes(output: Any) -> Any:
    if isinstance(output, list | tuple):
        return [_shapes(part) for part in output]
    return list(output.shape) if hasattr(output, "shape") else None


def minkowski_summary_string(model: nn.Module, summary_input: Any) -> tuple[str, tuple[int, int]]:
    """Run `model` once. Return a line for each call of a layer, and what `summary` does."""
    lines = [("Layer", "Output shape", "Parameters")]

    def add_line(layer: nn.Module, inputs: Any, output: Any) -> None:
        own = sum(parameter.numel() for parameter in layer.parameters(recurse=False))
        lines.append((f"{type(layer).__name__}-{len(lines)}", str(_shapes(output)), f"{own:,}"))

    layers = [layer for layer in model.modules() if not isinstance(layer, nn.Sequential)]
    hooks = [layer.register_forward_hook(add_line) for layer in layers]
    try:
        with torch.no_grad():
            model(summary_input)
    finally:
        for hook in hooks:
            hook.remove()

    total = sum(parameter.numel() for parameter in model.parameters())
    trainable = sum(each.numel() for each in model.parameters() if each.requires_grad)
    first, second, third = (max(map(len, column)) for column in zip(*lines, strict=True))
    table = [f"{name:{first}}  {shape:{second}}  {own:>{third}}" for name, shape, own in lines]
    totals = f"{total:,} parameters, of which {trainable:,} are trainable"
    return "\n".join([*table, totals]), (total, trainable)


def summary(model: nn.Module, summary_input: Any) -> tuple[int, int]:
    """Print each layer's output shape, and return the numbers of all and trainable parameters."""
    table, counts = minkowski_summary_string(model, summary_input)
    print(table)
    return counts
