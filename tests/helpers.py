import csv
from pathlib import Path

import numpy as np
import torch

from sorespot.core import randomness
from sorespot.core.model import Recipe


def subject_for(net, size=28, channels=1, **keys):
    return Recipe(net, {"image": {"channels": channels, "size": size}} | keys, "cpu").build()


def tensor(images):
    return torch.tensor(np.asarray(images))[:, None] / 255


def predictions(net, images):
    with torch.no_grad():
        return net(tensor(images)).argmax(1).numpy()


def keys(count):
    return randomness.keys_of(map(str, range(count)), 0)


def rows_of(path):
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def fill_in(path, label_of, into=None):
    """Label a table as a person would."""
    rows = [row | {"label": label_of(row["id"])} for row in rows_of(path)]
    with (into or path).open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return into or path


def stamped(x):
    x = x.copy()
    x[:, 2:6, 2:6] = 255 * (np.indices((4, 4)).sum(0) % 2)
    return x


def opened(browser, path, address="", **options):
    page = browser.new_context(offline=True, **options).new_page()
    page.troubles = []
    for event in ("pageerror", "dialog", "requestfailed"):
        page.on(event, lambda trouble: page.troubles.append(trouble))
    page.goto(path.absolute().as_uri() + address)
    return page


def barred(x):
    x = x.copy()
    x[:, 3:6, 3:25] = 255
    return x
