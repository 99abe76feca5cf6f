"""A 3 x 3 x 3 convolution on the input's own sites, with its map built beforehand, and pruning."""

import importlib
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType

import torch
from torch import Tensor, nn

from asv_bench.benchmarks.clouds import CLOUDS, cloud
from asv_bench.peers.contest import Contest, Setting, both_ways, one_way
from pixvox import sparse
from pixvox.torch import SparseConv

CHANNELS = 32, 64, 128, 256
# Given the peer, coordinates and our weight, it returns the peer's layer as a function of its
# features, the layer's weight, and for each of its rows our row.
Adapter = Callable[[ModuleType, Tensor, Tensor], tuple[Callable[[Tensor], Tensor], Tensor, Tensor]]


def _clouds(setting: Setting) -> Iterator[tuple[str, Tensor]]:
    for name in CLOUDS:
        sites = cloud(name)
        yield name, torch.tensor(sites[: setting.count(len(sites))], device=setting.device)


def _by_axis(weight: Tensor) -> Tensor:
    """Return ``(x, y, z, inputs, outputs)``."""
    return weight.unflatten(0, (3, 3, 3)).transpose(0, 2)


def _spconv(peer: ModuleType, sites: Tensor, weight: Tensor) -> tuple:
    spconv = importlib.import_module(f"{peer.__name__}.pytorch")
    layer = spconv.SubMConv3d(*weight.shape[1:], 3, bias=False, indice_key="same")
    layer.weight = nn.Parameter(_by_axis(weight).movedim(4, 0).contiguous())
    batches, *extent = (sites.amax(0) + 1).tolist()
    blank = weight.new_zeros(len(sites), weight.shape[1])
    with_map = layer(spconv.SparseConvTensor(blank, sites, extent, batches))
    rows = torch.arange(len(sites))
    return lambda x: layer(with_map.replace_feature(x)).features, layer.weight, rows


def _minkowski(peer: ModuleType, sites: Tensor, weight: Tensor) -> tuple:
    """It computes in f32 only."""
    layer = peer.MinkowskiConvolution(*weight.shape[1:], 3, dimension=3)
    layer.kernel = nn.Parameter(weight.float().clone())
    numbered = peer.SparseTensor(
        torch.arange(len(sites), device=sites.device).float()[:, None], sites
    )
    on_map = partial(
        peer.SparseTensor,
        coordinate_map_key=numbered.coordinate_map_key,
        coordinate_manager=numbered.coordinate_manager,
    )
    return lambda x: layer(on_map(x)).F, layer.kernel, numbered.F[:, 0].long()


def _ocnn(peer: ModuleType, sites: Tensor, weight: Tensor) -> tuple:
    depth, batches = max(3, int(sites[:, 1:].max()).bit_length()), int(sites[:, 0].max()) + 1
    centres = (sites[:, 1:] + 0.5) / 2 ** (depth - 1) - 1
    octree = peer.octree.Octree(depth, 2, batches, sites.device)
    octree.build_octree(peer.octree.Points(centres, batch_id=sites[:, :1], batch_size=batches))
    octree.construct_all_neigh()
    layer = peer.nn.OctreeConv(*weight.shape[1:], [3], nempty=True)
    layer.weights = nn.Parameter(_by_axis(weight).flatten(0, 2).contiguous())
    rows = peer.octree.xyz2key(*sites.long().roll(-1, 1).T, depth).argsort()
    return lambda x: layer(x, octree, depth), layer.weights, rows


ADAPTERS: dict[str, Adapter] = {
    "spconv": _spconv,
    "spconv_triton": _spconv,
    "MinkowskiEngine": _minkowski,
    "ocnn": _ocnn,
}


def _contests(label: str, setting: Setting, module: str, sites: Tensor, channels: int) -> list:
    layer = SparseConv(channels, channels).to(setting.device, setting.dtype)
    convolve, weight, rows = ADAPTERS[module](
        importlib.import_module(module), sites, layer.weight.detach()
    )
    features, gradient = setting.normal(2, len(sites), channels)
    x = sparse.SparseTensor(features.requires_grad_(), sites)
    # The peer gets its rows in its own order.
    their_features, their_gradient = (
        each.detach()[rows].to(weight.dtype) for each in (features, gradient)
    )
    ours, theirs = (lambda: layer(x).features), partial(convolve, their_features.requires_grad_())
    our_passes = both_ways(ours, [features, layer.weight], gradient)
    their_passes = both_ways(theirs, [their_features, weight], their_gradient)

    def comparable(results: list[Tensor]) -> list[Tensor]:
        return [each[rows] for each in results[:2]]

    return [
        Contest(f"{label}, forward", one_way(ours), one_way(theirs), comparable),
        Contest(f"{label}, both ways", our_passes, lambda: their_passes()[:2], comparable),
    ]


def convolution(setting: Setting, module: str) -> Iterator[Contest]:
    for (name, sites), channels in itertools.product(_clouds(setting), CHANNELS):
        yield from _contests(f"{name}, {channels} channels", setting, module, sites, channels)


def pruning(setting: Setting, module: str) -> Iterator[Contest]:
    for name, sites in _clouds(setting):
        x = sparse.SparseTensor(setting.normal(len(sites), 64), sites)
        mask = x.features[:, 0] > 0
        yield Contest(
            f"pruning {name}",
            lambda x=x, mask=mask: sparse.prune(x, mask),
            lambda x=x, mask=mask, sites=sites: [x.features[mask], sites[mask]],
            lambda pruned: [pruned.features, pruned.coordinates],
        )
