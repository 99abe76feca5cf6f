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
        channels = 64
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
        anchors = [len(level.shapes) for level in SSD300_LEVELS]
        # Tensor cores want a multiple of 8 channels.
        self.heads = nn.ModuleList(
            layers.Conv2d(width, -(-count * (classes + 4) // 8) * 8, 3, 1, 1)
            for width, count in zip(widths, anchors, strict=True)
        )
        self.join = layers.JoinHeads(anchors, (classes, 4))
        with torch.no_grad():
            for weight in [*self.levels[1:].parameters(), *self.heads.parameters()]:
                if weight.dim() > 1:
                    weight.copy_(nn.init.xavier_uniform_(torch.empty(weight.shape)))
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return deltas and logits, with the anchors along the last axis."""
        outputs = []
        for level, head in zip(self.levels, self.heads, strict=True):
            x = level(x)
            outputs.append(head(x))
        logits, deltas = self.join(outputs)
        return deltas, logits
