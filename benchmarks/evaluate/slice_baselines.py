"""Domino's mixture model (arXiv 2203.14960) and plain k-means. Neither tests what it finds."""

from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

AXES, GROUPS, WEIGHTS, ROUNDS, FEWEST_ROWS = 128, (25, 100), (1, 10, 40), 25, 10


def domino(x, y, p, start, weight):
    """Each row's component. A component has a diagonal Gaussian, and a distribution of labels and of predictions."""
    x, p, shares = torch.from_numpy(x).float(), torch.from_numpy(p), F.one_hot(torch.from_numpy(start).long()).float()
    moments, labels = torch.cat([x, x * x], 1), F.one_hot(torch.from_numpy(y), p.shape[1]).float()
    for _ in range(ROUNDS):
        sizes = shares.sum(0) + 1e-6
        means, squares = (shares.T @ moments / sizes[:, None]).chunk(2, 1)
        variances = (squares - means**2).clamp_min(0) + 1e-3 * x.var(0)
        fit = moments @ torch.cat([means / variances, -0.5 / variances], 1).T
        fit += sizes.log() - (means**2 / variances + variances.log()).sum(1) / 2
        for said in (labels, p):
            fit += weight * (said @ (said.T @ shares / sizes) + 1e-12).log()
        shares = F.threshold(fit.softmax(1), 1e-12, 0)
    return shares.argmax(1).numpy()


def _by_confusion(y, predicted, count):
    """Domino's own start. Where the cells outnumber the components, the rarest ones share a component."""
    _, cell, sizes = np.unique(y * (predicted.max() + 1) + predicted, return_inverse=True, return_counts=True)
    turns = np.random.default_rng(0).integers(max(1, count // len(sizes)), size=len(y))
    return np.minimum((-sizes).argsort().argsort()[cell] + turns * len(sizes), count - 1)


def _ranked(groups, y, p):
    """Each order of the groups: by error, by excess over their classes, and by Domino's own measure."""
    masks = [mask for group in np.unique(groups) if (mask := groups == group).sum() >= FEWEST_ROWS]
    wrong = p.argmax(1) != y
    excess = wrong - (np.bincount(y, wrong) / np.bincount(y).clip(1))[y]
    orders = {
        "error": lambda mask: wrong[mask].mean(),
        "excess error": lambda mask: excess[mask].sum() / mask.sum() ** 0.5,
        "mismatch": lambda mask: abs(p[mask].mean(0) - np.bincount(y[mask], minlength=p.shape[1]) / mask.sum()).sum(),
    }
    return {name: sorted(masks, key=key, reverse=True) for name, key in orders.items()}


def every_setting(case):
    """The method, its setting in words, and its groups as masks, worst first."""
    y, p = case["y"], torch.from_numpy(case["logits"]).softmax(1).numpy()
    for view, values in {"embedding": case["embedding"], "profile": scale(case["profile"].astype(float))}.items():
        x = PCA(min(AXES, values.shape[1]), random_state=0).fit_transform(values.astype(np.float32))
        for count in GROUPS:
            starts = {"k-means": KMeans(count, n_init=1, random_state=0).fit_predict(x)}
            starts["confusions"] = _by_confusion(y, p.argmax(1), count)
            found = {("k-means", ""): starts["k-means"]}
            for start, weight in product(starts, WEIGHTS):
                found["Domino", f", weight {weight}, started from {start}"] = domino(x, y, p, starts[start], weight)
            for (method, setting), groups in found.items():
                for order, masks in _ranked(groups, y, p).items():
                    yield method, f"{count} groups of the {view}{setting}, by {order}", masks
