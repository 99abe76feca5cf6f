"""Train a field on a photograph, a mesh's signed distance, or a scene of posed photographs."""

import argparse
import math
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypeAlias

import pixvox
from pixvox._arguments import config_rule, not_negative
from pixvox._cli.field_fitting import GPU_BATCH_SIZE, SEED, STEPS, FieldFitting
from pixvox._cli.options import INTERRUPTED, add_device, blaming, progress_bar, whole_number
from pixvox._cli.outputs import model_output
from pixvox._cli.scene_fitting import SceneFitting
from pixvox._device import resolve_device
from pixvox._files import quoted
from pixvox.radiance._scene import is_scene

Fitting: TypeAlias = FieldFitting | SceneFitting


def _weight(text: str) -> float:
    with suppress(ValueError):
        return config_rule(not_negative)(float(text), "W")
    raise argparse.ArgumentTypeError(f"got {text!r}; expected a finite number of at least 0")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        metavar="FILE",
        help="a picture; a mesh as .glb, .obj, .ply or .stl; or a scene: a transforms.json, its "
        "folder, or a COLMAP model",
    )
    parser.add_argument(
        "--config", metavar="FILE", help="tiny-cuda-nn JSON, laid over the defaults"
    )
    parser.add_argument(
        "--steps",
        metavar="N",
        type=whole_number(0, 2**31 - 1),
        help=f"default: {STEPS}, or more for a scene of many pixels",
    )
    parser.add_argument(
        "--batch-size",
        metavar="N",
        type=whole_number(1, 2**31 - 1),
        help=f"default: {GPU_BATCH_SIZE} on a GPU, fewer on the CPU",
    )
    parser.add_argument(
        "--seed", metavar="N", type=whole_number(0, 2**32 - 1), help=f"default: {SEED}"
    )
    add_device(parser)
    parser.add_argument("-o", "--output", metavar="MODEL", help="save the model, as safetensors")
    parser.add_argument("--preview", metavar="PNG", help="draw the model")
    parser.add_argument(
        "--eikonal-weight",
        metavar="W",
        type=_weight,
        help="default: 0.001 for a mesh, 0 for a picture",
    )
    parser.add_argument(
        "--hold-out",
        metavar="N",
        type=whole_number(2, 2**31 - 1),
        help="score a scene by every Nth image; default: by its own test views",
    )


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Let Ctrl-C set a flag, so that it lands between steps and never inside the save."""
    requested = threading.Event()
    previous = signal.signal(signal.SIGINT, lambda *_: requested.set())
    try:
        yield requested
    finally:
        signal.signal(signal.SIGINT, previous)


def _finite_loss(fitting: Fitting, done: int) -> float:
    try:
        loss = fitting.trainer.read_loss()
    except pixvox.PrecisionError:
        turned = "NaN or infinite"
    else:
        if math.isfinite(loss):
            return loss
        turned = "NaN" if math.isnan(loss) else "infinite"
    raise pixvox.PixvoxError(
        f"the loss turned {turned} by step {done}; nothing was saved. {fitting.divergence_advice}"
    )


def _train(fitting: Fitting, stop: threading.Event) -> int:
    """Return how many of the steps were taken, once the device has finished them."""
    done, steps = 0, fitting.planned_steps
    # Reading the loss waits for the GPU, so it is not done at every step there.
    stride = 1 if fitting.trainer.field.device == "cpu" else fitting.gpu_steps_per_report
    # A batch too large for memory fails here, before a progress bar can clutter the message.
    fitting.evaluate(0)
    with progress_bar(steps, "step") as bar:
        for first in range(0, steps, stride):
            if stop.is_set():
                break
            done = min(steps, first + stride)
            fitting.train(range(first, done))
            bar.set_postfix_str(f"loss {_finite_loss(fitting, done):.3e}", refresh=first == 0)
            bar.update(done - first)
    # A step reports the loss from before its update, so the last update needs a check of its own.
    fitting.evaluate(steps)
    _finite_loss(fitting, done)
    return done


def run(options: argparse.Namespace) -> int:
    device = resolve_device(options.device)
    kind: type[Fitting] = SceneFitting if is_scene(options.file) else FieldFitting
    model = None if options.output is None else model_output("--output", options.output)
    preview = None if options.preview is None else kind.preview_output(options.preview)
    fitting = kind(options, device, model, preview)

    with _deferred_interrupt() as interrupted:
        start = time.perf_counter()
        with blaming(fitting.memory_cause):
            done = _train(fitting, interrupted)
        seconds = time.perf_counter() - start
        is_partial, kept = done < fitting.planned_steps, ""
        if model is not None:
            path = model.destination(is_partial=is_partial)
            fitting.trainer.field.save(path)
            kept = f"; the model so far is in {quoted(path)}"
    if interrupted.is_set():
        print(f"pixvox: interrupted after {done} steps{kept}", file=sys.stderr)

    if preview is not None:
        fitting.draw(preview.destination(is_partial=is_partial))
    place = device if device == "cpu" else f"{device} ({pixvox.device_info(device).name})"
    print(f"{fitting.score()}, {done} steps in {seconds:.2f} s on {place}")
    return INTERRUPTED if interrupted.is_set() else 0
