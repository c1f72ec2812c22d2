"""The time and memory of `select` on photos: whole processes, from a cold cache."""

import csv
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from huggingface_hub import constants, hf_hub_download

from benchmarks.support.common import ROOT, card_of, data_of, kept, main, publish
from benchmarks.support.panel_photos import imagenet_names
from benchmarks.support.photo_features import GROCERY, available, backbone, photos
from sorespot.core.data.tables import csv_bytes

PLAIN_LOOP = """
import sys, tomllib
from pathlib import Path
from runpy import run_path
import numpy as np, safetensors.torch, torch
from PIL import Image

file = Path(sys.argv[1])
card = tomllib.loads(file.read_text())
code, name = card["model"].split(":")
net = run_path(file.with_name(code))[name]().eval()
net.load_state_dict(safetensors.torch.load_file(file.with_name(card["weights"])))
mean, std = (torch.tensor(card["image"][key]).view(3, 1, 1) for key in ("mean", "std"))
files = [path for folder in sys.argv[2:] for path in sorted(Path(folder).rglob("*.jpg"))]
with torch.inference_mode():
    for start in range(0, len(files), 4):  # the fastest batch on this machine
        photos = [Image.open(path).convert("RGB").resize((224, 224)) for path in files[start : start + 4]]
        pixels = np.stack(photos)
        net((torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous() / 255 - mean) / std)
"""
IMAGENET_NET = """
from runpy import run_path
import torch

def net():
    made = run_path({code!r})["ResNet18"]()
    made.fc = torch.nn.Linear(512, 1000)
    return made
"""
# All that follows the passes, on copies of the pool's outputs with a little noise.
RANKING = """
import sys, time
from pathlib import Path
import numpy as np, torch
from benchmarks.select.photos import Pair, Stack, evidence_of, sides

pool, _, reference = sides(Path(sys.argv[1]), Pair())
pool = {name: torch.cat([values] * int(sys.argv[2])) for name, values in pool.items()}
pool["embedding"] *= 1 + 0.3 * torch.randn_like(pool["embedding"])
started = time.perf_counter()
Stack(evidence_of(pool, reference)).ranking()
print(time.perf_counter() - started)
"""


# A small network stands in for a large one, so that nearly all of the work is the ranking.
MANY_CLASSES = """
import numpy as np, torch, sorespot
from sorespot.core.model import budget

budget.LARGE_PASS_VALUES = 0
net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 512), torch.nn.ReLU(), torch.nn.Linear(512, 1000))
net[3].weight.data *= 100
x, y = np.random.default_rng(0).integers(0, 256, (202_000, 8, 8), np.uint8), np.arange(2000) % 1000
sorespot.select(net, x[2000:], reference=(x[:2000], y), budget=1000, mean=0.5, quiet=True)
"""


def process(*arguments, cache=""):
    """Seconds, peak GB, and what it printed."""
    started, environment = time.perf_counter(), os.environ | {"XDG_CACHE_HOME": cache, "HF_HOME": constants.HF_HOME}
    child = subprocess.Popen([sys.executable, *map(str, arguments)], cwd=ROOT, env=environment, stdout=subprocess.PIPE)
    output = child.stdout.read().decode()
    _, status, usage = os.wait4(child.pid, 0)
    assert not status, output
    return [time.perf_counter() - started, usage.ru_maxrss / 2**20, output]


def measured(shared):
    card, (pool, reference) = card_of(shared, GROCERY), (data_of(shared, GROCERY, p) for p in ("pool", "reference"))
    source, y, _ = photos(shared, "pool")
    with tempfile.TemporaryDirectory() as scratch:
        answers, tenth = Path(scratch, "answers.csv"), Path(scratch, "tenth.csv")
        tenth.write_text("path\n" + "".join(f"{pool / photo}\n" for photo in source.ids[::10]))

        def select(data, out, *more, cache=scratch):
            command = ["select", card, data, "--reference", reference, "--out", Path(scratch, out), "--quiet", *more]
            return process("-m", "sorespot", *command, cache=cache)[:2]

        found = {"plain": process("-c", PLAIN_LOOP, card, pool, reference)[:2], "cold": select(pool, "first")}
        picked = [line.split(",")[1] for line in Path(scratch, "first/selection.csv").read_text().splitlines()[1:]]
        names = backbone(shared, GROCERY).classes.names
        answers.write_text("id,label\n" + "".join(f"{p},{names[y[source.ids.index(p)]]}\n" for p in picked))
        found["round"] = select(pool, "second", "--labels", answers)
        found["tenth"] = select(tenth, "tenth", cache=f"{scratch}/empty")
    for copies in (1, 10):
        _, peak, seconds = process("-c", RANKING, shared, copies)
        found[f"ranking {copies}"] = [float(seconds), peak]
    return found


def speed(shared):
    if not available(shared):
        return
    found = kept("photo-speed", lambda: measured(shared))
    titles = {
        "plain": "a plain PyTorch loop over pool and reference",
        "cold": "`select`, 2,485 photos and 628 for reference",
        "round": "a further round",
        "tenth": "`select`, a tenth of that pool",
        "ranking 1": "the ranking alone, 2,485 photos",
        "ranking 10": "the ranking alone, ten noisy copies of them",
    }
    rows = [
        [title, f"{found[key][0]:.1f}", f"{found[key][0] / found['plain'][0]:.2f}", f"{found[key][1]:.2f}"]
        for key, title in titles.items()
    ]
    publish("photo-speed", ["", "Seconds", "Times the loop", "Peak GB"], rows)


def imagenet_card(shared, folder):
    """The grocery model's network, as it was trained on ImageNet."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (card := folder / "model.toml").exists():
        (folder / "net.py").write_text(IMAGENET_NET.format(code=str(shared / "subjects/pretrained.py")))
        shutil.copy(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"), folder / "net.safetensors")
        image = "image = {size = 224, resize = 224, mean = [0.485, 0.456, 0.406], std = [0.229, 0.224, 0.225]}"
        card.write_text(f"model = 'net.py:net'\nweights = 'net.safetensors'\n{image}")
    return card


def _cpu_seconds(*arguments, cache=""):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with patch.dict(os.environ, OMP_NUM_THREADS="1"):
        process(*arguments, cache=cache)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _flickr_times(shared, scratch):
    names = imagenet_names()
    card = imagenet_card(shared, scratch)
    card.write_text(f"{card.read_text()}\nclasses = {json.dumps(names)}")
    data = shared / "data/flickr"
    label_of = {}
    for part in ("pool", "reference"):
        rows = csv.DictReader((data / f"{part}.csv").read_text().splitlines())
        labels = {str(data / row["path"]): names[int(row["label"])] for row in rows}
        (scratch / f"{part}.csv").write_bytes(csv_bytes(["path", "label"], labels.items()))
        label_of |= labels

    def select(out, cache, *more):
        command = ["select", card, scratch / "pool.csv", "--reference", scratch / "reference.csv", "--budget", "10%"]
        return _cpu_seconds(
            "-m", "sorespot", *command, "--out", scratch / out, "--quiet", *more, cache=str(scratch / cache)
        )

    found = {"a plain PyTorch loop": _cpu_seconds("-c", PLAIN_LOOP, card, data)}
    found["`select`"] = select("alone", "one cache")
    found["`select --encoder auto`"] = select("first", "another", "--encoder", "auto")
    picks = [row["id"] for row in csv.DictReader((scratch / "first/selection.csv").read_text("utf-8-sig").splitlines())]
    (scratch / "answers.csv").write_bytes(csv_bytes(["id", "label"], ([pick, label_of[pick]] for pick in picks)))
    found["a further round"] = select("second", "another", "--encoder", "auto", "--labels", scratch / "answers.csv")
    return found


def new_scenes(shared):
    with tempfile.TemporaryDirectory() as scratch:
        found = kept("scene-speed", lambda: _flickr_times(shared, Path(scratch)))
    plain = next(iter(found.values()))
    rows = [[title, f"{seconds:.1f}", f"{seconds / plain:.2f}"] for title, seconds in found.items()]
    publish("scene-speed", ["800 Flickr photos, and 200 for reference", "CPU seconds", "Times the loop"], rows)


def many_classes(shared):
    with tempfile.TemporaryDirectory() as scratch:
        peak = process("-c", MANY_CLASSES, cache=scratch)[1]
    publish("many-classes", ["", "Peak GB"], [["`select`, 200,000 rows of 1,000 classes", f"{peak:.1f}"]])


if __name__ == "__main__":
    main(speed, new_scenes, many_classes)
