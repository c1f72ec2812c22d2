"""What the benchmarks share: where things are, and how their figures reach the docs."""

import argparse
import csv
import json
import os
import re
import tempfile
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from sorespot.core.data import open_data
from sorespot.core.model import Recipe

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "benchmarks" / "work"

FLICKR = "flickr-resnet50"
SUBJECTS = ("mnist-lenet1", "mnist-lenet5", "fashion-lenet1", "fashion-lenet5", "cifar10-resnet20")
PANEL = [
    (subject, pool)
    for subject in SUBJECTS
    for pool in ("clean", "mutated", "damaged", "usps")
    if pool != "usps" or subject.startswith("mnist")
]


def card_of(shared, subject):
    return shared / "subjects" / f"{subject}.toml"


def data_of(shared, subject, name):
    folder = shared / "data" / subject.split("-")[0]
    return folder / name if (folder / name).is_dir() else folder / f"{name}.npz"


@cache
def subject_of(shared, name):
    if name == FLICKR:
        keys = {"classes": list(map(str, range(1000))), "image": {"resize": 224}}
        return Recipe("hf:microsoft/resnet-50", keys, "cpu").build()
    return Recipe(card_of(shared, name), device="cpu").build()


@cache
def loaded(shared, subject, data, name):
    """All of a data set, as inputs and classes."""
    source = open_data(data_of(shared, data, name), subject.medium)
    y = source.labels(subject.classes)
    if (answers := shared / "data" / data / f"{name}-labels.csv").exists():
        label_of = {row["id"]: row["label"] for row in csv.DictReader(answers.read_text().splitlines())}
        y = np.array([subject.classes.find(label_of[sample]) for sample in source.ids])
    return source.read(np.arange(len(source))).x, torch.tensor(y)


def kept(name, compute):
    """A measurement that survives an interrupted benchmark. `make bench` starts afresh."""
    path = WORK / "results" / f"{name}.json"
    if not path.exists():
        content = json.dumps(compute())
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
        print(name, content[:200], flush=True)
    return recalled(name)


def recalled(name):
    return json.loads((WORK / "results" / f"{name}.json").read_text())


def seconds(action, repeats=1):
    """The shortest of the repeats."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return min(times)


def publish(name, header, rows):
    """Replace the table between the markers of this name in the docs."""
    lines = [header, ["---"] * len(header), *rows]
    table = "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
    print(f"\n{name}\n{table}", flush=True)
    block = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.S)
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        if block.search(text := page.read_text()):
            page.write_text(block.sub(lambda found: f"{found[1]}{table}\n{found[2]}", text))


@contextmanager
def empty_cache():
    """Gives the cache's folder, which can hold a run too."""
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, XDG_CACHE_HOME=folder):
        yield folder


def percent(share):
    return f"{100 * share:.1f}"


def main(*parts, folder="shared", holding="subjects/ and data/"):
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", metavar=folder, type=Path, help=f"the folder with {holding}")
    parser.add_argument("parts", nargs="*", help=f"default: {', '.join(part.__name__ for part in parts)}")
    arguments = parser.parse_args()
    for part in parts:
        if part.__name__ in arguments.parts or not arguments.parts:
            part(arguments.folder.resolve())
