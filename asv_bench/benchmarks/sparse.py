"""asv's benchmarks of pixvox.sparse, on a GPU."""

import itertools
from functools import partial
from importlib.util import find_spec
from typing import Any, ClassVar

import numpy as np

import pixvox as pv
from pixvox import _core
from pixvox.sparse import maps

from .clouds import CLOUDS, Coordinates, cloud, coarsened, terrain
from .timing import (
    Work,
    median_seconds,
    require_gpu,
    unless_skipped,
    waited_in_turn,
    waited_seconds,
)

Clouds = dict[str, Coordinates]
# By how much the cloud is coarsened, and the channels there.
WIDE_CHANNELS = {2: 512, 8: 1024, 16: 1024}


def _random(*shape: int, scale: float = 1) -> pv.Array:
    values = np.random.default_rng(0).standard_normal(shape, np.float32) * np.float32(scale)
    return pv.asarray(values.astype(np.float16), "cuda")


def replayed_seconds(work: Work) -> float:
    work()
    graph = pv.Graph()
    with graph:
        work()
    return median_seconds(graph.replay, "cuda")


def build_kernel_map(coordinates: pv.Array, for_training: bool = False) -> None:
    """From raw coordinates to all that a 3 x 3 x 3 convolution needs before its first product."""
    sites = maps.Sites.from_coordinates(coordinates)
    key = maps.insert_sites(pv.sparse.CoordinateManager(3), sites)[0]
    links = maps.kernel_links(key, key, maps.make_window(3, 3, 1, 1, "cube"), False)
    links.prepare(sites.like, for_training)


def convolve_both_ways(x: pv.sparse.SparseTensor[pv.Array], weight: pv.Array) -> None:
    _, backward = pv.sparse.vjp(
        lambda features, w: pv.sparse.conv(x.with_features(features), w), x.features, weight
    )
    backward(x.features)


def pruning_inputs(sites: Coordinates) -> tuple[Any, Any, Any]:
    """Return tensors of features, coordinates and a mask."""
    import torch

    features = torch.randn(len(sites), 64, device="cuda", dtype=torch.float16)
    return features, torch.tensor(sites, device="cuda"), features[:, 0] > 0


class _OnClouds:
    """asv builds the clouds once, and passes them to each method."""

    unit = "seconds"

    def setup_cache(self) -> Clouds:
        return {name: cloud(name) for name in CLOUDS}


class Convolution(_OnClouds):
    params: ClassVar = [CLOUDS, [32, 64, 128, 256]]
    param_names: ClassVar = ["cloud", "channels"]

    def setup(self, clouds: Clouds, name: str, channels: int) -> None:
        require_gpu()
        sites = clouds[name]
        self.x = pv.sparse.SparseTensor(_random(len(sites), channels), pv.asarray(sites, "cuda"))
        self.weight = _random(27, channels, channels, scale=0.05)

    def track_forward(self, clouds: Clouds, name: str, channels: int) -> float:
        return replayed_seconds(lambda: pv.sparse.conv(self.x, self.weight))

    def track_forward_and_backward(self, clouds: Clouds, name: str, channels: int) -> float:
        return replayed_seconds(lambda: convolve_both_ways(self.x, self.weight))


class WideConvolution(_OnClouds):
    """The layers of generative models: the last cloud, coarsened as a U-Net's deep levels are."""

    params: ClassVar = [list(WIDE_CHANNELS)]
    param_names: ClassVar = ["coarsening"]

    def setup(self, clouds: Clouds, factor: int) -> None:
        require_gpu()
        sites, channels = coarsened(clouds[CLOUDS[-1]], factor), WIDE_CHANNELS[factor]
        self.x = pv.sparse.SparseTensor(_random(len(sites), channels), pv.asarray(sites, "cuda"))
        self.weight = _random(27, channels, channels, scale=0.05)

    def track_forward(self, clouds: Clouds, factor: int) -> float:
        return replayed_seconds(lambda: pv.sparse.conv(self.x, self.weight))

    def track_forward_and_backward(self, clouds: Clouds, factor: int) -> float:
        return replayed_seconds(lambda: convolve_both_ways(self.x, self.weight))


class KernelMap(_OnClouds):
    params: ClassVar = [CLOUDS, ["inference", "training"]]
    param_names: ClassVar = ["cloud", "use"]

    def setup(self, clouds: Clouds, name: str, use: str) -> None:
        require_gpu()

    def track_build(self, clouds: Clouds, name: str, use: str) -> float:
        coordinates = pv.asarray(clouds[name], "cuda")
        return waited_seconds(lambda: build_kernel_map(coordinates, use == "training"))


class Pruning(_OnClouds):
    """Half the rows, of 64 channels, with their coordinates."""

    params: ClassVar = [CLOUDS, ["pixvox", "PyTorch"]]
    param_names: ClassVar = ["cloud", "library"]

    def setup(self, clouds: Clouds, name: str, library: str) -> None:
        require_gpu("torch")

    def track_prune(self, clouds: Clouds, name: str, library: str) -> float:
        features, coordinates, mask = pruning_inputs(clouds[name])
        x = pv.sparse.SparseTensor(features, coordinates)
        if library == "pixvox":
            return waited_seconds(lambda: pv.sparse.prune(x, mask), repeats=200)
        return waited_seconds(lambda: (features[mask], coordinates[mask]), repeats=200)


class UNetStep:
    params: ClassVar = [["MinkUNet18 autocast", "MinkUNet34C float32"], ["pixvox", "spconv-triton"]]
    param_names: ClassVar = ["network", "library"]
    unit = "seconds"
    # The peer tunes its kernels on first use.
    timeout = 7200

    def setup(self, network: str, library: str) -> None:
        require_gpu("torch", library.replace("-", "_"))

    def track_step(self, network: str, library: str) -> float:
        import torch

        from .torch_models.unet import training_step

        sites, step = cloud(CLOUDS[0]), training_step(network, library)
        coordinates, extent = torch.tensor(sites, device="cuda"), (sites.max(axis=0) + 1).tolist()
        return waited_seconds(lambda: step(coordinates, extent), warm_up=4, repeats=15)


class DropIns:
    """MinkUNet18 under autocast, as it is written for MinkowskiEngine and for spconv.

    Inference is on the first cloud's first scan. The two take turns, since hosts drift.
    """

    params: ClassVar = [["training", "inference"], ["pixvox", "pixvox spconv"]]
    param_names: ClassVar = ["use", "library"]
    unit = "seconds"
    timeout = 300

    def setup(self, *arguments: object) -> None:
        require_gpu("torch")

    def setup_cache(self) -> dict[tuple[str, str], float]:
        return unless_skipped(self.setup, self._measure)

    def _measure(self) -> dict[tuple[str, str], float]:
        import torch

        from .torch_models.unet import inference, training_step

        sites, times = cloud(CLOUDS[0]), {}
        uses = {
            "training": (training_step, sites),
            "inference": (inference, sites[sites[:, 0] == 0]),
        }
        for use, (make, rows) in uses.items():
            given = torch.tensor(rows, device="cuda"), (rows.max(axis=0) + 1).tolist()
            works = {
                (use, name): partial(make("MinkUNet18 autocast", name), *given)
                for name in self.params[1]
            }
            times |= waited_in_turn(works)
        return times

    def track_time(self, times: dict, use: str, library: str) -> float:
        return times[use, library]


class SecondBackbone:
    params: ClassVar = [
        ["training", "inference"],
        ["float32", "autocast"],
        ["pixvox", "spconv-triton"],
    ]
    param_names: ClassVar = ["use", "precision", "library"]
    unit = "seconds"
    # The peer tunes its kernels on first use.
    timeout = 7200

    def setup(self, *arguments: object) -> None:
        require_gpu("torch", *["spconv_triton"] * ("spconv-triton" in arguments))

    def setup_cache(self) -> dict[tuple[str, str, str], float]:
        return unless_skipped(self.setup, self._measure)

    def _measure(self) -> dict[tuple[str, str, str], float]:
        from .torch_models.second import backbone_step

        uses, precisions, libraries = self.params
        installed = [name for name in libraries if find_spec(name.replace("-", "_"))]
        sites, times = cloud(CLOUDS[0]), {}
        for use, precision in itertools.product(uses, precisions):
            works = {
                (use, precision, name): backbone_step(sites, use, precision == "autocast", name)
                for name in installed
            }
            times |= waited_in_turn(works)
        return times

    def track_step(self, times: dict, use: str, precision: str, library: str) -> float:
        return times[use, precision, library]


class Scaling:
    """A new map and a convolution of 32 channels, forward and backward, on a synthetic surface."""

    params: ClassVar = [10**5, 10**6, 10**7]
    param_names: ClassVar = ["voxels"]
    timeout = 300

    def setup(self, voxels: int) -> None:
        require_gpu()
        self.coordinates = pv.asarray(terrain(voxels), "cuda")
        self.features, self.weight = (
            _random(self.coordinates.shape[0], 32),
            _random(27, 32, 32, scale=0.05),
        )

    def _work(self) -> None:
        convolve_both_ways(pv.sparse.SparseTensor(self.features, self.coordinates), self.weight)

    def track_time(self, voxels: int) -> float:
        return waited_seconds(self._work, warm_up=3, repeats=9)

    def track_memory(self, voxels: int) -> float:
        before = _core.pool_use("cuda")["in_use"]
        self._work()
        return _core.pool_use("cuda")["peak"] - before

    track_time.unit = "seconds"
    track_memory.unit = "bytes"
