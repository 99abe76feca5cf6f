"""The most GPU memory that a row of the manual's table takes, beyond its inputs."""

import importlib
from typing import ClassVar

from .clouds import CLOUDS, DATA
from .detect import BOX_OPERATIONS, CONVOLUTIONS, NORMS, SUPPRESSIONS
from .fields import VARIANTS
from .timing import require_gpu, unless_skipped
from .workloads import WORKLOADS

# By the row's work and workload: a function of torch_models/peaks.py, and its arguments.
ROWS = {
    "Eikonal step: volume": ("eikonal",),
    "Fields through the drop-in: nerfacto": ("nerfacto",),
    "MinkUNet step: MinkUNet18 autocast": ("unet", "MinkUNet18 autocast"),
    "MinkUNet step: MinkUNet34C float32": ("unet", "MinkUNet34C float32"),
    "SSD300 step: 128 images": ("ssd",),
}
for name in WORKLOADS:
    ROWS[f"Field, inference: {name}"] = "inference", name
    ROWS[f"Drop-in step from a graph: {name}"] = "drop_in_step", name
for name, options in VARIANTS.items():
    ROWS[f"Field step with an option: {name}"] = "step", name, options
for name in BOX_OPERATIONS:
    ROWS[f"Boxes: {name}"] = "boxes", name
for name, sizes in SUPPRESSIONS.items():
    ROWS[f"NMS: {name}"] = "nms", *sizes
for name in CLOUDS:
    ROWS[f"Kernel map: {name}"] = "kernel_map", name, False
    ROWS[f"Kernel map with pair lists: {name}"] = "kernel_map", name, True
    ROWS[f"Pruning: {name}"] = "pruning", name
for both, passes in enumerate(["forward", "both ways"]):
    ROWS[f"Max pooling, {passes}: 64x150x150"] = "max_pool", both
    ROWS[f"Matching and loss, {passes}: 128 images"] = "multibox_loss", both
    for name, layer in NORMS.items():
        ROWS[f"Batch norm, {passes}: {name}"] = "batch_norm", both, *layer
    for name, layer in CONVOLUTIONS.items():
        ROWS[f"Dense convolution, {passes}: {name}"] = "convolution", both, *layer
    for name in CLOUDS:
        for channels in (32, 64, 128, 256):
            row = f"Sparse convolution, {passes}: {name}, {channels} channels"
            ROWS[row] = "sparse_convolution", both, name, channels


class Peak:
    params: ClassVar = list(ROWS)
    param_names: ClassVar = ["row"]
    unit = "bytes"
    timeout = 600

    def setup(self, *arguments: object) -> None:
        require_gpu("torch")
        if not DATA.is_dir():
            raise NotImplementedError("it needs the scans and boxes: set PIXVOX_TEST_DATA")

    def setup_cache(self) -> dict[str, int]:
        return unless_skipped(self.setup, self._measure)

    def _measure(self) -> dict[str, int]:
        peaks = importlib.import_module(".torch_models.peaks", __package__)
        return {row: getattr(peaks, name)(*given) for row, (name, *given) in ROWS.items()}

    def track_peak(self, peaks: dict[str, int], row: str) -> int:
        return peaks[row]
