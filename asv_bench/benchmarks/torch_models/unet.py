"""MinkUNet, written once over the layers of whichever library runs it.

This folder is no package, so asv does not import it, or PyTorch, while it looks for benchmarks.
"""

import functools
import importlib

import torch
from torch import nn

WIDTHS = 32, 64, 128, 256, 256, 128, 96, 96
CLASSES = 20


class Minkowski:
    """The drop-in, as unchanged code uses it."""

    def __init__(self) -> None:
        import pixvox.compat.minkowski as ME

        self.ME, self.norm, self.cat = ME, ME.MinkowskiBatchNorm, ME.cat

    def tensor(self, features, coordinates, extent):
        return self.ME.SparseTensor(features, coordinates)

    def conv(self, inputs: int, outputs: int, size: int, level: int) -> nn.Module:
        return self.ME.MinkowskiConvolution(inputs, outputs, size, dimension=3)

    def down(self, channels: int, level: int) -> nn.Module:
        return self.ME.MinkowskiConvolution(channels, channels, 2, 2, dimension=3)

    def up(self, inputs: int, outputs: int, level: int) -> nn.Module:
        return self.ME.MinkowskiConvolutionTranspose(inputs, outputs, 2, 2, dimension=3)

    def relu(self) -> nn.Module:
        return self.ME.MinkowskiReLU(inplace=True)

    def add(self, x, y):
        x += y
        return x


class _OnFeatures(nn.Module):
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return x.replace_feature(self.layer(x.features))


class Spconv:
    """Layers of one level and size share their maps, as its documentation advises."""

    def __init__(self, module: str) -> None:
        self.spconv = importlib.import_module(module)

    def tensor(self, features, coordinates, extent):
        # An odd extent would lose its last voxels at each stride.
        shape = [-(-size // 16) * 16 for size in extent[1:]]
        return self.spconv.SparseConvTensor(features, coordinates, shape, extent[0])

    def conv(self, inputs: int, outputs: int, size: int, level: int) -> nn.Module:
        return self.spconv.SubMConv3d(
            inputs, outputs, size, bias=False, indice_key=f"same{size}-{level}"
        )

    def down(self, channels: int, level: int) -> nn.Module:
        return self.spconv.SparseConv3d(
            channels, channels, 2, 2, bias=False, indice_key=f"down{level}"
        )

    def up(self, inputs: int, outputs: int, level: int) -> nn.Module:
        return self.spconv.SparseInverseConv3d(
            inputs, outputs, 2, bias=False, indice_key=f"down{level}"
        )

    def norm(self, channels: int) -> nn.Module:
        return _OnFeatures(nn.BatchNorm1d(channels))

    def relu(self) -> nn.Module:
        return _OnFeatures(nn.ReLU(inplace=True))

    def add(self, x, y):
        return x.replace_feature(x.features.add_(y.features))

    def cat(self, x, y):
        return x.replace_feature(torch.cat([x.features, y.features], dim=1))


class Block(nn.Module):
    def __init__(self, library, inputs: int, outputs: int, level: int) -> None:
        super().__init__()
        conv, norm = library.conv, library.norm
        self.add, self.relu = library.add, library.relu()
        self.branch = nn.Sequential(
            conv(inputs, outputs, 3, level),
            norm(outputs),
            library.relu(),
            conv(outputs, outputs, 3, level),
            norm(outputs),
        )
        self.shortcut = (
            None
            if inputs == outputs
            else nn.Sequential(conv(inputs, outputs, 1, level), norm(outputs))
        )

    def forward(self, x):
        return self.relu(self.add(self.branch(x), x if self.shortcut is None else self.shortcut(x)))


class UNet(nn.Module):
    def __init__(self, library, inputs: int, stem_size: int, depths: tuple[int, ...]) -> None:
        super().__init__()

        def unit(conv: nn.Module, channels: int) -> nn.Module:
            return nn.Sequential(conv, library.norm(channels), library.relu())

        def stage(number: int, inputs: int, level: int) -> nn.Module:
            sizes = [inputs, *[WIDTHS[number]] * depths[number]]
            return nn.Sequential(
                *(Block(library, size, WIDTHS[number], level) for size in sizes[:-1])
            )

        skips = 32, *WIDTHS[:3]
        self.cat = library.cat
        self.stem = unit(library.conv(inputs, 32, stem_size, 0), 32)
        self.encoders = nn.ModuleList(
            nn.Sequential(unit(library.down(skips[i], i), skips[i]), stage(i, skips[i], i + 1))
            for i in range(4)
        )
        self.ups = nn.ModuleList(
            unit(library.up(WIDTHS[i - 1], WIDTHS[i], 7 - i), WIDTHS[i]) for i in range(4, 8)
        )
        self.decoders = nn.ModuleList(
            stage(i, WIDTHS[i] + skips[7 - i], 7 - i) for i in range(4, 8)
        )
        self.head = nn.Linear(WIDTHS[-1], CLASSES)

    def forward(self, x) -> torch.Tensor:
        levels = [self.stem(x)]
        for encoder in self.encoders:
            levels.append(encoder(levels[-1]))
        x = levels.pop()
        for up, decoder in zip(self.ups, self.decoders, strict=True):
            x = decoder(self.cat(up(x), levels.pop()))
        return self.head(x.features)


LIBRARIES = {
    "pixvox": Minkowski,
    "pixvox spconv": functools.partial(Spconv, "pixvox.compat.spconv.pytorch"),
    "spconv-triton": functools.partial(Spconv, "spconv_triton.pytorch"),
}
# Input channels, the stem's size, blocks in each stage, and whether autocast is on.
NETWORKS = {
    "MinkUNet18 autocast": (8, 3, (2,) * 8, True),
    "MinkUNet34C float32": (3, 5, (2, 3, 4, 6, 2, 2, 2, 2), False),
}


def training_step(network: str, library_name: str, device: str = "cuda"):
    """Return a function that takes one step on given coordinates, with all maps built anew."""
    library = LIBRARIES[library_name]()
    inputs, stem_size, depths, autocast = NETWORKS[network]
    torch.manual_seed(0)
    model = UNet(library, inputs, stem_size, depths).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def step(coordinates: torch.Tensor, extent: list[int]) -> torch.Tensor:
        features = torch.randn(len(coordinates), inputs, device=device)
        labels = torch.randint(CLASSES, (len(coordinates),), device=device)
        optimizer.zero_grad()
        with torch.autocast(device, enabled=autocast):
            loss = nn.functional.cross_entropy(
                model(library.tensor(features, coordinates, extent)), labels
            )
        loss.backward()
        optimizer.step()
        return loss

    return step


def inference(network: str, library_name: str, device: str = "cuda"):
    """Return a function that labels given coordinates, with all maps built anew."""
    library = LIBRARIES[library_name]()
    inputs, stem_size, depths, autocast = NETWORKS[network]
    torch.manual_seed(0)
    model = UNet(library, inputs, stem_size, depths).to(device).eval()

    def infer(coordinates: torch.Tensor, extent: list[int]) -> torch.Tensor:
        features = torch.randn(len(coordinates), inputs, device=device)
        with torch.no_grad(), torch.autocast(device, enabled=autocast):
            return model(library.tensor(features, coordinates, extent))

    return infer
