"""A user's own `nn.Sequential`, on fused kernels."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as modules
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from pixvox import _core
from pixvox._ops import apply, is_compiling
from pixvox.errors import ArgumentError, ArgumentTypeError
from pixvox.fields._sequential import Layer, SequentialForward, fits_gpu
from pixvox.torch._compilation import traced_by_operators
from pixvox.torch._fused_autograd import FusedForward
from pixvox.torch._precision import allows_tf32, autocast_dtype, dtype_name

# Each gives the activation's name and constant.
_ACTIVATIONS: dict[type, Callable[[Any], tuple[str, float]]] = {
    nn.ReLU: lambda _: ("ReLU", 0),
    nn.LeakyReLU: lambda layer: ("LeakyReLU", layer.negative_slope),
    nn.Softplus: lambda layer: ("Softplus", layer.beta),
    nn.Sigmoid: lambda _: ("Sigmoid", 0),
    nn.Tanh: lambda _: ("Tanh", 0),
    nn.SiLU: lambda _: ("SiLU", 0),
    nn.ELU: lambda layer: ("ELU", layer.alpha),
    nn.GELU: lambda layer: ("GELU" if layer.approximate == "none" else "TanhGELU", 0),
}
# Beyond this threshold, Softplus equals its input in float32.
_LEAST_THRESHOLD = 15
# These hooks only compute a layer's weights.
_WEIGHT_HOOKS = WeightNorm, SpectralNorm, BasePruningMethod
_DTYPES = torch.float16, torch.bfloat16, torch.float32


def _is_like(layer: Any, kind: Any) -> bool:
    """A subclass counts unless it computes something else."""
    return isinstance(layer, kind) and type(layer).forward is kind.forward


def _flattened(sequential: nn.Module, prefix: str = "") -> Iterator[tuple[str, Any]]:
    # `named_children` would skip an activation that is used twice.
    for name, layer in sequential._modules.items():
        yield prefix + name, layer
        if layer is not None and _is_like(layer, nn.Sequential):
            yield from _flattened(layer, f"{prefix}{name}.")


def _refusal(name: str, layer: object, expected: str) -> ArgumentError:
    return ArgumentError(f"layer {name} is {layer!r}; expected {expected}")


def _activation_of(name: str, layer: Any) -> tuple[str, float]:
    read = _ACTIVATIONS.get(type(layer))
    if read is None:
        kinds = ", ".join(kind.__name__ for kind in _ACTIVATIONS)
        raise _refusal(name, layer, f"Linear, Sequential, Identity or one of {kinds}")
    if type(layer) is nn.Softplus and not (layer.beta > 0 and layer.threshold >= _LEAST_THRESHOLD):
        raise _refusal(name, layer, f"a positive beta, and a threshold from {_LEAST_THRESHOLD} on")
    return read(layer)


def _is_observed(layer: nn.Module) -> bool:
    """Whether a hook, or a `forward` set on the instance, needs the layer to be called."""
    if layer._forward_hooks or layer._backward_hooks or layer._backward_pre_hooks:
        return True
    for hook in layer._forward_pre_hooks.values():
        if not isinstance(hook, _WEIGHT_HOOKS):
            return True
    return "forward" in layer.__dict__


class _Layers:
    """What a network is now. It is read at every call, since users change their layers."""

    def __init__(self, sequential: nn.Module) -> None:
        self.linears: list[nn.Linear] = []
        self.activations: list[str] = []
        self.constants: list[float] = []
        self.is_observed = bool(modules._global_forward_hooks or modules._global_forward_pre_hooks)
        for name, layer in _flattened(sequential):
            if _is_like(layer, nn.Linear):
                self._add_linear(name, layer)
            elif type(layer) is not nn.Identity and not _is_like(layer, nn.Sequential):
                activation, constant = _activation_of(name, layer)
                if not self.linears or self.activations[-1] != "None":
                    raise _refusal(name, layer, "a Linear layer before each activation")
                self.activations[-1], self.constants[-1] = activation, float(constant)
            self.is_observed = self.is_observed or _is_observed(layer)

    def _add_linear(self, name: str, layer: nn.Linear) -> None:
        if self.linears and layer.in_features not in (0, self.linears[-1].out_features):
            raise _refusal(name, layer, f"{self.linears[-1].out_features} inputs")
        self.linears.append(layer)
        self.activations.append("None")
        self.constants.append(0.0)

    def shapes(self) -> tuple[Layer, ...]:
        return tuple(
            [
                (layer.in_features, layer.out_features, layer.bias is not None, activation)
                for layer, activation in zip(self.linears, self.activations)  # noqa: B905
            ]
        )

    def parameters(self) -> list[Tensor]:
        found = []
        for layer in self.linears:
            for hook in layer._forward_pre_hooks.values():
                hook(layer, ())
            bias = layer.bias
            found += [layer.weight] if bias is None else [layer.weight, bias]
        return found


def _is_plain(x: object) -> bool:
    """Whether x holds real values, with nothing but autograd or torch.compile following them."""
    if not isinstance(x, Tensor) or x.dtype not in _DTYPES or x.layout != torch.strided:
        return False
    if x.is_nested or x.ndim == 0 or x.numel() == 0:
        return False
    return is_compiling() or not (
        type(x) not in (Tensor, nn.Parameter)
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._is_tracing()
    )


def _precision(dtype: torch.dtype, is_cuda: bool) -> str:
    is_tf32 = dtype is torch.float32 and is_cuda and allows_tf32(torch.backends.cuda.matmul)
    return "tfloat32" if is_tf32 else dtype_name(dtype)


def _choose_precision(
    layers: tuple[Layer, ...], dtype: torch.dtype, device: torch.device
) -> str | None:
    """None if PyTorch's layers are to run."""
    precision = _precision(dtype, device.type == "cuda")
    if device.type == "cuda":
        return precision if fits_gpu(layers, precision, str(device)) else None
    return precision if device.type == "cpu" and _pays_on_cpu(layers, precision) else None


def _pays_on_cpu(layers: tuple[Layer, ...], precision: str) -> bool:
    return len(layers) > 1 and precision == "float32" and all(min(n, m) for n, m, _, _ in layers)


class FusedMLP(nn.Sequential):
    """What `fuse_mlp` returns."""

    @traced_by_operators
    def forward(self, input: Tensor) -> Tensor:
        network = _Layers(self)
        operation = None if network.is_observed else _operation_for(network, input)
        if operation is None:
            y: Tensor = super().forward(input)  # type: ignore[no-untyped-call]
            return y
        inputs = input, *network.parameters()
        if is_compiling():
            y = apply(operation, *inputs)[0]
        elif torch.is_grad_enabled():
            y = FusedForward.apply(operation, *inputs)  # type: ignore[no-untyped-call]
        else:
            y = _core.run(operation, inputs)[0]
        return y


def _operation_for(network: _Layers, x: Tensor) -> SequentialForward | None:
    """None if PyTorch's layers are to run, as they do for any input that they would refuse."""
    if not network.linears or not _is_plain(x) or x.shape[-1] != network.linears[0].in_features:
        return None
    rounded = autocast_dtype(x)
    for layer in network.linears:
        stored = next(layer.parameters(), x)
        is_accepted = stored.dtype is x.dtype if rounded is None else stored.dtype in _DTYPES
        if not is_accepted or stored.device != x.device:
            return None
    layers, dtype = network.shapes(), rounded or x.dtype
    if is_compiling():
        from pixvox.torch import _graph

        precision = _graph.constant(_choose_precision, layers, dtype, x.device)
    else:
        precision = _choose_precision(layers, dtype, x.device)
    if precision is None:
        return None
    # Autocast runs Softplus in float32.
    result = torch.float32 if rounded and network.activations[-1] == "Softplus" else dtype
    return SequentialForward(layers, tuple(network.constants), precision, dtype_name(result))


def fuse_mlp(sequential: nn.Sequential) -> FusedMLP:
    """Return a module that runs all of a network's layers in one kernel.

    It shares the layers of `sequential`, so parameters, `state_dict`, weight normalisation and
    optimizers carry over. It follows autocast and TF32 as they do, and has derivatives of any
    order. A network that is too large to fuse runs as it did.

    Args:
        sequential: `Linear` layers, each followed by at most one of `ReLU`, `LeakyReLU`,
            `Softplus`, `Sigmoid`, `Tanh`, `SiLU`, `ELU` and `GELU`. Any other layer is refused.

    Example:
        >>> layers = nn.Sequential(nn.Linear(32, 64), nn.Softplus(100), nn.Linear(64, 4))
        >>> fuse_mlp(layers)(torch.rand(1000, 32)).shape
        torch.Size([1000, 4])
    """
    if not (_is_like(sequential, nn.Sequential) or isinstance(sequential, FusedMLP)):
        raise ArgumentTypeError(
            f"sequential is of type {type(sequential).__name__}; "
            "expected an nn.Sequential with no forward of its own"
        )
    _Layers(sequential)
    fused: Any = copy.copy(sequential)
    fused.__class__ = FusedMLP
    return fused  # type: ignore[no-any-return]
