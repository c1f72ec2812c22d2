"""`select` for multi-label models: Fashion with tags, collages of it, and the grocery photos' aisle and kind."""

import copy
import csv

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import sorespot
from benchmarks.support.common import WORK, data_of, kept, loaded, main, percent, publish, subject_of
from benchmarks.support.photo_features import GROCERY, available, photos

FASHION_TAGS = {
    "upper body": [0, 2, 3, 4, 6],
    "long sleeves": [2, 4, 6],
    "legs": [1, 3],
    "footwear": [5, 7, 9],
    "warm": [2, 4, 9],
    "buttons": [4, 6],
    "sporty": [0, 7],
}


def trained(net, x, y, epochs, rate=2e-3):
    optimiser = torch.optim.AdamW(net.parameters(), rate)
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(y)).split(128)]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=len(batches))
    for rows in batches:
        optimiser.zero_grad()
        F.binary_cross_entropy_with_logits(net(x[rows]), y[rows].float()).backward()
        optimiser.step()
        schedule.step()
    return net.eval()


def with_last_layer(subject, outputs):
    """A copy of the network whose last linear layer is new, and that layer."""
    torch.manual_seed(0)
    net = copy.deepcopy(subject.encoder.module)
    name, old = [(name, part) for name, part in net.named_modules() if isinstance(part, nn.Linear)][-1]
    net.set_submodule(name, new := nn.Linear(old.in_features, outputs))
    return net, new


def compared(net, subject, pool, y, reference, **image):
    """The pool's error rate, and the share of errors among each method's 5%."""
    card = {"task": "multi-label", "image": subject.card.image.model_dump() | image}
    options = {"card": card, "quiet": True, "budget": "5%"}
    picks = [
        sorespot.select(net, pool, **options, **way) for way in ({"reference": reference}, {}, {"method": "margin"})
    ]
    labelled = {"x": pool, "y": y} if isinstance(pool, torch.Tensor) else y
    wrong = set(sorespot.replay(net, labelled, card=card, quiet=True).failed)
    size = picks[0].summary["pool_size"]
    return [percent(len(wrong) / size), *(percent(np.mean([one in wrong for one in p.ids])) for p in picks)]


def tagged(shared, name, pool):
    subject, tags = (
        subject_of(shared, name),
        torch.tensor([[c in has for has in FASHION_TAGS.values()] for c in range(10)]),
    )
    train, reference, field = (loaded(shared, subject, "fashion", part) for part in ("train", "reference", pool))
    net = trained(with_last_layer(subject, tags.shape[1])[0], subject.medium.normalise(train[0]), tags[train[1]], 3)
    return compared(net, subject, field[0], tags[field[1]], (reference[0], tags[reference[1]]))


class Collages(nn.Module):
    """Which of ten kinds are among five garments in a row. They come in 637 combinations."""

    def __init__(self, each):
        super().__init__()
        self.each, self.last = each, nn.Linear(64, 10)

    def forward(self, x):
        tiles = torch.stack(x.split(28, 3), 1).flatten(0, 1)
        return self.last(self.each(tiles).relu().unflatten(0, (-1, 5)).amax(1))


def collages(shared):
    subject = subject_of(shared, "fashion-lenet5")

    def of(part):
        x, y = loaded(shared, subject, "fashion", part)
        return torch.cat(x.unflatten(0, (-1, 5)).unbind(1), 3), F.one_hot(y, 10).unflatten(0, (-1, 5)).amax(1)

    train, net = of("train"), Collages(with_last_layer(subject, 64)[0])
    net = trained(net, subject.medium.normalise(train[0]), train[1], 8, 8e-3)
    return compared(net, subject, *of("pool-clean"), of("reference"), size=(28, 140))


def groceries(shared):
    subject, folder = subject_of(shared, GROCERY), shared / "data/grocery"
    rows = list(csv.DictReader((folder / "pool-labels.csv").read_text().splitlines()))
    tags_of = {row["label"]: (f"aisle {row['aisle']}", f"kind {row['kind']}") for row in rows}
    names = sorted({tag for tags in tags_of.values() for tag in tags})
    tags = torch.tensor([[tag in tags_of[product] for tag in names] for product in subject.classes.names])
    source, y, _ = photos(shared, "train")
    chosen = np.arange(0, len(y), 2)
    embeddings = torch.cat([subject.embed(batch.x)[1] for batch in source.batches(chosen, 32)])
    net, last = with_last_layer(subject, len(names))
    trained(last, embeddings, tags[y[chosen]], 200, 2e-2)

    def table(part):
        source, y, _ = photos(shared, part)
        folder, joined = data_of(shared, GROCERY, part), [";".join(map(str, np.flatnonzero(row))) for row in tags]
        lines = [f"{photo},{folder / photo},{joined[label]}\n" for photo, label in zip(source.ids, y)]
        (path := WORK / f"grocery-{part}-tags.csv").parent.mkdir(exist_ok=True)
        path.write_text("".join(["id,path,label\n", *lines]))
        return path

    return compared(net, subject, pool := table("pool"), pool, table("reference"))


def selection(shared):
    cases = {
        f"{name} with seven tags, {pool}": lambda name=name, pool=pool: tagged(shared, name, pool)
        for name in ("fashion-lenet1", "fashion-lenet5")
        for pool in ("pool-damaged", "pool-mutated")
    }
    cases["five garments in a row"] = lambda: collages(shared)
    if available(shared):
        cases["grocery: aisle and kind"] = lambda: groceries(shared)
    rows = [[name, *kept(f"label-sets {name}", measured)] for name, measured in cases.items()]
    publish("label-sets", ["Model and pool", "Pool", "`auto`", "Without a reference", "Least margin"], rows)


if __name__ == "__main__":
    main(selection)
