"""Small networks for the tests. Cards name this file."""

import os
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn


class LeNet(nn.Module):
    def __init__(self, classes=10):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, 6, 5), nn.Conv2d(6, 10, 5)
        self.fc1, self.fc2 = nn.Linear(160, 48), nn.Linear(48, classes)
        self.relu, self.dropout = nn.ReLU(inplace=True), nn.Dropout(0.1)

    def forward(self, x):
        x = F.max_pool2d(self.relu(self.conv1(x)), 2)
        x = F.max_pool2d(self.relu(self.conv2(x)), 2)
        return self.fc2(self.dropout(F.relu(self.fc1(x.flatten(1)))))


class Mortal(LeNet):
    """Takes its process down, once, on the second full batch that it sees outside process `home`."""

    def __init__(self, home, grave):
        super().__init__()
        self.home, self.grave, self.batches = home, Path(grave), 0

    def forward(self, x):
        self.batches += len(x) > 20
        if self.batches == 2 and os.getpid() != self.home and not self.grave.exists():
            self.grave.touch()
            os._exit(1)
        return super().forward(x)


class Voices(nn.Module):
    def __init__(self):
        super().__init__()
        self.frames, self.head = nn.Conv1d(33, 16, 3), nn.Linear(16, 3)

    def forward(self, wave):
        spectrum = torch.stft(wave, 64, 64, window=torch.hann_window(64, device=wave.device), return_complex=True)
        power = torch.view_as_real(spectrum).square().sum(-1)
        return self.head(self.frames((power + 1e-3).log() / 4).relu().mean(2))


class Around(nn.Module):
    """A network with something done before or after it."""

    def __init__(self, net, after=lambda z: z, before=lambda x: x):
        super().__init__()
        self.net, self.before, self.after = net, before, after

    def forward(self, x):
        return self.after(self.net(self.before(x)))


def trained(make, x, y, epochs, seed=0, rate=1e-2):
    torch.manual_seed(seed)
    net, x, y = make(), torch.as_tensor(x), torch.as_tensor(y)
    x = x[:, None] / 255 if x.dtype == torch.uint8 else x
    batches = [rows for _ in range(int(epochs) + 1) for rows in torch.randperm(len(y)).split(64)]
    batches = batches[: int(epochs * len(y) / 64)]
    optimiser = torch.optim.AdamW(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=len(batches))
    for rows in batches:
        optimiser.zero_grad()
        F.cross_entropy(net(x[rows]), y[rows]).backward()
        optimiser.step()
        schedule.step()
    return net.eval()
