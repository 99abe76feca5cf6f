"""Show the versions and devices that pixvox finds, or describe a model."""

import argparse
import importlib
import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

import pixvox
from pixvox import _core, _jit, _nvidia, _nvrtc
from pixvox._core import cpu_thread_count, readable_size
from pixvox._files import quoted
from pixvox.detect import _cudnn_backend
from pixvox.fields import _model_file
from pixvox.fields._native import build_model
from pixvox.radiance import _model_file as _radiance_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", nargs="?", help="a saved field or radiance field")


def _version(version: tuple[int, int] | None) -> str:
    return "none" if version is None else f"{version[0]}.{version[1]}"


def _memory(device: str) -> str:
    memory = pixvox.memory_info(device)
    total, free, used = map(readable_size, (memory.total, memory.free, memory.used))
    return f"{total} total, {free} free, {used} used"


def _print_section(title: str, rows: dict[str, object]) -> None:
    print(title)
    for label, value in rows.items():
        print(f"  {label:<25}{value}")


def _print_field(path: str) -> None:
    saved = _model_file.read(path)
    model = build_model(saved.n_input_dims, saved.encoding, saved.network, saved.n_output_dims)
    rows: dict[str, object] = {
        "inputs": saved.n_input_dims,
        "outputs": saved.n_output_dims,
        "encoding": json.dumps(saved.encoding.to_json()),
        "network": json.dumps(saved.network.to_json()),
        "parameters": f"{saved.params.size:,} ({readable_size(saved.params.nbytes)}), "
        f"of which {model.n_matrix_params:,} are the network's",
        "precision on a GPU": saved.precision,
        "deterministic": "yes" if saved.deterministic else "no",
        # JSON escapes control characters, which a terminal would interpret.
        "metadata": json.dumps(saved.metadata),
    }
    if saved.max_level is not None:
        rows["max_level"] = saved.max_level.squeeze()
    _print_section(quoted(path), rows)


def _vector(values: Iterable[float]) -> str:
    return ", ".join(f"{value:.9g}" for value in values)


def _print_radiance_field(path: str) -> None:
    saved = _radiance_file.read(path)
    bounds, layout, view = (
        saved.description.bounds,
        saved.description.layout,
        saved.description.view,
    )
    rows: dict[str, object] = {
        "kind": "radiance field",
        "centre": _vector(bounds.centre),
        "radius": f"{bounds.radius:.9g}",
        "levels": bounds.levels,
        "up": _vector(round(value, 4) + 0.0 for value in bounds.up),
        "encoding": json.dumps(layout.grid().to_json()),
        "parameters": f"{saved.params.size:,} ({readable_size(saved.params.nbytes)}), "
        f"of which {_core.n_radiance_weights:,} are the networks'",
        "occupancy grid": f"{layout.cells} cells a side, "
        f"{np.unpackbits(saved.occupancy).mean():.1%} occupied",
        "step of a ray": f"{layout.step * bounds.radius:.3g}",
        "camera": f"{view.width}x{view.height}, at {_vector(view.pose[:, 3])}",
        "photographed around": f"{math.degrees(saved.description.span):.0f} degrees",
        "metadata": json.dumps(saved.metadata),
    }
    _print_section(quoted(path), rows)


def _import_torch() -> tuple[Any, str]:
    try:
        torch = importlib.import_module("torch")
    except (ImportError, OSError) as error:
        return None, f"none ({error})"
    built_for = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU alone"
    return torch, f"{torch.__version__}, built for {built_for}"


def _describe_nvrtc() -> str:
    if nvrtc := _nvrtc.find():
        return f"{_version(nvrtc.version)}, {nvrtc.library.path}"
    return "none"


def _describe_cudnn() -> str:
    try:
        cudnn = _cudnn_backend.find()
    except pixvox.DeviceError as error:
        return f"none ({error})"
    return f"{_version(cudnn.version)} for CUDA {cudnn.cuda_major}, {cudnn.library.path}"


def _obstacles(torch: Any) -> Iterator[str]:
    """Yield what keeps this machine from the fastest kernels."""
    if reason := _core.why_no_usable_gpu():
        yield reason
        return
    if not _jit.is_available():
        yield _jit.MISSING
    gpu = _core.gpu_properties("cuda")
    capability = gpu["real_capability"]
    if gpu["compute_capability"] != capability:
        yield "PIXVOX_PLAN_AS is set"
    if not any(built // 10 == capability // 10 for built in _core.built_capabilities()):
        own = _version(divmod(capability, 10))
        yield f"this build is for older cards; install the wheel, or add {own} to PIXVOX_CUDA_ARCHS"
    if torch is not None and not torch.cuda.is_available():
        yield "PyTorch cannot use the GPU; it needs a build for a CUDA that the driver supports"


def _print_gpus() -> None:
    if not pixvox.device_count():
        print(f"No GPU: {_core.why_no_gpu()}.")
    for index in range(pixvox.device_count()):
        device = f"cuda:{index}"
        try:
            gpu, memory = pixvox.device_info(device), _memory(device)
        except pixvox.PixvoxError as error:
            print(f"{device} cannot be used: {error}")
            continue
        granularity = gpu.virtual_memory_granularity
        _print_section(
            f"{device}: {gpu.name}",
            {
                "compute capability": _version(gpu.compute_capability),
                "multiprocessors": gpu.multiprocessors,
                "shared memory per block": readable_size(gpu.shared_memory_per_block),
                "registers per block": gpu.registers_per_block,
                "virtual memory": f"in units of {readable_size(granularity)}"
                if granularity
                else "not supported",
                "memory": memory,
            },
        )


def run(options: argparse.Namespace) -> int:
    if options.model is not None:
        is_radiance = _model_file.format_of(options.model) == _radiance_file.FORMAT
        (_print_radiance_field if is_radiance else _print_field)(options.model)
        return 0
    # First, so that the libraries that it loads are the ones found, as in a user's program.
    torch, torch_text = _import_torch()
    versions, nvrtc = pixvox.cuda_versions(), _nvrtc.find()
    built = (_version(divmod(each, 10)) for each in _core.built_capabilities())
    _print_section(
        f"pixvox {pixvox.__version__}",
        {
            "built for": ", ".join(built),
            "CUDA runtime": _version(versions.runtime),
            "CUDA driver": _version(versions.driver),
            "NVRTC": _describe_nvrtc(),
            "CUDA headers": (nvrtc and nvrtc.headers) or "none",
            "cuDNN": _describe_cudnn(),
            "cuBLAS": cublas.path if (cublas := _nvidia.find_cublas()) else "none",
            "PyTorch": torch_text,
        },
    )
    _print_section("cpu", {"threads": cpu_thread_count(), "memory": _memory("cpu")})
    _print_gpus()
    obstacles = [f"\n  {obstacle}" for obstacle in _obstacles(torch)]
    print(f"The fastest path is {'not in use:' if obstacles else 'in use.'}{''.join(obstacles)}")
    return 0
