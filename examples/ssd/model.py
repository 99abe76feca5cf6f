"""SSD300 on a ResNet-34. `layers` is `pixvox.torch`, or a module with the same names."""

from types import ModuleType

import torch
from torch import Tensor, nn

from pixvox.detect import SSD300_LEVELS

# Channels, blocks and stride. The third stage keeps the 38 x 38 cells of the second.
STAGES = (64, 3, 1), (128, 4, 2), (256, 6, 1)
# Inner and outer channels, stride and padding.
EXTRAS = (256, 512, 2, 1), (256, 512, 2, 1), (128, 256, 2, 1), (128, 256, 1, 0), (128, 256, 1, 0)
INPUT_CHANNELS = 4


class Block(nn.Module):
    def __init__(self, layers: ModuleType, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            layers.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
            layers.BatchNorm2d(outputs, relu=True),
            layers.Conv2d(outputs, outputs, 3, 1, 1, bias=False),
        )
        self.shortcut = nn.Sequential()
        if inputs != outputs:
            self.shortcut.append(layers.Conv2d(inputs, outputs, 1, stride, bias=False))
            self.shortcut.append(layers.BatchNorm2d(outputs))
        self.norm = layers.BatchNorm2d(outputs, relu=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.branch(x), self.shortcut(x))


class SSD300(nn.Module):
    def __init__(self, layers: ModuleType, classes: int) -> None:
        super().__init__()
        self.classes, channels = classes, 64
        backbone = nn.Sequential(
            layers.Conv2d(INPUT_CHANNELS, channels, 7, 2, 3, bias=False),
            layers.BatchNorm2d(channels, relu=True),
            layers.MaxPool2d(3, 2, 1),
        )
        for outputs, blocks, stride in STAGES:
            for block in range(blocks):
                backbone.append(Block(layers, channels, outputs, 1 if block else stride))
                channels = outputs
        self.levels, widths = nn.ModuleList([backbone]), [channels]
        for inner, outer, stride, padding in EXTRAS:
            narrow = layers.Conv2d(widths[-1], inner, 1)
            wide = layers.Conv2d(inner, outer, 3, stride, padding)
            self.levels.append(nn.Sequential(narrow, nn.ReLU(True), wide, nn.ReLU(True)))
            widths.append(outer)
        # Tensor cores want a multiple of 8 channels.
        self.used = [len(level.shapes) * (classes + 4) for level in SSD300_LEVELS]
        self.heads = nn.ModuleList(
            layers.Conv2d(width, used + -used % 8, 3, 1, 1)
            for width, used in zip(widths, self.used, strict=True)
        )
        with torch.no_grad():
            for weight in [*self.levels[1:].parameters(), *self.heads.parameters()]:
                if weight.dim() > 1:
                    weight.copy_(nn.init.xavier_uniform_(torch.empty(weight.shape)))
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return deltas and logits, with the anchors along the last axis."""
        outputs = []
        for level, head, used in zip(self.levels, self.heads, self.used, strict=True):
            x = level(x)
            outputs.append(head(x)[:, :used].reshape(len(x), self.classes + 4, -1))
        logits, deltas = zip(
            *[output.split([self.classes, 4], 1) for output in outputs], strict=True
        )
        return torch.cat(deltas, 2), torch.cat(logits, 2)
