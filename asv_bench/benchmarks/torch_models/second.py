"""SECOND's sparse backbone, as OpenPCDet's VoxelBackBone8x lays it out, for any spconv."""

import importlib

import torch
from torch import nn

MODULES = {"pixvox": "pixvox.compat.spconv.pytorch", "spconv-triton": "spconv_triton.pytorch"}
INPUTS = 4


def backbone(spconv) -> nn.Module:
    def unit(conv: nn.Module, channels: int) -> nn.Module:
        norm = nn.BatchNorm1d(channels, eps=1e-3, momentum=0.01)
        return spconv.SparseSequential(conv, norm, nn.ReLU())

    def same(inputs: int, outputs: int, level: int) -> nn.Module:
        conv = spconv.SubMConv3d(inputs, outputs, 3, 1, 1, bias=False, indice_key=f"subm{level}")
        return unit(conv, outputs)

    def down(inputs: int, outputs: int, level: int, *window) -> nn.Module:
        conv = spconv.SparseConv3d(inputs, outputs, *window, bias=False, indice_key=f"down{level}")
        return unit(conv, outputs)

    units = [same(INPUTS, 16, 1), same(16, 16, 1)]
    for level, inputs, outputs, padding in ((2, 16, 32, 1), (3, 32, 64, 1), (4, 64, 64, (0, 1, 1))):
        units.append(down(inputs, outputs, level, 3, 2, padding))
        units += [same(outputs, outputs, level) for _ in range(2)]
    return spconv.SparseSequential(*units, down(64, 128, 5, (3, 1, 1), (2, 1, 1), 0))


def backbone_step(sites, use: str, autocast: bool, library: str, device: str = "cuda"):
    """Return a function for one step of "training" or "inference", with all maps built anew."""
    spconv, is_training = importlib.import_module(MODULES[library]), use == "training"
    # Detectors order their axes as z, y, x.
    indices = torch.tensor(sites[:, [0, 3, 2, 1]], device=device).contiguous()
    batch_size, *shape = (indices.amax(0) + 1).tolist()
    torch.manual_seed(0)
    features = torch.randn(len(indices), INPUTS, device=device)
    model = backbone(spconv).to(device).train(is_training)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def step() -> torch.Tensor:
        with torch.set_grad_enabled(is_training), torch.autocast(device, enabled=autocast):
            result = model(spconv.SparseConvTensor(features, indices, shape, batch_size)).features
        if is_training:
            optimizer.zero_grad()
            result.float().square().mean().backward()
            optimizer.step()
        return result

    return step
