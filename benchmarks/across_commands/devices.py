"""How fast photos reach the model; and, where there is CUDA, the commands beside plain PyTorch."""

import csv
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.utils.data import DataLoader, Dataset

import sorespot
from benchmarks.generate.generation import state_among
from benchmarks.generate.photo_generation import MODEL, pgd_to_rivals, photos
from benchmarks.support.common import FLICKR, card_of, empty_cache, main, publish, seconds, subject_of
from sorespot.core.data import open_data
from sorespot.core.model import Recipe
from sorespot.core.model.exactness import exact_on
from sorespot.core.passes.allocator import keep_freed_memory
from sorespot.core.search.spaces import Bound

DEVICE, FILES, READ_FILES, SEEDS = "cuda", 20_000, 4000, 200


class _Photos(Dataset):
    """Resized as ResNet-50's processor asks, and as bytes, which a tuned loop converts on the device."""

    def __init__(self, table):
        self.files = [row["path"] for row in csv.DictReader(table.read_text().splitlines())]

    def __len__(self):
        return len(self.files)

    def __getitem__(self, row):
        with Image.open(self.files[row]) as photo:
            return np.array(ImageOps.fit(photo.convert("RGB"), (224, 224), Image.Resampling.BICUBIC))


def _listed(shared, folder, count):
    """The Flickr pool over and over, under different ids."""
    data, table = shared / "data/flickr", Path(folder, "photos.csv")
    rows = list(csv.DictReader((data / "pool.csv").read_text().splitlines()))
    lines = (f"{n},{data / (row := rows[n % len(rows)])['path']},{row['label']}\n" for n in range(count))
    table.write_text("id,path,label\n" + "".join(lines))
    return table


def _loader(table, batch, pinned=False):
    return DataLoader(_Photos(table), batch, num_workers=torch.get_num_threads(), pin_memory=pinned)


def reading(shared):
    with tempfile.TemporaryDirectory() as folder:
        source = open_data(table := _listed(shared, folder, READ_FILES), subject_of(shared, FLICKR).medium)
        readers = {
            "a `DataLoader`, with a worker for each core": lambda: _loader(table, 128),
            "sorespot's reader": lambda: source.batches(np.arange(len(source)), 128),
        }
        times = {title: seconds(lambda read=read: sum(1 for _ in read()), 2) for title, read in readers.items()}
    rows = [
        [title, f"{READ_FILES / time:.0f}", f"{time / next(iter(times.values())):.2f}"] for title, time in times.items()
    ]
    publish("reading", ["With no model", "Photos a second", "Times the `DataLoader`"], rows)


def _cold(command, *arguments, **options):
    with empty_cache() as folder:
        return seconds(lambda: command(*arguments, out=f"{folder}/run", quiet=True, **options))


def passes(shared):
    """The loop has the same precision, and the best of three batch sizes."""
    keys = {"classes": list(map(str, range(1000))), "image": {"resize": 224}}
    subject = Recipe("hf:microsoft/resnet-50", keys, DEVICE).build()

    @torch.inference_mode()
    def loop(table, batch):
        answers = [
            subject.encoder.module(subject.medium.normalise(x.to(DEVICE, non_blocking=True).permute(0, 3, 1, 2) / 255))
            for x in _loader(table, batch, pinned=DEVICE == "cuda")
        ]
        return torch.cat([getattr(answer, "logits", answer) for answer in answers]).cpu()

    with tempfile.TemporaryDirectory() as folder:
        table = _listed(shared, folder, FILES)
        with exact_on(DEVICE):
            plain = min(seconds(lambda batch=batch: loop(table, batch)) for batch in (64, 128, 256))
        times = {
            "a tuned `DataLoader` loop": plain,
            "`evaluate`": _cold(sorespot.evaluate, subject, table, device=DEVICE),
            "`select`": _cold(sorespot.select, subject, table, device=DEVICE),
        }
    rows = [[title, f"{time:.1f}", f"{time / plain:.2f}"] for title, time in times.items()]
    publish("gpu-passes", [f"{FILES:,} JPEG files, ResNet-50", "Seconds", "Times the loop"], rows)


def attacks(shared):
    subject, (x, y) = Recipe(card_of(shared, MODEL), device=DEVICE).build(), photos(shared, SEEDS)
    state = state_among(subject, x.to(DEVICE), y.to(DEVICE), Bound("linf", 1 / 255))
    with exact_on(DEVICE):
        theirs = seconds(lambda: pgd_to_rivals(state))
    with empty_cache():
        ours = sorespot.generate(subject, (x, y), eps="1/255", device=DEVICE, quiet=True).summary
    rows = [
        ["20 steps of PGD to nine rivals", len(state.finds), f"{theirs:.1f}"],
        ["the search of `generate`", ours["failures"], f"{ours['search_seconds']:.1f}"],
        ["with its checks and causes", ours["failures"], f"{ours['seconds']:.1f}"],
    ]
    publish("gpu-attacks", [f"{len(y)} photos, within 1/255", "Failures", "Seconds"], rows)


if __name__ == "__main__":
    keep_freed_memory()
    main(reading, *(passes, attacks) * torch.cuda.is_available())
