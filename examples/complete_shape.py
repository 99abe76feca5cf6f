"""Train a network to grow back the part of a scanned shape that was cut away.

    python examples/complete_shape.py stanford-bunny.obj

Each step cuts a new ball out of the shape, so the network learns this one shape by heart. The
decoder doubles the resolution with a generative convolution, predicts which of the new voxels lie
on the surface, and prunes the rest.
"""

import argparse
import itertools

import numpy as np
import torch
import trimesh
from torch import nn

from drawing import save_side_by_side, view
from pixvox import sparse
from pixvox.torch import PerRow, SparseConv, SparseConvTranspose

WIDTHS = 16, 32, 48, 64
HOLE_RADIUS = 0.28  # of the shape's size

Sparse = sparse.SparseTensor[torch.Tensor]


def with_norm(*convs: nn.Module) -> nn.Module:
    layers = [(conv, PerRow(nn.BatchNorm1d(conv.weight.shape[-1]), nn.ELU())) for conv in convs]
    return nn.Sequential(*(layer for pair in layers for layer in pair))


def is_in(x: Sparse, truth: Sparse) -> torch.Tensor:
    return sparse.pool(truth, "sum", 1, stride=1, onto=x).features[:, 0] > 0


class Completion(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        levels, top = list(itertools.pairwise(WIDTHS)), WIDTHS[-1]
        self.stem = with_norm(SparseConv(1, WIDTHS[0]))
        self.encoders = nn.ModuleList(
            with_norm(SparseConv(a, b, 2, stride=2), SparseConv(b, b)) for a, b in levels
        )
        # The coarsest level spreads into the hole, where there are no voxels yet.
        self.spread = with_norm(
            SparseConv(top, top, 5, expand=True), SparseConv(top, top), SparseConv(top, top)
        )
        self.growers = nn.ModuleList(
            with_norm(SparseConvTranspose(b, a, expand=True)) for a, b in levels
        )
        self.refiners = nn.ModuleList(with_norm(SparseConv(a, a)) for a, _ in levels)
        self.judges = nn.ModuleList(nn.Linear(width, 1) for width in WIDTHS)

    def forward(self, x: Sparse, truth: Sparse | None = None) -> tuple[Sparse, torch.Tensor]:
        """Return the completed shape, and with `truth`, the loss."""
        skips, truths = [self.stem(x)], [truth]
        for encoder in self.encoders:
            skips.append(encoder(skips[-1]))
            truths.append(None if truth is None else sparse.pool(truths[-1], "max"))
        x, loss = self.spread(skips[-1]), x.features.new_zeros(())
        for level in reversed(range(len(WIDTHS))):
            if level < len(self.growers):
                x = self.refiners[level](self.growers[level](x) + skips[level])
            logits = self.judges[level](x.features)[:, 0]
            keep = logits > 0
            if truth is not None:
                is_true = is_in(x, truths[level])
                loss += nn.functional.binary_cross_entropy_with_logits(logits, is_true.float())
                # The true voxels stay, so that the finer levels can learn from the start.
                keep |= is_true
            x = sparse.prune(x, keep)
        return x, loss


def occupied(points: torch.Tensor, manager: sparse.CoordinateManager | None = None) -> Sparse:
    return sparse.voxelize(points, torch.ones_like(points[:, :1]), merge="first", manager=manager)


def cut(points: torch.Tensor, centre: torch.Tensor, resolution: int) -> tuple[Sparse, Sparse]:
    """Return the shape with a hole and the whole one."""
    partial = occupied(points[(points - centre).norm(dim=1) > HOLE_RADIUS * resolution])
    return partial, occupied(points, partial.manager)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("mesh", help="any file that trimesh reads")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--resolution", type=int, default=48)
    parser.add_argument("--output", default="completed.png")
    options = parser.parse_args()

    torch.manual_seed(0)
    mesh, size = trimesh.load_mesh(options.mesh), options.resolution
    samples = trimesh.sample.sample_surface(mesh, 40 * size**2, seed=0)[0]
    points = torch.tensor(
        (samples - mesh.bounds[0]) / mesh.extents.max() * size,
        dtype=torch.float32,
        device=options.device,
    )

    model = Completion().to(options.device)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=options.steps)
    for step in range(1, options.steps + 1):
        loss = model(*cut(points, points[torch.randint(len(points), ())], size))[1]
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.3f}")

    partial, whole = cut(points, points[points[:, 2].argmax()], size)
    with torch.no_grad():
        completed = model.eval()(partial)[0]
    is_new = ~is_in(completed, partial)
    right = (is_new & is_in(completed, whole)).sum()
    print(
        f"of the {len(whole) - len(partial)} voxels cut away, {right} grew back; "
        f"{is_new.sum() - right} wrong ones grew"
    )

    pictures = []
    for title, shape in (("Cut", partial), ("Completed", completed), ("Whole", whole)):
        voxels = shape.coordinates[:, 1:].cpu().numpy()
        hues = np.where(is_in(shape, partial).cpu()[:, None], (0.75, 0.8, 0.9), (1.0, 0.55, 0.15))
        light = 0.25 + 0.75 * np.clip(voxels[:, 2:] / points[:, 2].max().item(), 0, 1) ** 2
        pictures.append(view(voxels, hues * light, -4, size + 4, 10 * (size + 8), 10, title))
    save_side_by_side(pictures, options.output)


if __name__ == "__main__":
    main()
