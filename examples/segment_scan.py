"""Train a MinkUNet to tell ground from low and tall things in a lidar sweep, by shape alone.

    python examples/segment_scan.py kitti_000000.bin

The labels are made by rule, from each point's height above the road. The network is given no
height, only which voxels are occupied. It trains on the half of the sweep behind the car and is
scored on the half in front. This is MinkowskiEngine code, but for the import.
"""

import argparse
import itertools

import numpy as np
import torch
from torch import nn

import pixvox.compat.minkowski as ME
from drawing import save_side_by_side, view
from pixvox.compat.minkowski.modules.resnet_block import BasicBlock

CLASSES = {"ground": (0.7, 0.7, 0.7), "low": (0.9, 0.4, 0.1), "tall": (0.1, 0.4, 0.8)}
CLASS_HEIGHTS = 0.3, 1.7  # metres
REACH = 30.0


def with_norm(conv: nn.Module) -> nn.Module:
    return nn.Sequential(conv, ME.MinkowskiBatchNorm(conv.out_channels), ME.MinkowskiReLU())


class MinkUNet(nn.Module):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.stem = with_norm(ME.MinkowskiConvolution(1, widths[0], kernel_size=3, dimension=3))
        self.encoders, self.ups, self.decoders = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for fine, coarse in itertools.pairwise(widths):
            down = ME.MinkowskiConvolution(fine, coarse, kernel_size=2, stride=2, dimension=3)
            up = ME.MinkowskiConvolutionTranspose(
                coarse, fine, kernel_size=2, stride=2, dimension=3
            )
            narrow = ME.MinkowskiConvolution(2 * fine, fine, kernel_size=1, dimension=3)
            self.encoders.append(
                nn.Sequential(with_norm(down), BasicBlock(coarse, coarse, dimension=3))
            )
            self.ups.insert(0, with_norm(up))
            self.decoders.insert(0, BasicBlock(2 * fine, fine, downsample=narrow, dimension=3))
        self.head = ME.MinkowskiConvolution(
            widths[0], len(CLASSES), kernel_size=1, bias=True, dimension=3
        )

    def forward(self, x: ME.SparseTensor) -> ME.SparseTensor:
        levels = [self.stem(x)]
        for encoder in self.encoders:
            levels.append(encoder(levels[-1]))
        x = levels.pop()
        for up, decoder in zip(self.ups, self.decoders, strict=True):
            x = decoder(ME.cat(up(x), levels.pop()))
        return self.head(x)


def label_by_height(points: torch.Tensor) -> torch.Tensor:
    """The road is a plane, fitted again and again to the points nearest the last one."""
    plan, z = nn.functional.pad(points[:, :2], (0, 1), value=1), points[:, 2]
    heights = z - z.quantile(0.25)
    for _ in range(10):
        is_road = heights.abs() < 0.15
        heights = z - plan @ torch.linalg.lstsq(plan[is_road], z[is_road, None]).solution[:, 0]
    return torch.bucketize(heights, points.new_tensor(CLASS_HEIGHTS))


def classify(model: MinkUNet, points: torch.Tensor, voxel_size: float) -> torch.Tensor:
    coordinates = ME.utils.batched_coordinates([points / voxel_size], torch.float32, points.device)
    field = ME.TensorField(torch.ones_like(points[:, :1]), coordinates)
    with torch.autocast("cuda", torch.bfloat16, enabled=points.is_cuda):
        return model(field.sparse()).slice(field).F.float()


def turned_and_shifted(points: torch.Tensor) -> torch.Tensor:
    angle = np.random.default_rng(torch.randint(2**31, ()).item()).uniform(0, 2 * np.pi)
    cos, sin = np.cos(angle), np.sin(angle)
    turn = points.new_tensor([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    return points @ turn + 10 * torch.rand(3, device=points.device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scan", help="a KITTI Velodyne file: rows of float32 x, y, z, reflectance")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--voxel-size", type=float, default=0.2, help="in metres")
    parser.add_argument("--width", type=int, default=16, help="channels at the finest level")
    parser.add_argument("--output", default="segmented.png")
    options = parser.parse_args()

    torch.manual_seed(0)
    sweep = torch.from_numpy(np.fromfile(options.scan, "<f4").reshape(-1, 4)[:, :3]).to(
        options.device
    )
    points = sweep[sweep[:, :2].abs().amax(1) < REACH]
    labels, is_behind = label_by_height(points), points[:, 0] < 0

    model = MinkUNet([options.width * factor for factor in (1, 2, 3, 4, 4)]).to(options.device)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=options.steps)
    for step in range(1, options.steps + 1):
        logits = classify(model, turned_and_shifted(points[is_behind]), options.voxel_size)
        loss = nn.functional.cross_entropy(logits, labels[is_behind])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.3f}")

    with torch.no_grad():
        predicted = classify(model.eval(), points, options.voxel_size).argmax(1)
    for number, name in enumerate(CLASSES):
        found, true = predicted[~is_behind] == number, labels[~is_behind] == number
        print(
            f"IoU of {name} on the unseen half: {(found & true).sum() / (found | true).sum():.3f}"
        )
    palette, shown = np.array(list(CLASSES.values())), points.cpu().numpy()
    pictures = [
        view(shown, palette[classes.cpu()], -REACH, REACH, 800, 2, title)
        for title, classes in (
            ("By rule", labels),
            ("Predicted; the right half is unseen", predicted),
        )
    ]
    save_side_by_side(pictures, options.output)


if __name__ == "__main__":
    main()
