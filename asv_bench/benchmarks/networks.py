"""Networks that people write in plain PyTorch, through `fuse_mlp` and as they are."""

import importlib
from typing import ClassVar, NamedTuple

from .timing import require_gpu, unless_skipped

ROWS = 1 << 18


class Case(NamedTuple):
    sizes: tuple[int, ...]
    precision: str
    bias: bool = True
    softplus: bool = False
    # Whether the loss also holds the first output's gradient, which makes the pass second-order.
    eikonal: bool = False
    # Whether ours is a `pixvox.torch.Network` of the same shape, and not `fuse_mlp`.
    is_field: bool = False


CASES = {
    "plain": Case((32, 64, 64, 4), "float16", bias=False),
    "bias": Case((32, 64, 64, 4), "float16"),
    "bf16": Case((32, 64, 64, 4), "bfloat16", bias=False),
    "f32": Case((32, 64, 64, 4), "float32"),
    "odd": Case((32, 96, 96, 96, 4), "float16", bias=False),
    "deep128": Case((48, *[128] * 4, 3), "bfloat16"),
    "deep256": Case((63, *[256] * 8, 4), "bfloat16"),
    "wide_ends": Case((131, 256, 257), "float16", softplus=True),
    "sdf64": Case((35, 64, 13), "float32", softplus=True, eikonal=True),
    "sdf256": Case((71, 256, 256, 257), "bfloat16", softplus=True, eikonal=True),
    "field512": Case((64, *[512] * 4, 4), "bfloat16", is_field=True),
}


class BothWays:
    params: ClassVar = [list(CASES), ["pixvox", "eager", "compiled"]]
    param_names: ClassVar = ["network", "library"]
    timeout = 900

    def setup(self, *arguments: object) -> None:
        require_gpu("torch")
        # A compiled module has no second derivative.
        if len(arguments) == 3 and arguments[2] == "compiled" and CASES[arguments[1]].eikonal:
            raise NotImplementedError

    def setup_cache(self) -> dict:
        def measure() -> dict:
            models = importlib.import_module(".torch_models.networks", __package__)
            return {name: models.measure(case) for name, case in CASES.items()}

        return unless_skipped(self.setup, measure)

    def track_time(self, figures: dict, name: str, library: str) -> float:
        return figures[name][library]["seconds"]

    def track_memory(self, figures: dict, name: str, library: str) -> int:
        return figures[name][library]["bytes"]

    def track_error(self, figures: dict, name: str, library: str) -> float:
        """The largest relative error of the outputs, x's gradient and the parameters' gradient."""
        return max(figures[name][library]["errors"])

    track_time.unit = "seconds"
    track_memory.unit = "bytes"
    track_error.unit = "relative error"
