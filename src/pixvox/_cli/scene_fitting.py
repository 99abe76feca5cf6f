"""What `pixvox fit` does with a scene."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path

from pixvox._arguments import integer
from pixvox._cli.drawings import write_view
from pixvox._cli.options import blaming, refuse
from pixvox._cli.outputs import Output, check_outputs, view_output
from pixvox._files import quoted
from pixvox.errors import FileError, PixvoxError
from pixvox.radiance import Trainer, View, load_scene
from pixvox.radiance._scene import image_files
from pixvox.radiance._trainer import MAX_BATCH_SIZE, MIN_BATCH_SIZE

_SCORED_TRAINING_VIEWS = 4


def _not_wholly_masked(views: Sequence[View]) -> list[View]:
    return [view for view in views if view.mask is None or view.mask.any()]


def _counted(views: Sequence[View], kind: str) -> str:
    return f"{len(views)} {kind} view{'s' * (len(views) != 1)}"


class SceneFitting:
    # About a tenth of a second.
    gpu_steps_per_report = 200
    divergence_advice = "Check the scene's poses, or try another --seed"

    @staticmethod
    def preview_output(path: str) -> Output:
        return view_output("--preview", path)

    def __init__(
        self, options: argparse.Namespace, device: str, model: Output | None, preview: Output | None
    ) -> None:
        refuse(options, "--config", "is for a picture or a mesh; a scene's model has one shape")
        refuse(options, "--eikonal-weight", "is for a picture or a mesh, not a scene")
        if options.batch_size is not None:
            integer(options.batch_size, "a scene's --batch-size", MIN_BATCH_SIZE, MAX_BATCH_SIZE)
        check_outputs({"FILE": options.file}, model, preview)
        if preview is not None and Path(preview.path).exists():
            # Then pixvox drew it, but a scene may be made of such pictures.
            images = {f"the scene's {quoted(path)}": path for path in image_files(options.file)}
            check_outputs(images, preview)

        self.memory_cause = quoted(options.file)
        if options.batch_size is not None:
            self.memory_cause += f" with --batch-size {options.batch_size}"
        given = {key: getattr(options, key) for key in ("steps", "batch_size", "seed")}
        given = {key: value for key, value in given.items() if value is not None}
        with blaming(self.memory_cause):
            scene = load_scene(options.file, hold_out=options.hold_out)
            if not (views := _not_wholly_masked(scene.views)):
                raise FileError(f"{quoted(options.file)}: its masks leave no pixel to train on")
            self.trainer = Trainer(scene, device=device, **given)
        self.planned_steps = self.trainer.planned_steps
        self._held_out = _not_wholly_masked(scene.held_out)
        self._some_trained = views[:: math.ceil(len(views) / _SCORED_TRAINING_VIEWS)]
        # This waits for the GPU to take the scene in, which is no part of the training time.
        self.trainer.read_loss()

    def train(self, steps: range) -> None:
        self.trainer.train(len(steps))

    def evaluate(self, step: int) -> None:
        """Do nothing. The trainer holds its memory from the start, and saving refuses NaN."""

    def draw(self, path: str) -> None:
        write_view(path, self.trainer.field, self.trainer.field.camera)

    def score(self) -> str:
        decibels = self.trainer.field.psnr(self._held_out or self._some_trained)
        if math.isnan(decibels):
            raise PixvoxError(f"the model gives NaN. {self.divergence_advice}")
        if self._held_out:
            return f"PSNR {decibels:.2f} dB on {_counted(self._held_out, 'held-out')}"
        return (
            f"PSNR {decibels:.2f} dB on {_counted(self._some_trained, 'training')} "
            "(none is held out; see --hold-out)"
        )
