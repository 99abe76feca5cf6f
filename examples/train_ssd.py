"""Train SSD300 with a ResNet-34 from scratch to find blood cells, then score it and draw its boxes.

    python examples/train_ssd.py FOLDER

FOLDER holds bccd_images.tar and bccd_gt.json: the BCCD images, and their boxes in COCO's format
with a `split` for each image. On a GPU the whole step, from drawing a batch to the optimizer,
is one CUDA graph. `--layers torch` trains the same model on PyTorch's own layers and loss.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import torch

import pixvox as pv
import pixvox.torch
from drawing import save_side_by_side
from ssd import bccd, stock
from ssd.model import SSD300

PEAK_RATE = 1e-3
EAGER_STEPS = 3


def captured(step: Callable[[], None]) -> Callable[[], None]:
    """The first steps run plainly: cuDNN picks its plans, and the optimizer makes its state."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(EAGER_STEPS):
            step()
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    with torch.cuda.graph(graph, stream=stream):
        step()
    return graph.replay


def train(model: SSD300, loss_of: torch.nn.Module, options: argparse.Namespace) -> None:
    device, steps = torch.device(options.device), options.steps
    on_gpu = device.type == "cuda"
    dtype = torch.bfloat16 if on_gpu else torch.float32
    data = bccd.Split(options.folder, "train").to(device)
    flip = pixvox.torch.RandomFlip(seed=options.seed).to(device)
    # What changes from step to step lives on the device.
    rate, done, last_loss = (torch.zeros((), device=device) for _ in range(3))
    optimizer = torch.optim.AdamW(
        model.parameters(), rate, weight_decay=0.05, fused=on_gpu, capturable=on_gpu
    )

    def step() -> None:
        progress = done.add_(1) / steps
        rate.copy_(PEAK_RATE * torch.minimum(10 * progress, 1 - progress).clamp(min=0))
        images, *truth = data.draw_batch(options.batch, flip, dtype)
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=on_gpu, cache_enabled=False):
            loss = loss_of(*model(images), *truth)
        loss.backward()
        optimizer.step()
        last_loss.copy_(loss.detach())

    run = captured(step) if on_gpu else step
    first, start = int(done), time.perf_counter()
    for index in range(first + 1, steps + 1):
        run()
        if index % 500 == 0 or index == steps:
            loss = float(last_loss)
            each = (time.perf_counter() - start) / (index - first)
            print(f"step {index}: loss {loss:.3f}, {1e3 * each:.2f} ms a step")
    if on_gpu:
        print(f"peak memory {torch.cuda.max_memory_allocated() / 2**20:.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("-o", "--output", default="detections.png")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--layers", choices=["pixvox", "torch"], default="pixvox")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--test-images", type=int, help="score only so many")
    options = parser.parse_args()
    counts = options.steps, options.batch, options.test_images
    if any(count is not None and count < 1 for count in counts):
        parser.error("--steps, --batch and --test-images must be positive")
    if not Path(options.output).absolute().parent.is_dir():
        parser.error(f"the folder of {options.output} does not exist")
    try:
        test = bccd.Split(options.folder, "test", options.test_images).to(options.device)
    except OSError as error:
        parser.error(str(error))

    torch.manual_seed(options.seed)
    torch.backends.cudnn.benchmark = True
    layers = pixvox.torch if options.layers == "pixvox" else stock
    anchors = pv.detect.default_boxes(like=test.boxes)
    model = SSD300(layers, 1 + len(test.truth["categories"])).to(options.device)
    train(model, layers.MultiboxLoss(anchors, anchors_last=True), options)

    torch.backends.cudnn.benchmark = False
    decoder = pixvox.torch.DetectionDecoder(
        anchors, coding=pv.detect.BoxCoding(clip_to=1), anchors_last=True
    )
    with torch.no_grad():
        found = decoder(*model.eval()(test.inputs(test.pixels, test.standardize, torch.float32)))
    print("mAP {:.3f}, and {:.3f} at an IoU of 0.5".format(*test.score(found)))
    shown = range(min(3, len(test.pictures)))
    save_side_by_side([test.draw(found, image) for image in shown], options.output)


if __name__ == "__main__":
    main()
