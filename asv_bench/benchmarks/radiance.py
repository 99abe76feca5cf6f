"""Whole radiance fields on a GPU, with the defaults of `pixvox fit`."""

import statistics
import subprocess
import sys
import time
from typing import ClassVar

import pixvox as pv

from .clouds import DATA
from .timing import median_seconds, require_gpu, unless_skipped

# Every how many views are held out, for a scene with none of its own.
SCENES = {"lego": None, "fox": 8}
SEEDS = range(3)


def _command_seconds(name: str) -> float:
    """Starting Python and CUDA, loading, training and scoring."""
    options = ["--hold-out", str(SCENES[name])] if SCENES[name] else []
    start = time.perf_counter()
    command = [sys.executable, "-m", "pixvox", "fit", DATA / "scenes" / name, *options]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def _figures(name: str) -> dict[str, float]:
    scene = pv.radiance.load_scene(DATA / "scenes" / name, hold_out=SCENES[name])
    seconds, decibels = [], []
    for seed in SEEDS:
        trainer = pv.radiance.Trainer(scene, seed=seed)
        pv.synchronize()
        start = time.perf_counter()
        trainer.train()
        pv.synchronize()
        seconds.append(time.perf_counter() - start)
        decibels.append(trainer.field.psnr(scene.held_out))
    cameras = [view.camera for view in scene.held_out[:4]]
    cameras = [each.resized(800 * each.width // each.height, 800) for each in cameras]
    out = pv.empty((800, cameras[0].width, 4), device="cuda")
    drawings = [
        median_seconds(lambda camera=camera: trainer.field.render(camera, out=out), "cuda")
        for camera in cameras
    ]
    return {
        "training": statistics.median(seconds),
        "psnr": min(decibels),
        "drawing": max(drawings),
        "command": _command_seconds(name),
    }


class Scenes:
    params: ClassVar = list(SCENES)
    param_names: ClassVar = ["scene"]
    unit = "seconds"
    timeout = 300

    def setup(self, *arguments: object) -> None:
        require_gpu()
        if not (DATA / "scenes").is_dir():
            raise NotImplementedError("it needs the scenes: set PIXVOX_TEST_DATA")

    def setup_cache(self) -> dict[str, dict[str, float]]:
        return unless_skipped(self.setup, lambda: {name: _figures(name) for name in SCENES})

    def track_training(self, figures: dict, name: str) -> float:
        return figures[name]["training"]

    def track_error(self, figures: dict, name: str) -> float:
        """The worst seed's PSNR as a mean squared error, since asv takes less to be better."""
        return 10 ** (-figures[name]["psnr"] / 10)

    def track_drawing(self, figures: dict, name: str) -> float:
        return figures[name]["drawing"]

    def track_command(self, figures: dict, name: str) -> float:
        return figures[name]["command"]

    track_error.unit = "mean squared error"
