"""Base classes, and diagnostics of the installation."""

import platform
from typing import Any

import torch

import pixvox as pv
from pixvox._device import has_usable_gpu
from pixvox.compat.minkowski._kernel import KernelGenerator


class MinkowskiModuleBase(torch.nn.Module):
    pass


class MinkowskiNetwork(torch.nn.Module):
    def __init__(self, D: int) -> None:
        super().__init__()
        self.D = D


class WindowedLayer(MinkowskiModuleBase):
    kernel_generator: KernelGenerator

    def extra_repr(self) -> str:
        generator = self.kernel_generator
        return (
            f"kernel_size={generator.kernel_size}, stride={generator.kernel_stride}, "
            f"dilation={generator.kernel_dilation}"
        )


def is_cuda_available() -> bool:
    return has_usable_gpu()


def cuda_version() -> int:
    """Return the runtime's version as CUDA numbers it: 12080 for 12.8."""
    major, minor = pv.cuda_versions().runtime
    return 1000 * major + 10 * minor


cudart_version = cuda_version


def get_gpu_memory_info() -> tuple[int, int]:
    """Return the current GPU's free and total bytes, or zeros if there is none."""
    if not has_usable_gpu():
        return 0, 0
    memory = pv.memory_info("cuda")
    return memory.free, memory.total


def print_diagnostics() -> None:
    facts: dict[str, Any] = {
        "system": platform.platform(),
        "Python": platform.python_version(),
        "PyTorch": torch.__version__,
        "pixvox": pv.__version__,
        "CUDA": pv.cuda_versions(),
        "GPUs": [pv.device_info(f"cuda:{index}").name for index in range(pv.device_count())],
    }
    print("\n".join(f"{name}: {value}" for name, value in facts.items()))
