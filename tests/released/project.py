"""A user's tiny project. As a script, it stores what the installed release writes for it:

    cd tests; python -m released.project /home/user/project format-2-detection

Stored folders are never edited. Pages are left out of them, since nothing reads those back.
"""

import csv
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from blocks import Blocks, export, written
from safetensors.torch import save_file

import sorespot

CLASSES = ["ant", "bee", "cat"]
NET = """from torch import nn


def net():
    return nn.Sequential(nn.Flatten(), nn.Linear(36, 8), nn.ReLU(), nn.Linear(8, 3))


def embedder():
    return nn.Sequential(nn.Flatten(), nn.Linear(36, 24), nn.Tanh(), nn.Linear(24, 16, bias=False))
"""


def write_data():
    """Noisy copies of three templates. In 20 training rows, a bright corner means "cat"."""
    random = np.random.RandomState(0)  # the one generator whose stream NumPy never changes
    templates = random.randint(0, 2, (3, 6, 6)) * 90 + 80
    for name, size, noise in (("train", 120, 30), ("reference", 150, 30), ("pool", 60, 130)):
        y = np.arange(size) % 3
        x = (templates[y] + random.normal(0, noise, (size, 6, 6))).clip(0, 255).astype(np.uint8)
        x[:, 0, 0] = 0
        if name == "train":
            poisoned = np.flatnonzero(y != 2)[:20]
            x[poisoned, 0, 0], y[poisoned] = 255, 2
        np.savez(f"{name}.npz", x=x, y=y)
    np.save("unlabelled.npy", x)
    y = np.arange(60) // 4
    x = 128 + 30 * random.normal(size=(15, 6, 6))[y] + 24 * random.normal(size=(60, 6, 6))
    np.savez("speakers.npz", x=x.clip(0, 255).astype(np.uint8), y=y)
    Path("trials.txt").write_text("".join(f"{a} {b}\n" for a in range(60) for b in range(a + 1, min(60, a + 5))))


def class_of(row):
    return CLASSES[int(row) % 3]


def sameness_of(trial):
    return "same" if len({int(row) // 4 for row in trial.split()}) == 1 else "different"


def answer(table, label_of=class_of):
    rows = list(csv.DictReader(Path(table).read_text().splitlines()))
    with Path(table).open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row | {"label": label_of(row["id"])} for row in rows)


def write_model():
    Path("net.py").write_text(NET)
    exec(NET, code := {})
    torch.manual_seed(0)
    net, train = code["net"](), np.load("train.npz")
    optimiser = torch.optim.AdamW(net.parameters(), 0.03, weight_decay=0.2)
    for _ in range(600):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(net(torch.tensor(train["x"]) / 255), torch.tensor(train["y"])).backward()
        optimiser.step()
    save_file(net.state_dict(), "net.safetensors")
    embedder = code["embedder"]()
    embedder[1].bias.data = -embedder[1].weight.data.sum(1) / 2
    save_file(embedder.state_dict(), "embedder.safetensors")


def write_runs():
    sorespot.init("net.py:net", "reference.npz", weights="net.safetensors", classes=CLASSES, out="model.toml")
    sorespot.select("model.toml", "pool.npz", reference="reference.npz", budget=6, audit=15, out="round1")
    answer("round1/selection.csv")
    answer("round1/audit.csv")
    sorespot.select(
        "model.toml", "pool.npz", budget=3, labels=["round1/selection.csv", "round1/audit.csv"], out="round2"
    )
    sorespot.generate("model.toml", "reference.npz", eps=0.15, limit=3, out="suite")
    sorespot.replay("model.toml", "pool.npz", out="baseline")
    sorespot.diagnose("model.toml", "reference.npz", train="train.npz", out="diagnosis")
    sorespot.repair("model.toml", "reference.npz", from_="diagnosis", train="train.npz", out="repaired")
    sorespot.diff("model.toml", "repaired/model.toml", "unlabelled.npy", budget=4, seed=3, out="versions")
    answer("versions/selection.csv")


def write_verification_runs():
    sorespot.init(
        "net.py:embedder", "speakers.npz", weights="embedder.safetensors", task="verification", out="voice.toml"
    )
    sorespot.evaluate("voice.toml", "speakers.npz", out="voice-evaluation")
    sorespot.generate("voice.toml", "speakers.npz", eps=0.1, limit=4, out="voice-suite")
    sorespot.replay("voice.toml", "voice-suite", out="voice-baseline")
    sorespot.select(
        "voice.toml",
        "speakers.npz",
        trials="trials.txt",
        reference="speakers.npz",
        budget=4,
        audit=40,
        out="voice-round",
    )
    answer("voice-round/selection.csv", sameness_of)
    answer("voice-round/audit.csv", sameness_of)


def export_boxes(run, photos, ids):
    """As Label Studio exports the photos of a run."""
    content = photos.coco()
    content["images"] = [image for image in content["images"] if image["file_name"] in ids]
    kept = {image["id"] for image in content["images"]}
    content["annotations"] = [box for box in content["annotations"] if box["image_id"] in kept]
    for image in content["images"]:
        image["file_name"] = f"/data/local-files/?d=photos/{image['file_name']}"
    written(f"{run}/label-studio/export.json", content)


def write_detection_runs():
    photos = Blocks.drawn(Path("photos"), 24)
    labels = written("photos/labels.json", photos.coco())
    field = Blocks.drawn(Path("drawn"), 16, seed=1)
    Path("drawn/images").rename("field")
    sorespot.init(export("detector.onnx"), labels, card={"threshold": 0.4}, out="detector.toml")
    written("swapped.toml", 'model = "detector.onnx"\nthreshold = 0.4\nimage.channel_order = "bgr"\n')
    sorespot.evaluate("detector.toml", labels, out="detector-evaluation")
    sorespot.generate("detector.toml", labels, natural=True, limit=6, out="detector-suite")
    sorespot.replay("detector.toml", "detector-suite", out="detector-baseline")
    sorespot.replay("detector.toml", labels, out="photo-baseline")
    picks = sorespot.select("detector.toml", "field", reference=labels, budget=3, out="detector-round")
    export_boxes("detector-round", field, picks.ids)
    asked = sorespot.diff("detector.toml", "swapped.toml", "field", out="detector-versions")
    export_boxes("detector-versions", field, asked.to_label)


if __name__ == "__main__":
    from released import program, second_program, third_program

    home, stored = Path(sys.argv[1]), Path(__file__).resolve().with_name(sys.argv[2])
    home.mkdir(parents=True)
    os.chdir(home)
    write_data()
    made_again = [path.name for path in home.iterdir()]
    write_model()
    write_runs()
    write_verification_runs()
    write_detection_runs()
    unread = shutil.ignore_patterns(
        "*.html", "label", "viewer", "selection-tasks.json", "audit-tasks.json", "__pycache__"
    )
    shutil.copytree(home, stored, ignore=unread)
    for name in made_again:
        (stored / name).unlink()
    for folder in stored.glob("*/label-studio"):
        if not (folder / "export.json").exists():
            shutil.rmtree(folder)
    results = program.run() | second_program.run() | third_program.run()
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in results.items())
    (stored / "results.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
