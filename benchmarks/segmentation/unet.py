"""A small U-Net, whose scores come at half the input's size."""

import torch
import torch.nn.functional as F
from torch import nn

_WIDTHS = (16, 32, 64, 96)


def _block(inputs, outputs, stride=1, dilation=1):
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class UNet(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(_block(inputs, width, 2), _block(width, width, dilation=1 + (width > 32)))
            for inputs, width in zip((3, *_WIDTHS), _WIDTHS)
        )
        self.up = nn.ModuleList(_block(deep + width, width) for deep, width in zip(_WIDTHS[:0:-1], _WIDTHS[-2::-1]))
        self.head = nn.Conv2d(_WIDTHS[0], classes, 1)

    def forward(self, x):
        skips = []
        for stage in self.down:
            skips.append(x := stage(x))
        for stage, skip in zip(self.up, skips[-2::-1]):
            x = stage(torch.cat([F.interpolate(x, scale_factor=2.0), skip], 1))
        return self.head(x)
