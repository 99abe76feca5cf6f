"""The same model as a PyTorch user would write it without an extension."""

import itertools
import math

import torch
from torch import Tensor, nn

from asv_bench.benchmarks.workloads import ADAM, NETWORK, Workload

PRIMES = (1, 2654435761, 805459861)


class Level(nn.Module):
    def __init__(self, workload: Workload, level: int) -> None:
        super().__init__()
        grid, n_dims = workload.encoding, workload.n_input_dims
        self.scale = grid.base_resolution * grid.per_level_scale**level - 1
        resolution = math.ceil(self.scale) + 1
        size = min(8 * math.ceil(resolution**n_dims / 8), 2**grid.log2_hashmap_size)
        self.hashed = size < resolution**n_dims
        self.factors = PRIMES if self.hashed else [resolution**axis for axis in range(n_dims)]
        self.table = nn.Parameter(
            torch.empty(size, grid.n_features_per_level).uniform_(-1e-4, 1e-4)
        )

    def forward(self, x: Tensor) -> Tensor:
        """`x` has a row for each axis, which keeps every operation contiguous."""
        position = x * self.scale + 0.5
        cell = position.floor()
        sides = [
            [(vertex * factor, 1 - fraction), ((vertex + 1) * factor, fraction)]
            for vertex, fraction, factor in zip(
                cell.long(), position - cell, self.factors, strict=False
            )
        ]
        indices, weights = [], []
        for (index, weight), *others in itertools.product(*sides):
            for term, share in others:
                index, weight = index ^ term if self.hashed else index + term, weight * share
            indices.append(
                index & (len(self.table) - 1) if self.hashed else index % len(self.table)
            )
            weights.append(weight)
        # index_select has the fastest backward pass of PyTorch's look-ups on the CPU.
        entries = self.table.index_select(0, torch.cat(indices)).unflatten(0, (len(indices), -1))
        return (entries * torch.stack(weights)[..., None]).sum(0)


class PlainTrainer:
    def __init__(self, workload: Workload) -> None:
        grid, width = workload.encoding, NETWORK.n_neurons
        self.levels = nn.ModuleList(Level(workload, level) for level in range(grid.n_levels))
        sizes = [grid.n_levels * grid.n_features_per_level, *[width] * NETWORK.n_hidden_layers]
        self.network = nn.Sequential()
        for inputs, outputs in itertools.pairwise(sizes):
            self.network.extend([nn.Linear(inputs, outputs, bias=False), nn.ReLU(inplace=True)])
        self.network.append(nn.Linear(width, workload.n_output_dims, bias=False))
        self.optimizer = torch.optim.Adam(
            [
                {"params": self.levels.parameters()},
                {"params": self.network.parameters(), "weight_decay": ADAM.l2_reg},
            ],
            lr=ADAM.learning_rate,
            betas=(ADAM.beta1, ADAM.beta2),
            eps=ADAM.epsilon,
            fused=True,
        )

    def step(self, inputs: Tensor, targets: Tensor) -> None:
        by_axis = inputs.T.contiguous()
        prediction = self.network(torch.cat([level(by_axis) for level in self.levels], dim=1))
        loss = ((prediction - targets).square() / (prediction.detach().square() + 0.01)).mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
