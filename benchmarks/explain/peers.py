"""Published ways to find a class's concepts, and to remove a shortcut. Each is given the true first class."""

import warnings

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.cluster import SpectralClustering
from sklearn.decomposition import NMF
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from sorespot.core.concepts.crops import crop
from sorespot.core.concepts.evidence import lead_slopes

LEADING = 3
_MEMBERS = 48
_CROPS = 4  # of each
_RANK = 10
_ROUNDS = 60
_MAP_SIDE = 14
_CLUSTERS = 4
_SUBSETS = 10
_PENALTIES = (0.01, 0.1, 1)


def activations(stage, values, mean, y):
    return stage.arranged(values).norm(dim=1)


def gradient_times_activation(stage, values, mean, y):
    return stage.arranged(values * lead_slopes(stage, values, y)).sum(1)


def _coefficients(places, basis):
    """(inputs, places, concepts), by non-negative least squares."""
    target = places.relu().flatten(2).mT @ basis.T
    gram = basis @ basis.T
    found = torch.ones_like(target)
    for _ in range(_ROUNDS):
        found *= target / (found @ gram + 1e-9)
    return found


def _enlarged(one, place, grid):
    part = crop(one, place, grid)
    if one.ndim == 1:
        return F.pad(part, (0, len(one) - len(part)))
    return F.interpolate(part[None], one.shape[1:], mode="bilinear")[0]


def craft(stage, members, tests):
    """(concepts, tests): NMF on the activations of crops, ranked by gradient times coefficient (Fel et al. 2023).

    A concept's presence is given both as its largest coefficient and as its mean one.
    """
    members = members[:_MEMBERS]
    spots = np.random.default_rng(0).integers(stage.grid.numel(), size=(len(members), _CROPS))
    crops = torch.stack([_enlarged(one, spot, stage.grid) for one, own in zip(members, spots) for spot in own])
    pooled = torch.cat([stage.places(part).relu().mean((2, 3)) for part in crops.split(16)])
    with warnings.catch_warnings(action="ignore"):
        fitted = NMF(min(_RANK, pooled.shape[1]), init="nndsvda", max_iter=400, random_state=0).fit(pooled.numpy())
    basis = torch.from_numpy(fitted.components_)
    importance = 0
    for part in members.split(16):
        values = stage.trace(part)[1]
        slopes = stage.arranged(lead_slopes(stage, values, torch.zeros(len(part), dtype=torch.long)))
        importance += (_coefficients(stage.arranged(values), basis) * (slopes.flatten(2).mT @ basis.T)).sum((0, 1))
    shown = torch.cat([_coefficients(stage.places(part), basis) for part in tests.split(16)])
    leading = shown[..., importance.argsort(descending=True)[:LEADING]]
    return torch.cat([leading.amax(1), leading.mean(1)], 1).T.numpy()


def _heat_maps(subject, x):
    """Gradient times input, which is what LRP-0 comes to."""
    first = torch.zeros(len(x), dtype=torch.long)
    slopes = subject.gradient(x, lambda logits, rows: -subject.head.log_odds(logits, first[rows]))[1]
    relevance = (slopes * (x - x.mean(0))).abs()
    if x.ndim == 2:
        return F.normalize(F.adaptive_avg_pool1d(relevance, _MAP_SIDE**2), dim=1)
    return F.normalize(F.adaptive_avg_pool2d(relevance.sum(1), _MAP_SIDE).flatten(1), dim=1)


def spray(subject, members, tests):
    """(clusters, tests): spectral clusters of heat maps (Lapuschkin et al. 2019). Presence is likeness to one."""
    maps = _heat_maps(subject, members[:_MEMBERS])
    with warnings.catch_warnings(action="ignore"):
        cluster = SpectralClustering(_CLUSTERS, affinity="nearest_neighbors", random_state=0).fit_predict(maps)
    largest = np.argsort(-np.bincount(cluster))[:LEADING]
    centres = torch.stack([maps[cluster == number].mean(0) for number in largest])
    return (centres @ _heat_maps(subject, tests).T).numpy()


def _balanced(groups, random):
    sizes = np.bincount(groups)
    each = sizes[sizes > 0].min()
    return np.concatenate([random.permutation(np.flatnonzero(groups == one))[:each] for one in np.unique(groups)])


def dfr(subject, data, carries, tests):
    """The answers of several settings of DFR (Kirichenko et al. 2023): a new last layer, on balanced true groups.

    With few inputs in a group, weights serve better than subsets, so both are given.
    """
    scaler = StandardScaler()
    known = scaler.fit_transform(subject.embed(data.x)[1])
    unseen = scaler.transform(subject.embed(tests)[1])
    y = data.y.numpy()
    groups = 2 * y + carries
    random = np.random.default_rng(0)
    for penalty in _PENALTIES:
        weights = len(y) / np.bincount(groups)[groups] / len(np.unique(groups))
        yield LogisticRegression(C=penalty, max_iter=500).fit(known, y, weights).predict(unseen)
        subsets = [_balanced(groups, random) for _ in range(_SUBSETS)]
        fits = [LogisticRegression(C=penalty, max_iter=500).fit(known[rows], y[rows]) for rows in subsets]
        yield sum(fit.predict_log_proba(unseen) for fit in fits).argmax(1)
