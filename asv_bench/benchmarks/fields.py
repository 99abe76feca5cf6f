"""asv's benchmarks of pixvox.fields, on the GPU if there is one."""

import resource
from typing import ClassVar

import pixvox as pv
from pixvox import _core

from .timing import best_device, median_seconds, require_gpu
from .workloads import GRID_VARIANTS, WORKLOADS, eikonal_batches, eikonal_trainer, workload_of

VARIANTS = {
    **{
        f"{name} deterministic": {"deterministic": True}
        for name in ("image", "volume", "rays", "large", "small")
    },
    **{f"{name} no_jit": {"jit_fusion": False} for name in ("image", "mlp64", "mlp128", "mlp256")},
    **{f"mlp64 {precision}": {"precision": precision} for precision in ("bfloat16", "float32")},
    **{name: {} for name in GRID_VARIANTS},
}


class Times:
    params: ClassVar = list(WORKLOADS)
    param_names: ClassVar = ["workload"]
    unit = "seconds"
    timeout = 300

    def setup(self, name: str) -> None:
        self.device = best_device()
        self.trainer = WORKLOADS[name].trainer(self.device)
        self.batches = WORKLOADS[name].batches(self.device)

    def track_step(self, name: str) -> float:
        return median_seconds(lambda: self.trainer.step(*next(self.batches)), self.device)

    def track_inference(self, name: str) -> float:
        out = next(self.batches)[1].copy()
        field = self.trainer.field
        return median_seconds(lambda: field(next(self.batches)[0], out=out), self.device)

    def track_backward(self, name: str) -> float:
        return median_seconds(self._backward, self.device, prepare=self.trainer.optimizer_step)

    def track_optimizer_step(self, name: str) -> float:
        return median_seconds(self.trainer.optimizer_step, self.device, prepare=self._backward)

    def _backward(self) -> None:
        self.trainer.backward(*next(self.batches))


class Options:
    """What the options that trade speed for something else cost in a training step."""

    params: ClassVar = list(VARIANTS)
    param_names: ClassVar = ["variant"]
    unit = "seconds"
    timeout = 300

    def track_step(self, variant: str) -> float:
        device, workload = best_device(), workload_of(variant)
        trainer, batches = workload.trainer(device, **VARIANTS[variant]), workload.batches(device)
        return median_seconds(lambda: trainer.step(*next(batches)), device)


class Eikonal:
    """The workaround is our grid with PyTorch's network, replayed from a CUDA graph."""

    params: ClassVar = ["pixvox", "PyTorch"]
    param_names: ClassVar = ["library"]
    unit = "seconds"
    timeout = 300

    def setup(self, library: str) -> None:
        if library != "pixvox":
            require_gpu("torch")

    def track_time(self, library: str) -> float:
        device = best_device()
        trainer, batches = eikonal_trainer(device), eikonal_batches(device)
        if library == "pixvox":
            return median_seconds(lambda: trainer.step(*next(batches)), device)
        from .torch_models.fields import replayed_eikonal_workaround

        return median_seconds(replayed_eikonal_workaround(batches), device)


def _peak_bytes(device: str) -> int:
    if device == "cpu":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    pv.synchronize()
    return _core.pool_use(device)["peak"]


class Memory:
    params: ClassVar = list(WORKLOADS)
    param_names: ClassVar = ["workload"]
    unit = "bytes"
    timeout = 300

    def track_training_peak(self, name: str) -> int:
        """The model, the optimizer and the scratch, without the batches."""
        device = best_device()
        batches = WORKLOADS[name].batches(device)
        before = _peak_bytes(device)
        trainer = WORKLOADS[name].trainer(device)
        for _ in range(3):
            trainer.step(*next(batches))
        return _peak_bytes(device) - before
