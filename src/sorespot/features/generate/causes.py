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
_KMEANS_ROUNDS = 20
_SATURATION = 5  # how soon a neuron's part in one failure counts in full
_MOST_HELD_OUT = 100  # tests on which a cause is checked
_CHECK_SECONDS = 0.3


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
    """The failures in groups with like Shapley values, the largest first."""
    if not suite.tests["shapley"].size:
        return []
    shares = F.normalize(torch.from_numpy(suite.tests["shapley"]).clamp_min(0).square(), dim=1).numpy()
    count = int(np.clip(len(np.unique(shares, axis=0)) // _GROUP_SIZE, 1, _MAX_GROUPS))
    with warnings.catch_warnings(action="ignore"):  # an empty group is simply left out
        centres, group = kmeans2(shares.astype(float), count, _KMEANS_ROUNDS, minit="++", seed=np.random.default_rng(0))
    groups = [np.flatnonzero(group == number) for number in np.unique(group)]
    groups = [rows[np.argsort(-shares[rows] @ centres[group[rows[0]]], kind="stable")] for rows in groups]
    return [_cause(runner, source, suite, members) for members in sorted(groups, key=len, reverse=True)]


def _cause(runner: Runner, source: Source, suite: Suite, members: np.ndarray) -> Cause:
    """A group's neurons, chosen on half of its seeds and checked on the other half."""
    layer = runner.subject.encoder.key_layers[-1]
    count = max(1, round(_NEURON_SHARE * layer.channels), min(2, layer.channels - 1))
    # Split by seed, so that no test's twin is on the other side.
    _, seed_number = np.unique(suite.tests["row"][members], return_inverse=True)
    choosing = members[seed_number % 2 == 0]
    held_out = members[seed_number % 2 == 1]
    neurons = _most_excited(torch.from_numpy(suite.tests["shapley"][choosing]), count)
    undone = None
    if len(held_out):
        moved_most = torch.from_numpy(suite.tests["moved"][choosing]).mean(0).topk(count).indices
        undone = _checked(runner, source, suite, held_out, neurons, moved_most)
    return Cause(members, layer.name, tuple(neurons.tolist()), undone)


def _most_excited(shapley: Tensor, count: int) -> Tensor:
    """The neurons that bear a fair part of the most failures. Bearing all of one counts for no more."""
    parts = F.normalize(shapley, p=1, dim=1)
    return (_SATURATION * count**0.5 * parts).tanh().mean(0).topk(count).indices


def _checked(
    runner: Runner, source: Source, suite: Suite, held_out: np.ndarray, neurons: Tensor, moved_most: Tensor
) -> Undone:
    """What putting `neurons` back undoes, beside as many of those that moved most, and of random ones."""
    subject = runner.subject
    channels = subject.encoder.key_layers[-1].channels
    costly = subject.budget.is_large
    wanted = min(_MOST_HELD_OUT, len(held_out))
    most = subject.budget.inputs(
        "test of the causes", wanted, _CHECK_SECONDS, each=10 if costly else 1, least=4, megabytes=256
    )
    tests = np.sort(np.random.default_rng(runner.seed).permutation(held_out)[:most])
    generator = torch.Generator().manual_seed(runner.seed)
    draws = 1 if costly else _RANDOM_DRAWS
    drawn = [torch.randperm(channels, generator=generator)[: len(neurons)] for _ in range(draws)]
    seeds = source.read(suite.tests["row"][tests]).x
    y = torch.from_numpy(suite.tests["y"][tests])
    failing = suite.inputs(subject.medium.levels, tests)
    excitable, moved, *random = _shares_undone(subject, seeds, failing, y, [neurons, moved_most, *drawn])
    return Undone(len(tests), excitable, moved, float(np.mean(random)))


def _shares_undone(subject: Subject, seeds: Tensor, tests: Tensor, y: Tensor, choices: list[Tensor]) -> list[float]:
    """For each choice of neurons: the share of tests that pass once those have their seed's values again."""
    layer = subject.encoder.key_layers[-1]
    head = subject.head
    of_seeds, of_tests = subject.trace(torch.cat([seeds, tests]), [layer]).values[0].chunk(2)
    shares = []
    for choice in choices:
        neurons = choice.to(of_seeds.device)
        logits = subject.logits_given(tests, layer, of_tests.index_copy(1, neurons, of_seeds[:, neurons]))
        still_wrong = head.is_wrong(head.decide(logits).cpu(), y)
        shares.append(1 - float(still_wrong.float().mean()))
    return shares
