"""Grouping failures by the excitable neurons that they share, and checking that those are causes."""

import warnings
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy.cluster.vq import kmeans2
from torch import Tensor

from sorespot.core.data import Source
from sorespot.core.model import Subject
from sorespot.core.passes import Runner
from sorespot.features.generate.campaign import Suite

_MAX_GROUPS = 8
_GROUP_SIZE = 16  # distinct failures for each group
_NEURON_SHARE = 0.05  # of a layer, that a group names
_RANDOM_DRAWS = 5  # of random neurons to compare with


@dataclass(frozen=True)
class Undone:
    """Of the `tests` that took no part in the choice, the share undone by putting some neurons back."""

    tests: int
    excitable: float
    moved_most: float
    random: float


@dataclass(frozen=True)
class Cause:
    members: np.ndarray
    """Positions in the suite, the most typical first."""
    layer: str
    neurons: tuple[int, ...]
    undone: Undone | None
    """None where the group has too few seeds to hold some out."""
    description: str = ""
    """A phrase that sets its tests apart from the seeds of their classes, where one is confirmed."""


def find_causes(runner: Runner, source: Source, suite: Suite) -> list[Cause]:
    """Largest first."""
    if not suite.tests["shapley"].size:
        return []
    shares = F.normalize(torch.from_numpy(suite.tests["shapley"]).clamp_min(0).square(), dim=1).numpy()
    count = int(np.clip(len(np.unique(shares, axis=0)) // _GROUP_SIZE, 1, _MAX_GROUPS))
    with warnings.catch_warnings(action="ignore"):  # an empty group is simply left out
        centres, group = kmeans2(shares.astype(float), count, 20, minit="++", seed=np.random.default_rng(0))
    groups = [np.flatnonzero(group == number) for number in np.unique(group)]
    groups = [rows[np.argsort(-shares[rows] @ centres[group[rows[0]]], kind="stable")] for rows in groups]
    return [_cause(runner, source, suite, members) for members in sorted(groups, key=len, reverse=True)]


def _cause(runner: Runner, source: Source, suite: Suite, members: np.ndarray) -> Cause:
    subject = runner.subject
    layer = runner.subject.encoder.key_layers[-1]
    count = max(1, round(_NEURON_SHARE * layer.channels), min(2, layer.channels - 1))
    # Split by seed, so that no test's twin is on the other side.
    chooses = np.unique(suite.tests["row"][members], return_inverse=True)[1] % 2 == 0
    values = torch.from_numpy(suite.tests["shapley"][members[chooses]])
    # A neuron counts for each failure that it bears a fair part of, and no more for bearing all of it.
    neurons = (5 * count**0.5 * F.normalize(values, p=1, dim=1)).tanh().mean(0).topk(count).indices
    if chooses.all():
        return Cause(members, layer.name, tuple(neurons.tolist()), None)

    moved_most = torch.from_numpy(suite.tests["moved"][members[chooses]]).mean(0).topk(count).indices
    costly = subject.budget.is_large
    held_out = members[~chooses]
    most = subject.budget.inputs(
        "test of the causes", min(100, len(held_out)), 0.3, each=10 if costly else 1, least=4, megabytes=256
    )
    tests = np.sort(np.random.default_rng(runner.seed).permutation(held_out)[:most])
    generator = torch.Generator().manual_seed(runner.seed)
    draws = [torch.randperm(layer.channels, generator=generator)[:count] for _ in range(1 if costly else _RANDOM_DRAWS)]
    seeds = source.read(suite.tests["row"][tests]).x
    y = torch.from_numpy(suite.tests["y"][tests])
    twins = suite.inputs(subject.medium.levels, tests)
    excitable, moved, *random = _undone(subject, seeds, twins, y, [neurons, moved_most, *draws])
    undone = Undone(len(tests), excitable, moved, float(np.mean(random)))
    return Cause(members, layer.name, tuple(neurons.tolist()), undone)


def _undone(subject: Subject, seeds: Tensor, tests: Tensor, y: Tensor, choices: list[Tensor]) -> list[float]:
    layer = subject.encoder.key_layers[-1]
    head = subject.head
    calm, moved = subject.trace(torch.cat([seeds, tests]), [layer]).values[0].chunk(2)
    places = (neurons.to(calm.device) for neurons in choices)
    restored = (subject.logits_given(tests, layer, moved.index_copy(1, put, calm[:, put])) for put in places)
    return [1 - float(head.is_wrong(head.decide(logits).cpu(), y).float().mean()) for logits in restored]
