"""Photos of red and green blocks, a detector that finds them by their colour, and their labels in each format."""

import json
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from PIL import Image

NAMES, WIDTH, HEIGHT, SIDE = ["red", "green"], 128, 64, 64


class ByColour(torch.nn.Module):
    """One box for each colour, around all of its pixels. A pale block gets a low score."""

    def __init__(self, form="raw"):
        super().__init__()
        self.form = form

    def forward(self, x):
        lead = x[0, :2] - (x[0].sum(0) - x[0, :2]) / 2
        score = lead.flatten(1).amax(1).clamp(0, 1)
        mask, sides = (lead > (score / 2).clamp_min(0.1)[:, None, None]).float(), []
        for profile in (mask.amax(1), mask.amax(2)):
            places = torch.arange(profile.shape[1], device=x.device)
            sides += [(places + 999 * (1 - profile)).amin(1), ((places + 1) * profile).amax(1)]
        corners = torch.stack(sides, 1)[:, [0, 2, 1, 3]]
        centred = torch.cat([corners[:, :2] + corners[:, 2:], 2 * (corners[:, 2:] - corners[:, :2])], 1) / 2
        if self.form == "torchvision":
            return [{"boxes": corners, "scores": score, "labels": torch.arange(1, 3)}]
        rows = {
            "raw": [centred, score[:, None] * torch.eye(2, device=x.device)],
            "v5": [centred, score[:, None], torch.eye(2, device=x.device)],
            "nms": [corners, score[:, None], torch.arange(2.0, device=x.device)[:, None]],
        }[self.form]
        table = torch.cat(rows, 1)
        table = F.pad(table if self.form == "nms" else torch.cat([table, table]), (0, 0, 0, 28))[None]
        return table.transpose(1, 2) if self.form == "raw" else table


def export(path, form="raw", names=NAMES):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(ByColour(form), (torch.rand(1, 3, SIDE, SIDE),), path, input_names=["images"], dynamo=False)
    graph = onnx.load(path)
    onnx.helper.set_model_props(graph, {"task": "detect", "names": str(dict(enumerate(names)))})
    onnx.save(graph, path)
    return path


@dataclass
class Blocks:
    folder: Path
    boxes: list
    """For each photo: class, left, top, width and height."""

    @classmethod
    def drawn(cls, folder, count=60, seed=0):
        """Every tenth photo is empty."""
        rng, boxes = np.random.default_rng(seed), []
        (folder / "images").mkdir(parents=True)
        for row in range(count):
            grey = Image.fromarray(rng.integers(60, 160, (4, 8), np.uint8)).resize((WIDTH, HEIGHT), Image.BILINEAR)
            pixels = np.array(grey.convert("RGB"))
            boxes.append(
                [
                    [c, 64 * c + 2 * rng.integers(2, 10), *2 * rng.integers((2, 10, 10), (8, 18, 18))]
                    for c in (0, 1)
                    if row % 10
                ]
            )
            for label, left, top, width, height in boxes[-1]:
                pixels[top : top + height, left : left + width] = 40 + rng.integers(110, 210) * np.eye(3)[label]
            Image.fromarray(pixels).save(folder / f"images/{row:03}.png")
        return cls(folder, [np.array(b).tolist() for b in boxes])

    def coco(self):
        each = [(row, box) for row, boxes in enumerate(self.boxes) for box in boxes]
        return {
            "images": [
                {"id": row + 1, "file_name": f"{row:03}.png", "width": WIDTH, "height": HEIGHT, "camera": "ab"[row % 2]}
                for row in range(len(self.boxes))
            ],
            "categories": [{"id": at + 1, "name": name} for at, name in enumerate(NAMES)],
            "annotations": [
                {"id": at + 1, "image_id": row + 1, "category_id": box[0] + 1, "bbox": box[1:], "iscrowd": 0}
                | {"area": box[3] * box[4]}
                for at, (row, box) in enumerate(each)
            ],
        }

    def yolo_lines(self, row, ending=""):
        return "".join(
            f"{c} {(x + w / 2) / WIDTH} {(y + h / 2) / HEIGHT} {w / WIDTH} {h / HEIGHT}{ending}\n"
            for c, x, y, w, h in self.boxes[row]
        )

    def voc_text(self, row):
        objects = "".join(
            f"<object><name>{NAMES[c]}</name><bndbox><xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + w}</xmax>"
            f"<ymax>{y + h}</ymax></bndbox></object>"
            for c, x, y, w, h in self.boxes[row]
        )
        size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
        return f"<annotation><filename>{row:03}.png</filename>{size}{objects}</annotation>"

    def results(self):
        return [
            {key: box[key] for key in ("image_id", "category_id", "bbox")} | {"score": 0.9}
            for box in self.coco()["annotations"]
        ]


def written(path, content):
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return path
