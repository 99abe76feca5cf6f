"""Train a neural field and a sparse network together, in several processes.

    torchrun --standalone --nproc-per-node 2 examples/train_distributed.py

The field gives each point of a cloud its features, and the network tells the cloud's surface from
its clutter. Each process takes a GPU of its own, or with --device cpu shares the cores.
"""

import argparse
import os

import torch
from torch import Tensor, distributed, nn

import pixvox.torch as pvt
from pixvox import fields, sparse

POINTS = 2000
VOXEL_SIZE = 1 / 24


class Segmenter(nn.Module):
    def __init__(self, channels: int = 16) -> None:
        super().__init__()
        self.field = pvt.Field(
            3,
            channels,
            encoding=fields.HashGrid(n_levels=4, log2_hashmap_size=12, base_resolution=4),
            network=fields.MLP(n_neurons=32, n_hidden_layers=1),
        )
        # Instance norm needs no statistics from the other processes, as batch norm would.
        self.network = nn.Sequential(
            pvt.SparseConv(channels, channels),
            pvt.SparseInstanceNorm(channels),
            pvt.PerRow(nn.ReLU()),
            pvt.SparseConv(channels, channels, 2, stride=2, activation="relu"),
            pvt.SparseConvTranspose(channels, channels, activation="relu"),
            pvt.SparseConv(channels, 1, bias=True),
        )

    def forward(self, clouds: Tensor) -> Tensor:
        """From ``(clouds, points, 3)`` to a logit for each point."""
        points = clouds.flatten(0, 1)
        owners = torch.arange(len(points), device=points.device) // clouds.shape[1]
        voxels = sparse.voxelize(points, self.field(points), VOXEL_SIZE, batch_indices=owners)
        return self.network(voxels).features[voxels.inverse_mapping].view(clouds.shape[:2])


def sample(number: int) -> tuple[Tensor, Tensor]:
    """Return a sphere amid clutter, and which of the points are the sphere's."""
    generator = torch.Generator().manual_seed(number)
    clutter, centre = torch.rand(POINTS, 3, generator=generator), torch.rand(3, generator=generator)
    sphere = 0.4 + 0.2 * centre + 0.25 * nn.functional.normalize(clutter - 0.5)
    is_surface = torch.arange(POINTS) % 2 == 0
    return torch.where(is_surface[:, None], sphere, clutter), is_surface.float()


def loss_on(model: nn.Module, numbers: range, device: torch.device) -> Tensor:
    """All clouds have as many points, so the processes' mean is the joined batch's."""
    clouds, labels = (
        torch.stack(part).to(device) for part in zip(*map(sample, numbers), strict=True)
    )
    return nn.functional.binary_cross_entropy_with_logits(model(clouds), labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--clouds", type=int, default=2, help="for each process, in each step")
    parser.add_argument("--output", default="segmenter.pt", help="weights and their last gradients")
    options = parser.parse_args()
    if "LOCAL_RANK" not in os.environ:
        parser.error("start this with torchrun")

    device = torch.device(options.device)
    if options.device == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if options.device == "cuda" else "gloo")
    rank, processes = distributed.get_rank(), distributed.get_world_size()

    torch.manual_seed(0)
    model = Segmenter().to(device)
    shared = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(shared.parameters(), 1e-2)
    for step in range(options.steps):
        first = (step * processes + rank) * options.clouds
        loss = loss_on(shared, range(first, first + options.clouds), device)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if rank == 0 and (step % 20 == 0 or step == options.steps - 1):
            print(f"step {step}: loss {loss.item():.3f}")

    if rank == 0:
        gradients = {name: weight.grad for name, weight in model.named_parameters()}
        torch.save({"weights": model.state_dict(), "gradients": gradients}, options.output)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
