"""Pictures of red and green blocks on grey, their masks, and a segmenter that goes by colour."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

CLASSES = ["ground", "red", "green"]
HEIGHT, WIDTH = 40, 56
CODE = """import torch
from torch import nn


class ByColour(nn.Module):
    '''A pixel is red or green where that channel leads blue by `lead`.'''

    def __init__(self, lead=0.3):
        super().__init__()
        self.scores = nn.Conv2d(3, 3, 1)
        self.scores.weight.data = 20 * torch.tensor([[0.0, 0, 0], [1, 0, -1], [0, 1, -1]])[..., None, None]
        self.scores.bias.data = 20 * torch.tensor([0, -lead, -lead])

    def forward(self, x):
        return self.scores(x)
"""
exec(CODE, _made := {})
ByColour = _made["ByColour"]
OPTIONS = {"task": "segmentation", "classes": CLASSES}


def model_file(folder):
    Path(folder, "net.py").write_text(CODE)
    return f"{folder}/net.py:ByColour"


def save_each(arrays, folder, pattern="{:02}.png"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for at, array in enumerate(arrays):
        (array if isinstance(array, Image.Image) else Image.fromarray(array)).save(Path(folder, pattern.format(at)))
    return Path(folder)


@dataclass
class Scene:
    pictures: np.ndarray
    masks: np.ndarray
    boxes: list
    """Each as its picture, class, left, top, width and height."""

    @classmethod
    def drawn(cls, count=24, seed=0):
        generator = np.random.default_rng(seed)
        greys = generator.integers(20, 130, (count, 5, 7, 1)).repeat(8, 1).repeat(8, 2)
        pictures = greys.repeat(3, 3).astype(np.uint8)
        masks = np.zeros((count, HEIGHT, WIDTH), np.uint8)
        boxes = []
        for at in range(count):
            for label, first in enumerate(generator.permutation([0, WIDTH // 2]), 1):
                left, top, width, height = generator.integers([first, 0, 10, 10], [first + 12, 20, 16, 20]).tolist()
                masks[at, top : top + height, left : left + width] = label
                pictures[at, top : top + height, left : left + width, label - 1] += 100
                boxes.append((at, label, left, top, width, height))
        return cls(pictures, masks, boxes)

    def saved(self, folder, masks=None):
        save_each(self.pictures, Path(folder, "images"))
        save_each(self.masks if masks is None else masks, Path(folder, "masks"))
        return Path(folder)
