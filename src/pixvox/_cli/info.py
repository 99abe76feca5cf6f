"""Show the versions and devices that pixvox finds."""

import argparse

import pixvox
from pixvox._core import cpu_thread_count, readable_size, why_no_gpu


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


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


def run(options: argparse.Namespace) -> int:
    versions = pixvox.cuda_versions()
    _print_section(
        f"pixvox {pixvox.__version__}",
        {"CUDA runtime": _version(versions.runtime), "CUDA driver": _version(versions.driver)},
    )
    _print_section("cpu", {"threads": cpu_thread_count(), "memory": _memory("cpu")})
    if not pixvox.device_count():
        print(f"No GPU: {why_no_gpu()}.")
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
    return 0
