"""A user's tiny project. As a script, it stores what the installed release writes for it:

    python project.py /home/user/project format-1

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
from safetensors.torch import save_file

import sorespot

CLASSES = ["ant", "bee", "cat"]
NET = """from torch import nn


def net():
    return nn.Sequential(nn.Flatten(), nn.Linear(36, 8), nn.ReLU(), nn.Linear(8, 3))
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


def answer(table):
    rows = list(csv.DictReader(Path(table).read_text().splitlines()))
    with Path(table).open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row | {"label": CLASSES[int(row["id"]) % 3]} for row in rows)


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


if __name__ == "__main__":
    import program

    home, stored = Path(sys.argv[1]), Path(__file__).resolve().with_name(sys.argv[2])
    home.mkdir(parents=True)
    os.chdir(home)
    write_data()
    write_model()
    write_runs()
    unread = shutil.ignore_patterns(
        "*.html", "label", "label-studio", "__pycache__", "train.npz", "reference.npz", "pool.npz"
    )
    shutil.copytree(home, stored, ignore=unread)
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in program.run().items())
    (stored / "results.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
