"""Median times: between CUDA events on a GPU, and by the clock on the CPU."""

import importlib.util
import itertools
import os
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import pixvox as pv
from pixvox import _core

Work = Callable[[], object]


def best_device() -> str:
    return "cuda" if pv.device_count() else "cpu"


def require_gpu(*modules: str) -> None:
    # Starting CUDA to ask would take longer than most cases do, which only look up a time.
    has_gpu = os.environ.get("PIXVOX_BENCH_HAS_GPU") or pv.device_count()
    if not has_gpu or not all(map(importlib.util.find_spec, modules)):
        raise NotImplementedError(f"it needs {', '.join(['a GPU', *modules])}")


def unless_skipped(setup: Work, measure: Callable[[], dict]) -> dict:
    """For a `setup_cache`: asv skips a case whose `setup` refuses, but fails one if that does."""
    try:
        setup()
    except NotImplementedError:
        return {}
    return measure()


def _nothing() -> None:
    pass


def _gpu_seconds(works: Sequence[Work], prepare: Work, repeats: int) -> list[float]:
    marks = [(pv.Event(), pv.Event()) for _ in range(repeats * len(works))]
    # The GPU is kept busy while the host queues everything, so no interval includes a wait for it.
    ballast = pv.zeros(1 << 26, device="cuda")
    for _ in range(150):
        _core.scale(ballast, 1.0)
    for (start, end), work in zip(marks, itertools.cycle(works)):
        prepare()
        start.record()
        work()
        end.record()
    return [end.seconds_since(start) for start, end in marks]


def medians_in_turn(works: Sequence[Work], prepare: Work = _nothing) -> list[float]:
    """Alternate calls on the GPU, which slows by up to a tenth once it reaches its power limit."""
    # The first round loads kernels and records graphs, which stalls the host.
    _gpu_seconds(works, prepare, 16)
    seconds = _gpu_seconds(works, prepare, 16 + 64)[16 * len(works) :]
    return [statistics.median(seconds[i :: len(works)]) for i in range(len(works))]


def _cpu_seconds(work: Work, prepare: Work, warm_up: int, repeats: int) -> list[float]:
    seconds = []
    for _ in range(warm_up + repeats):
        prepare()
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return seconds[warm_up:]


def median_seconds(work: Work, device: str, prepare: Work = _nothing) -> float:
    """Time `work`. `prepare` runs before each repeat, outside the timed interval."""
    if device == "cpu":
        return statistics.median(_cpu_seconds(work, prepare, warm_up=2, repeats=9))
    return medians_in_turn([work], prepare)[0]


def waited_seconds(work: Work, warm_up: int = 10, repeats: int = 40) -> float:
    """Wall-clock time, synchronised before and after: for work that reads a size back."""
    seconds = []
    for _ in range(warm_up + repeats):
        pv.synchronize()
        start = time.perf_counter()
        work()
        pv.synchronize()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[warm_up:])


def waited_in_turn(works: dict[Any, Work], warm_up: int = 4, repeats: int = 20) -> dict[Any, float]:
    """`waited_seconds` of several works, which alternate."""
    rounds = [
        {key: waited_seconds(work, 0, 1) for key, work in works.items()}
        for _ in range(warm_up + repeats)
    ]
    return {key: statistics.median(each[key] for each in rounds[warm_up:]) for key in works}
