"""PyTorch's switches for lower precision."""

from typing import Any

import torch
from torch import Tensor

# Until 2.4, each kind of device had functions of its own.
_NAMES_DEVICES = torch.__version__ >= "2.4"
# The switches cannot be asked: old ones raise an AssertionError for a name that they lack.
_NAMES_PRECISIONS = hasattr(torch._C, "_get_fp32_precision_getter")
_is_any_autocast_enabled = torch._C._is_any_autocast_enabled


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def autocast_dtype(tensor: object) -> torch.dtype | None:
    """Return what autocast would round the tensor to, or None if it would leave it alone."""
    if (
        not (_is_any_autocast_enabled() and isinstance(tensor, Tensor))
        or tensor.dtype is torch.float64
    ):
        return None
    if _NAMES_DEVICES:
        device_type = "cuda" if tensor.is_cuda else "cpu"
        is_cast = torch.is_autocast_enabled(device_type)
        return torch.get_autocast_dtype(device_type) if is_cast else None
    if tensor.is_cuda:
        return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else None
    return torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else None


def allows_tf32(backend: Any) -> bool:
    # `allow_tf32` raises once its successor has been set, and both set the successor.
    return bool(backend.fp32_precision == "tf32" if _NAMES_PRECISIONS else backend.allow_tf32)


def cudnn_switches() -> tuple[bool, bool, bool]:
    """Return whether to benchmark, to be deterministic and to allow TF32."""
    cudnn = torch.backends.cudnn
    is_deterministic = cudnn.deterministic or torch.are_deterministic_algorithms_enabled()
    return cudnn.benchmark, is_deterministic, allows_tf32(getattr(cudnn, "conv", cudnn))
