"""The networks that the benchmarks train, and their training loop."""

import math

import torch
import torch.nn.functional as F
from torch import nn


def _stage(inputs, outputs, padding=0):
    return nn.Conv2d(inputs, outputs, 5, padding=padding), nn.ReLU(), nn.MaxPool2d(2)


def lenet1(classes=10):
    return nn.Sequential(*_stage(1, 4), *_stage(4, 12), nn.Flatten(), nn.Linear(12 * 4 * 4, classes))


def lenet5(classes=10):
    stages = [*_stage(1, 6, padding=2), *_stage(6, 16), nn.Flatten()]
    return nn.Sequential(*stages, nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, classes))


def strided(classes=10):
    layers = []
    for inputs, outputs in ((1, 8), (8, 16), (16, 32)):
        layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * 4 * 4, classes))


class _Normed(nn.Module):
    """Names its layers as the published ResNet-20 checkpoint does."""

    def add_convolution(self, number, inputs, outputs):
        stride = 2 if outputs == 2 * inputs else 1
        self.add_module(f"conv{number}", nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False))
        self.add_module(f"bn{number}", nn.BatchNorm2d(outputs))


class _Residual(_Normed):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.add_convolution(1, inputs, outputs)
        self.add_convolution(2, outputs, outputs)

    def forward(self, x):
        change = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        if change.shape != x.shape:  # He and colleagues' option A: every second pixel, between zero channels
            shrunk = x[..., ::2, ::2]
            zeros = torch.zeros_like(shrunk[:, : x.shape[1] // 2])
            x = torch.cat([zeros, shrunk, zeros], 1)
        return (x + change).relu()


class ResNet20(_Normed):
    def __init__(self):
        super().__init__()
        self.add_convolution(1, 3, 16)
        for number, (inputs, width) in enumerate(((16, 16), (16, 32), (32, 64)), 1):
            self.add_module(f"layer{number}", nn.Sequential(*(_Residual(n, width) for n in (inputs, width, width))))
        self.linear = nn.Linear(64, 10)

    def forward(self, x):
        x = self.bn1(self.conv1(x)).relu()
        for stage in (self.layer1, self.layer2, self.layer3):
            x = stage(x)
        return self.linear(x.flatten(2).mean(2))


class _LogSpectrogram(nn.Module):
    def forward(self, wave):
        bins = torch.stft(wave, 256, hop_length=128, window=torch.hann_window(256).to(wave), return_complex=True)
        return (bins.real**2 + bins.imag**2 + 1e-6).log()


class _OverTime(nn.Module):
    def forward(self, frames):
        variance, mean = torch.var_mean(frames, 2)
        return torch.cat([mean, (variance + 1e-6) ** 0.5], 1)


def speaker(classes=6):
    layers = [_LogSpectrogram(), nn.BatchNorm1d(129)]
    for inputs, reach in ((129, 5), (48, 3)):
        layers += [nn.Conv1d(inputs, 48, reach, padding="same"), nn.ReLU()]
    return nn.Sequential(*layers, _OverTime(), nn.Linear(2 * 48, 64), nn.ReLU(), nn.Linear(64, classes))


def train(net, x, y, epochs, batch):
    """AdamW, with one cycle of the learning rate."""
    steps = int(epochs * math.ceil(len(x) / batch))
    optimiser = torch.optim.AdamW(net.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=steps)
    layout = torch.channels_last if x.ndim == 4 else torch.contiguous_format
    for rows in [rows for _ in range(math.ceil(epochs)) for rows in torch.randperm(len(x)).split(batch)][:steps]:
        optimiser.zero_grad()
        F.cross_entropy(net(torch.empty_like(x[rows], memory_format=layout).copy_(x[rows])), y[rows]).backward()
        optimiser.step()
        schedule.step()
