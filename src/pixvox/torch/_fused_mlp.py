"""A user's own `nn.Sequential`, on fused kernels."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as modules
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from pixvox._ops import apply, is_compiling
from pixvox.errors import ArgumentError, ArgumentTypeError
from pixvox.fields._sequential import Layer, SequentialForward, fits_gpu
from pixvox.torch._compilation import traced_by_operators
from pixvox.torch._fused_autograd import fused_forward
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
_TENSORS = Tensor, nn.Parameter
_LEAST_CPU_ROWS = 1 << 14
_CPU_ACTIVATIONS = "None", "ReLU", "LeakyReLU"


def _is_like(layer: Any, kind: Any) -> bool:
    """A subclass counts unless it computes something else."""
    return isinstance(layer, kind) and type(layer).forward is kind.forward


def _refusal(name: str, layer: object, expected: str) -> ArgumentError:
    return ArgumentError(f"layer {name} is {layer!r}; expected {expected}")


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
        self.shapes: list[Layer] = []
        self.constants: list[float] = []
        self.is_observed = bool(modules._global_forward_hooks or modules._global_forward_pre_hooks)
        self._add_children(sequential, "")

    def _add_children(self, sequential: nn.Module, prefix: str) -> None:
        layer: Any
        # `named_children` would skip an activation that is used twice.
        for name, layer in sequential._modules.items():
            if type(layer) in _ACTIVATIONS:
                self._add_activation(prefix + name, layer)
            elif _is_like(layer, nn.Linear):
                self._add_linear(prefix + name, layer)
            elif _is_like(layer, nn.Sequential) or type(layer) is FusedMLP:
                self._add_children(layer, f"{prefix}{name}.")
            elif type(layer) is not nn.Identity:
                kinds = ", ".join(kind.__name__ for kind in _ACTIVATIONS)
                raise _refusal(prefix + name, layer, f"Linear, Sequential, Identity, {kinds}")
            self.is_observed = self.is_observed or _is_observed(layer)

    def _add_linear(self, name: str, layer: nn.Linear) -> None:
        # A lazy layer has no inputs until it has run.
        if self.shapes and layer.in_features not in (0, self.shapes[-1][1]):
            raise _refusal(name, layer, f"{self.shapes[-1][1]} inputs")
        has_bias = "bias" not in layer._parameters or layer._parameters["bias"] is not None
        self.linears.append(layer)
        self.shapes.append((layer.in_features, layer.out_features, has_bias, "None"))
        self.constants.append(0.0)

    def _add_activation(self, name: str, layer: Any) -> None:
        if type(layer) is nn.Softplus and (layer.beta <= 0 or layer.threshold < _LEAST_THRESHOLD):
            raise _refusal(name, layer, f"a positive beta and a threshold from {_LEAST_THRESHOLD}")
        if not self.shapes or self.shapes[-1][3] != "None":
            raise _refusal(name, layer, "a Linear layer before each activation")
        activation, constant = _ACTIVATIONS[type(layer)](layer)
        self.shapes[-1], self.constants[-1] = (*self.shapes[-1][:3], activation), float(constant)

    def parameters(self) -> list[Any]:
        found = []
        for layer, (_, _, has_bias, _) in zip(self.linears, self.shapes):  # noqa: B905
            for hook in layer._forward_pre_hooks.values():
                hook(layer, ())
            found += [layer.weight, layer.bias] if has_bias else [layer.weight]
        return found


def _is_plain(x: object) -> bool:
    """Whether x holds real values, with nothing but autograd or torch.compile following them."""
    if not isinstance(x, Tensor) or x.dtype not in _DTYPES or x.layout != torch.strided:
        return False
    if x.is_nested or x.ndim == 0 or x.numel() == 0:
        return False
    return is_compiling() or not (
        type(x) not in _TENSORS
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._is_tracing()
    )


def _gpu_precision(layers: tuple[Layer, ...], dtype: torch.dtype, index: int) -> str | None:
    is_tf32 = dtype is torch.float32 and allows_tf32(torch.backends.cuda.matmul)
    precision = "tfloat32" if is_tf32 else dtype_name(dtype)
    return precision if fits_gpu(layers, precision, index) else None


def _pays_on_cpu(layers: tuple[Layer, ...], rows: int) -> bool:
    """PyTorch is faster while its activations stay in cache, and at exponentials."""
    return rows >= _LEAST_CPU_ROWS and all(layer[3] in _CPU_ACTIVATIONS for layer in layers)


def _precision(layers: tuple[Layer, ...], x: Tensor, dtype: torch.dtype) -> str | None:
    """None if PyTorch's layers are to run."""
    if len(layers) < 2 or x.shape[-1] != layers[0][0] or any(0 in each[:2] for each in layers):
        return None
    if x.is_cuda and is_compiling():
        from pixvox.torch import _graph

        return _graph.constant(_gpu_precision, layers, dtype, x.device.index)
    if x.is_cuda:
        return _gpu_precision(layers, dtype, x.get_device())
    is_taken = x.device.type == "cpu" and dtype is torch.float32
    return "float32" if is_taken and _pays_on_cpu(layers, x.numel() // layers[0][0]) else None


def _fused_call(network: _Layers, x: Tensor) -> tuple[SequentialForward, list[Tensor]] | None:
    """None if PyTorch's layers are to run, as they do for any input that they would refuse."""
    if network.is_observed or not _is_plain(x):
        return None
    layers, rounded = tuple(network.shapes), autocast_dtype(x)
    precision = _precision(layers, x, rounded or x.dtype)
    if precision is None:
        return None
    parameters, device, dtypes = network.parameters(), x.device, _DTYPES if rounded else [x.dtype]
    for each in parameters:
        if type(each) not in _TENSORS or each.dtype not in dtypes or each.device != device:
            return None
    # Autocast runs Softplus in float32.
    result = torch.float32 if rounded and layers[-1][3] == "Softplus" else rounded or x.dtype
    operation = SequentialForward(layers, tuple(network.constants), precision, dtype_name(result))
    return operation, parameters


class FusedMLP(nn.Sequential):
    """What `fuse_mlp` returns."""

    @traced_by_operators
    def forward(self, input: Tensor) -> Tensor:
        call = _fused_call(_Layers(self), input)
        y: Tensor
        if call is None:
            y = super().forward(input)  # type: ignore[no-untyped-call]
        elif torch.is_grad_enabled() and not is_compiling():
            y = fused_forward(call[0], input, *call[1])
        else:
            y = apply(call[0], input, *call[1])[0]
        return y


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
