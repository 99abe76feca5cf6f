"""Operators for torch.compile. Before PyTorch 2.6 there are none, and every call is eager."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

HAS_OPERATORS = torch.__version__ >= "2.6"
# PyTorch's own, which also holds under torch.export. `bool()` is False.
is_compiling: Callable[[], bool] = torch.compiler.is_compiling if HAS_OPERATORS else bool


class Operator:
    """What we use of PyTorch's, and its stand-in where there are none."""

    def __call__(self, *arguments: object) -> Any:
        raise NotImplementedError

    def register_fake(self, fake: FunctionT) -> FunctionT:
        return fake

    def register_autograd(self, *arguments: object, **options: object) -> None:
        pass


def as_operator(direct: Callable[..., Any]) -> Operator:
    if not HAS_OPERATORS:
        return Operator()
    name = f"pixvox::{direct.__name__}"
    return cast(Operator, torch.library.custom_op(name, direct, mutates_args=()))


def traced_by_operators(function: FunctionT) -> FunctionT:
    """Without operators, torch.compile is made to break its graph here."""
    return function if HAS_OPERATORS else cast(FunctionT, torch.compiler.disable(function))
