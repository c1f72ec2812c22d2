"""Models whose answers a test writes down. Each input is noise, and carries its row's number in two pixels."""

import numpy as np
import torch
from helpers import subject_for


def numbered(size):
    x = np.random.default_rng(size).integers(0, 256, (size, 8, 8), np.uint8)
    x[:, 0, 0], x[:, 0, 1] = divmod(np.arange(size), 256)
    return x


class Scripted(torch.nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.register_buffer("outputs", torch.tensor(outputs, dtype=torch.float32))
        self.register_buffer("usual", self.outputs.nan_to_num().mean(0))

    def forward(self, x):
        rows = (x[:, 0, 0, :2] * 255).round().long() @ torch.tensor([256, 1])
        return torch.where((rows < len(self.outputs))[:, None], self.outputs[rows % len(self.outputs)], self.usual)


def giving(outputs, **keys):
    return subject_for(Scripted(outputs), 8, output="logits", **keys)


def saying(answers, classes=10):
    """A negative answer is NaN."""
    return giving(np.where(np.asarray(answers)[:, None] < 0, np.nan, 5 * np.eye(classes)[answers]))


def tagging(labels):
    return giving(10.0 * labels - 5, task="multi-label")
