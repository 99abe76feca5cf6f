"""asv's benchmarks of pixvox.sparse, on a GPU."""

from typing import Any, ClassVar

import numpy as np

import pixvox as pv
from pixvox import _core
from pixvox.sparse import maps

from .clouds import CLOUDS, Coordinates, cloud, terrain
from .timing import Work, median_seconds, require_gpu, waited_seconds

Clouds = dict[str, Coordinates]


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


class SpconvUNetStep:
    """`UNetStep`'s MinkUNet18 as it is written for spconv, through that drop-in."""

    unit = "seconds"
    timeout = 300

    def setup(self) -> None:
        require_gpu("torch")

    def track_step(self) -> float:
        return UNetStep().track_step("MinkUNet18 autocast", "pixvox spconv")


class UNetInference:
    """MinkUNet18 under autocast on the first cloud's first scan, through each drop-in."""

    params: ClassVar = ["pixvox", "pixvox spconv"]
    param_names: ClassVar = ["library"]
    unit = "seconds"
    timeout = 300

    def setup(self, library: str) -> None:
        require_gpu("torch")

    def track_one_sweep(self, library: str) -> float:
        import torch

        from .torch_models.unet import inference

        sites, infer = cloud(CLOUDS[0]), inference("MinkUNet18 autocast", library)
        sites = sites[sites[:, 0] == 0]
        coordinates, extent = torch.tensor(sites, device="cuda"), (sites.max(axis=0) + 1).tolist()
        return waited_seconds(lambda: infer(coordinates, extent), warm_up=4, repeats=40)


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

    def setup(self, use: str, precision: str, library: str) -> None:
        require_gpu("torch", library.replace("-", "_"))

    def track_step(self, use: str, precision: str, library: str) -> float:
        from .torch_models.second import backbone_step

        step = backbone_step(cloud(CLOUDS[0]), use, precision == "autocast", library)
        return waited_seconds(step, warm_up=4, repeats=15)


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
