"""Train a neural field on a photograph."""

import argparse
import math
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

import pixvox
from pixvox._cli.options import INTERRUPTED, add_device, blaming, check_outputs, whole_number
from pixvox._cli.pictures import read_picture, require_png_name, write_picture
from pixvox._device import resolve_device
from pixvox._files import quoted
from pixvox.fields import EMA, MLP, Adam, Config, Field, HashGrid, Optimizer, RelativeL2, Trainer
from pixvox.fields._component import MOST_NESTING
from pixvox.fields._image import ImageSampler, psnr

DEFAULT_CONFIG = Config(
    encoding=HashGrid(log2_hashmap_size=15, per_level_scale=1.5),
    network=MLP(n_neurons=64, n_hidden_layers=2),
    loss=RelativeL2(),
    optimizer=Adam(learning_rate=1e-2, beta2=0.99, epsilon=1e-15, l2_reg=1e-6),
)
GPU_BATCH_SIZE = 1 << 18
CPU_BATCH_SIZE = 1 << 15
# Reading the loss waits for the GPU, so it is not done at every step there.
GPU_STEPS_PER_REPORT = 25
MOST_AVERAGED_STEPS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE", help="any picture that Pillow reads")
    parser.add_argument("--config", metavar="FILE", help="a tiny-cuda-nn JSON configuration")
    parser.add_argument(
        "--steps", metavar="N", type=whole_number(0, 2**31 - 1), default=1000, help="default: 1000"
    )
    parser.add_argument(
        "--batch-size",
        metavar="N",
        type=whole_number(1, 2**31 - 1),
        help=f"default: {GPU_BATCH_SIZE} on a GPU, {CPU_BATCH_SIZE} on the CPU",
    )
    parser.add_argument(
        "--seed", metavar="N", type=whole_number(0, 2**32 - 1), default=1337, help="default: 1337"
    )
    add_device(parser)
    parser.add_argument("-o", "--output", metavar="MODEL", help="save the model, as safetensors")
    parser.add_argument("--preview", metavar="PNG", help="draw the model at the photograph's size")


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Let Ctrl-C set a flag, so that it lands between steps and never inside the save."""
    requested = threading.Event()
    previous = signal.signal(signal.SIGINT, lambda *_: requested.set())
    try:
        yield requested
    finally:
        signal.signal(signal.SIGINT, previous)


def _averaged(optimizer: Optimizer, steps: int) -> Optimizer:
    """Keep the mean of the last few steps' weights, without changing the steps themselves.

    At the usual rates Adam swings by up to 3 dB, and the last step may be a bad one.
    """
    window = min(MOST_AVERAGED_STEPS, steps // 20)
    if window <= 1 or isinstance(optimizer, EMA) or optimizer._depth() == MOST_NESTING:
        return optimizer
    return EMA(nested=optimizer, decay=1 - 1 / window)


def _divergence(what: str) -> pixvox.PixvoxError:
    return pixvox.PixvoxError(f"{what}; nothing was saved. Try a lower learning_rate in --config")


def _train(trainer: Trainer, sampler: ImageSampler, steps: int, stop: threading.Event) -> None:
    def finite_loss(done: int) -> float:
        loss = trainer.read_loss()
        if not math.isfinite(loss):
            raise _divergence(
                f"the loss turned {'NaN' if math.isnan(loss) else 'infinite'} by step {done}"
            )
        return loss

    stride = 1 if trainer.field.device == "cpu" else GPU_STEPS_PER_REPORT
    # A batch too large for memory fails here, before there is a bar to clutter the message.
    trainer.forward(*sampler.batch(0))
    with tqdm(total=steps, unit="step", mininterval=0.1 if sys.stderr.isatty() else 5) as bar:
        for first in range(0, steps, stride):
            if stop.is_set():
                break
            done = min(steps, first + stride)
            for step in range(first, done):
                trainer.step(*sampler.batch(step))
            bar.set_postfix_str(f"loss {finite_loss(done):.3e}", refresh=first == 0)
            bar.update(done - first)
    # A step reports the loss from before its update, so the last update needs a check of its own.
    trainer.forward(*sampler.batch(steps))
    finite_loss(trainer.n_steps)


def run(options: argparse.Namespace) -> int:
    device = resolve_device(options.device)
    config = DEFAULT_CONFIG if options.config is None else Config.load(options.config)
    require_png_name("--preview", options.preview)
    check_outputs(
        {"IMAGE": options.image, "--config": options.config},
        {"--output": options.output, "--preview": options.preview},
    )
    with blaming(quoted(options.image)):
        pixels = read_picture(options.image)
        resident_pixels = pixvox.asarray(pixels, device)
    height, width, channels = pixels.shape

    with blaming("the model" if options.config is None else quoted(options.config)):
        field = Field(
            2,
            channels,
            encoding=config.encoding,
            network=config.network,
            device=device,
            seed=options.seed,
        )
        optimizer = _averaged(config.optimizer, options.steps)
        trainer = Trainer(field, loss=config.loss, optimizer=optimizer)
    field.metadata["image_size"] = [width, height]

    batch_size = options.batch_size or (CPU_BATCH_SIZE if device == "cpu" else GPU_BATCH_SIZE)
    with _deferred_interrupt() as interrupted:
        start = time.perf_counter()
        with blaming(f"--batch-size {batch_size}"):
            sampler = ImageSampler(resident_pixels, batch_size, options.seed)
            _train(trainer, sampler, options.steps, interrupted)
        seconds = time.perf_counter() - start
        if options.output is not None:
            field.save(options.output)
    if interrupted.is_set():
        kept = (
            "" if options.output is None else f"; the model so far is in {quoted(options.output)}"
        )
        print(f"pixvox: interrupted after {trainer.n_steps} steps{kept}", file=sys.stderr)

    if options.preview is not None:
        write_picture(options.preview, field, width, height)
    place = device if device == "cpu" else f"{device} ({pixvox.device_info(device).name})"
    print(
        f"PSNR {psnr(field, pixels):.2f} dB, {trainer.n_steps} steps in {seconds:.2f} s on {place}"
    )
    return INTERRUPTED if interrupted.is_set() else 0
