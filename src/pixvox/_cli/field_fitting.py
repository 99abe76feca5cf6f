"""What `pixvox fit` does with a picture or a mesh."""

import argparse

from pixvox._cli.configs import completed
from pixvox._cli.options import blaming, refuse
from pixvox._cli.outputs import Output, check_outputs, png_output
from pixvox._cli.pictures import write_picture
from pixvox._cli.subjects import kind_of
from pixvox._files import quoted
from pixvox.fields import EMA, Field, Optimizer, Trainer, _config_file
from pixvox.fields._component import MAX_NESTING

STEPS, SEED, GPU_BATCH_SIZE = 1000, 1337, 1 << 18
MAX_AVERAGED_STEPS = 10
# A compilation takes seconds, and saves a fraction of a millisecond a step.
STEPS_WORTH_COMPILING = 20_000


def _averaged(optimizer: Optimizer, steps: int) -> Optimizer:
    """Keep the mean of the last few steps' weights, without changing the steps themselves.

    At the usual rates Adam swings by up to 3 dB, and the last step may be a bad one.
    """
    window = min(MAX_AVERAGED_STEPS, steps // 20)
    if window <= 1 or isinstance(optimizer, EMA) or optimizer._depth() == MAX_NESTING:
        return optimizer
    return EMA(nested=optimizer, decay=1 - 1 / window)


class FieldFitting:
    gpu_steps_per_report = 25
    divergence_advice = "Try a lower learning_rate in --config"

    @staticmethod
    def preview_output(path: str) -> Output:
        return png_output("--preview", path)

    def __init__(
        self, options: argparse.Namespace, device: str, model: Output | None, preview: Output | None
    ) -> None:
        refuse(options, "--hold-out", f"is for a scene, and {quoted(options.file)} names none")
        config_name = "the model" if options.config is None else quoted(options.config)
        with blaming(config_name):
            written = {} if options.config is None else _config_file.read(options.config)
        check_outputs({"FILE": options.file, "--config": options.config}, model, preview)
        with blaming(quoted(options.file)):
            self._subject = subject = kind_of(options.file)(options.file, device)

        self.planned_steps = steps = STEPS if options.steps is None else int(options.steps)
        seed = SEED if options.seed is None else options.seed
        with blaming(config_name):
            default = subject.default_config(steps)
            config = completed(written, default, subject.n_inputs, subject.finest_resolution)
            field = Field(
                subject.n_inputs,
                subject.n_outputs,
                encoding=config.encoding,
                network=config.network,
                device=device,
                seed=seed,
                jit_fusion=None if steps >= STEPS_WORTH_COMPILING else False,
            )
            self.trainer = Trainer(
                field,
                loss=config.loss,
                optimizer=_averaged(config.optimizer, steps),
                eikonal_weight=subject.eikonal_weight
                if options.eikonal_weight is None
                else options.eikonal_weight,
            )
        field.metadata |= subject.metadata

        batch_size = options.batch_size or (
            subject.cpu_batch_size if device == "cpu" else GPU_BATCH_SIZE
        )
        self.memory_cause = f"--batch-size {batch_size}"
        with blaming(self.memory_cause):
            self._sampler = subject.sampler(batch_size, steps, seed)

    def train(self, steps: range) -> None:
        for step in steps:
            self.trainer.step(*self._sampler.batch(step))

    def evaluate(self, step: int) -> None:
        """Find the loss of a step's batch, without an update."""
        self.trainer.forward(*self._sampler.batch(step))

    def draw(self, path: str) -> None:
        write_picture(path, self.trainer.field, *self._subject.picture_size)

    def score(self) -> str:
        return self._subject.score(self.trainer.field)
