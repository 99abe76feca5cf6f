"""The models and batches that are timed. docs/performance.md describes them."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import pixvox as pv
from pixvox.fields import L1, MLP, Adam, Encoding, Field, HashGrid, OneBlob, RelativeL2, Trainer

NETWORK = MLP(n_neurons=64, n_hidden_layers=2)
SMOOTH_NETWORK = MLP(n_neurons=64, n_hidden_layers=2, activation="Softplus")
ADAM = Adam(learning_rate=1e-2, beta2=0.99, epsilon=1e-15, l2_reg=1e-6)
IMAGE_GRID = HashGrid(log2_hashmap_size=15, per_level_scale=1.5)
VOLUME_GRID = HashGrid(log2_hashmap_size=19, per_level_scale=1.3819)
LARGE_GRID = HashGrid(n_features_per_level=4, log2_hashmap_size=22, per_level_scale=1.3819)
N_BATCHES = 8
RAY_SAMPLES = 64


@dataclass(frozen=True)
class Workload:
    n_input_dims: int
    n_output_dims: int
    encoding: Encoding
    network: MLP = NETWORK
    batch_size: int = 1 << 18
    along_rays: bool = False
    max_level: float | None = None

    def trainer(self, device: str, **field_options: Any) -> Trainer:
        dims = self.n_input_dims, self.n_output_dims
        field = Field(
            *dims, encoding=self.encoding, network=self.network, device=device, **field_options
        )
        field.set_max_level(self.max_level)
        return Trainer(field, loss=RelativeL2(), optimizer=ADAM)

    def batches(self, device: str) -> "itertools.cycle[tuple[pv.Array, pv.Array]]":
        rng = np.random.default_rng(0)
        return itertools.cycle([self._batch(rng, device) for _ in range(N_BATCHES)])

    def _batch(self, rng: np.random.Generator, device: str) -> tuple[pv.Array, pv.Array]:
        if self.along_rays:
            rays = self.batch_size // RAY_SAMPLES
            start, end = rng.random((2, rays, 1, self.n_input_dims), np.float32)
            along = np.arange(RAY_SAMPLES, dtype=np.float32)[:, None] / 256
            inputs = (start + along * (end - start)).reshape(self.batch_size, -1)
        else:
            inputs = rng.random((self.batch_size, self.n_input_dims), np.float32)
        targets = rng.random((self.batch_size, self.n_output_dims), np.float32)
        return pv.asarray(inputs, device), pv.asarray(targets, device)


WORKLOADS = {
    "image": Workload(2, 3, IMAGE_GRID),
    "volume": Workload(3, 4, VOLUME_GRID),
    "rays": Workload(3, 4, VOLUME_GRID, along_rays=True),
    "large": Workload(3, 4, LARGE_GRID),
    "small": Workload(2, 3, IMAGE_GRID, batch_size=1 << 12),
    "mlp64": Workload(2, 3, OneBlob(n_bins=32), MLP(n_neurons=64, n_hidden_layers=4), 1 << 20),
    "mlp128": Workload(2, 3, OneBlob(n_bins=32), MLP(n_neurons=128, n_hidden_layers=4), 1 << 20),
    "mlp256": Workload(2, 3, OneBlob(n_bins=32), MLP(n_neurons=256, n_hidden_layers=4)),
}
GRID_VARIANTS = {
    "volume smoothstep": Workload(3, 4, replace(VOLUME_GRID, interpolation="Smoothstep")),
    "volume max_level": Workload(3, 4, VOLUME_GRID, max_level=0.5),
    "volume four inputs": Workload(4, 4, VOLUME_GRID),
}


def workload_of(variant: str) -> Workload:
    """A variant's name starts with that of the workload that it varies."""
    return GRID_VARIANTS.get(variant, WORKLOADS[variant.split()[0]])


def eikonal_trainer(device: str) -> Trainer:
    field = Field(3, 1, encoding=VOLUME_GRID, network=SMOOTH_NETWORK, device=device)
    return Trainer(field, loss=L1(), optimizer=ADAM, eikonal_weight=0.1)


def eikonal_batches(device: str) -> "itertools.cycle[tuple[pv.Array, pv.Array]]":
    """A sphere's signed distance."""
    points = np.random.default_rng(0).random((N_BATCHES, 1 << 18, 3), np.float32)
    distances = np.linalg.norm(points - 0.5, axis=2, keepdims=True) - np.float32(0.3)
    return itertools.cycle(
        [
            (pv.asarray(x, device), pv.asarray(d, device))
            for x, d in zip(points, distances, strict=True)
        ]
    )
