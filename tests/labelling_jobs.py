"""Runs that ask for labels, on portrait JPEGs that EXIF turns, and what a person would answer."""

from pathlib import Path

import numpy as np
import torch
from blocks import NAMES, Blocks, written
from PIL import Image

import sorespot

CLASSES = ["dark", "pale one"]


def save_turned(picture, path):
    """Stored on its side, with metadata that must not be passed on."""
    exif = Image.Exif()
    exif[0x0112] = 6
    exif[0x010F] = "SecretCamera"
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    picture.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, comment=b"SecretWords", quality=95)


def turned_blocks(count=20):
    """COCO labels whose ids are text and whose categories start at 0, with one name in two folders; and results."""
    drawn = Blocks.drawn(Path("drawn"), count)
    content = drawn.coco()
    for row, image in enumerate(content["images"]):
        image |= {"id": f"p{image['id']}", "file_name": f"{'ab'[row % 2]}/é {row // 2}.jpg"}
        save_turned(Image.open(f"drawn/images/{row:03}.png"), f"data/{image['file_name']}")
    for box in content["annotations"]:
        box |= {"image_id": f"p{box['image_id']}", "category_id": box["category_id"] - 1}
    content["categories"] = [{"id": at, "name": name} for at, name in enumerate(NAMES)]
    results = written("found.json", [box | {"score": 0.9} for box in content["annotations"]])
    return content, f"predictions:{results}"


def with_a_fault(content):
    """The last photo's red block is labelled green, and its green one is a crowd."""
    *rest, red, green = content["annotations"]
    faulty = content | {"annotations": [*rest, red | {"category_id": 1}, green | {"iscrowd": 1}]}
    return written("data/labels.json", faulty)


def two_shades():
    """A classifier's folder, in which pale one/0.jpg is dark; and the model."""
    generator = np.random.default_rng(0)
    for label, name in enumerate(CLASSES):
        for row in range(15):
            shade = np.array([30, 30, 90] if not label or not row else [230, 160, 160])
            pixels = (shade + generator.integers(-25, 25, (4, 3, 3))).astype(np.uint8)
            save_turned(Image.fromarray(pixels).resize((72, 96), Image.NEAREST), f"shades/{name}/{row}.jpg")
    net = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(2), torch.nn.Flatten(), torch.nn.Linear(12, 2))
    net[2].weight.data = torch.tensor([[-3.0], [3.0]]).repeat(1, 12)
    net[2].bias.data = torch.tensor([16.0, -16.0])
    return {"model": net, "classes": CLASSES, "size": 16}


def classifiers_suspects(model):
    return sorespot.evaluate(data="shades", cluster="none", out="run", **model)
