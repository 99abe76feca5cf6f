"""Whether anything would notice if a PyTorch layer's work were done without calling it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn.modules import module as _modules

from pixvox.torch._compilation import HAS_OPERATORS, is_compiling

_internals: Any = torch._C
_compiler_callback: Any = getattr(
    getattr(_internals._dynamo, "eval_frame", None), "get_eval_frame_callback", None
)
_saving_hooks: Any = getattr(_internals._autograd, "_top_saved_tensors_default_hooks", None)
# A PyTorch that cannot answer these questions keeps its own layers.
CAN_REPLACE_LAYERS = HAS_OPERATORS and None not in (_compiler_callback, _saving_hooks)

_FORWARDS: dict[type, Callable[..., Any]] = {
    kind: kind.forward for kind in (nn.BatchNorm1d, nn.ReLU)
}


def is_plain_eager() -> bool:
    """Whether nothing follows PyTorch's operations but autograd's ordinary backward mode.

    That rules out compilers, tracers, modes, transforms and hooks on saved tensors. Checkpointing
    has such hooks, and needs both of its runs to save the same tensors.
    """
    return (
        CAN_REPLACE_LAYERS
        and not is_compiling()
        # Within a compiled call, some frames run as plain Python.
        and _compiler_callback() is None
        and _saving_hooks(True) is None
        and forward_ad._current_level < 0
        and not (
            _internals._len_torch_dispatch_stack()
            or _internals._is_torch_function_mode_enabled()
            or _internals._are_functorch_transforms_active()
            or _internals._is_tracing()
        )
    )


def is_plain_layer(layer: Any, kind: Any) -> bool:
    """Whether calling `layer` would run `kind.forward`, as PyTorch wrote it, and nothing else.

    `kind` is `nn.BatchNorm1d` or `nn.ReLU`.
    """
    return type(layer) is kind and kind.forward is _FORWARDS[kind] and is_unhooked(layer)


def is_unhooked(layer: nn.Module) -> bool:
    """Whether calling `layer` would run its class's `forward` and nothing else."""
    # `nn.Module` has a `__getattr__`, which makes all its attributes slow to read.
    state = layer.__dict__
    return not (
        state["_forward_hooks"]
        or state["_forward_pre_hooks"]
        or state["_backward_hooks"]
        or state["_backward_pre_hooks"]
        or _modules._global_forward_hooks
        or _modules._global_forward_pre_hooks
        or _modules._global_backward_hooks
        or _modules._global_backward_pre_hooks
        or "forward" in state
    )
