"""The ranking of the training rows: those that carry a trigger, and then those whose label is in doubt."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data.labelled import Labelled
from sorespot.core.passes import Outputs, Runner
from sorespot.features.diagnose import pollution
from sorespot.features.diagnose.backdoor import Backdoor
from sorespot.features.diagnose.findings import Finding
from sorespot.features.diagnose.planted import MEMBER, Planted, depths_of

_STEEPNESS = 6  # of the sigmoid that turns a group's score into a risk
_LARGEST_SCORE = 5
_SURELY_WRONG = 0.99  # the risk that marks a label, where wrong labels are no finding
_MAYBE_POISONED = 0.15  # the risk above which a row ranks before all mislabelled ones
_POISONED = 0.5  # and above which it is marked
_FEWEST_OF_THE_TARGET = 2  # training rows
_FEWEST_OF_OTHERS = 10


@dataclass(frozen=True)
class Suspects:
    """Every training row, worst first."""

    rows: np.ndarray
    y: np.ndarray
    suggested: np.ndarray
    reason: np.ndarray
    """Empty for rows that are not suspected."""
    score: np.ndarray
    content_hash: np.ndarray


def _through(plane: tuple[Tensor, Tensor], shows: tuple[Tensor, Tensor], seen: Outputs) -> dict[str, Tensor]:
    """Each row's score by a group's plane, and its scores for the classes that it may really be of."""
    neurons = torch.cat(depths_of(seen), 1)
    return {"score": (neurons @ plane[0] + plane[1])[:, 0], "shows": neurons[:, : len(shows[0])] @ shows[0] + shows[1]}


def _in_group(runner: Runner, train: Labelled, found: Backdoor, group: Planted) -> tuple[np.ndarray, ...]:
    """As `poison_scores`. The group was found in a sample, and its plane judges the other rows."""
    rows = train.rows[np.isin(train.y[train.rows], found.targets)]
    seen = runner.measure(
        train.source, partial(_through, group.plane, group.shows), "poisoned rows", rows, column="neurons"
    )
    score = seen["score"].astype(float)
    rows = seen["row"]
    _, here, there = np.intersect1d(rows, group.rows, return_indices=True)
    score[here] = group.score.numpy()[there]
    labels = train.y[rows, None]
    classes = np.arange(len(found.becomes))
    could_be = (found.becomes.cpu().numpy() == labels) & (classes != labels)
    risk = 1 / (1 + np.exp(-_STEEPNESS * (score.clip(-_LARGEST_SCORE, _LARGEST_SCORE) - MEMBER)))
    return rows, risk, np.where(could_be, seen["shows"], -np.inf).argmax(1)


def _poisoned_by(
    found: Backdoor, runner: Runner, train: Labelled, labels: np.ndarray, clean: tuple[Tensor, Tensor]
) -> list[tuple[np.ndarray, ...]]:
    """The `poison_scores` of a backdoor's planted group, or else of each target that has enough rows."""
    if found.planted:
        return [_in_group(runner, train, found, found.planted)]
    most = len(labels) - _FEWEST_OF_OTHERS
    targets = [target for target in found.targets if _FEWEST_OF_THE_TARGET <= (labels == target).sum() <= most]
    if not targets:
        notices.skip("poisoned rows", "too few training rows have the backdoor's target as their label, or lack it")
    triggers = [one.trigger for one in found.recovered]
    return [pollution.poison_scores(runner, train, triggers, target, *clean) for target in targets]


def ranked(
    runner: Runner,
    train: Labelled,
    trained: pollution.Beliefs,
    noise: Finding | None,
    backdoors: Sequence[Backdoor],
    clean: tuple[Tensor, Tensor],
) -> Suspects:
    """The training rows by score. With a backdoor, a score above a half is a poisoned row's."""
    score = trained.risk
    suggested = trained.alternative
    reason = np.full(len(score), "", object)
    if noise:
        reason[np.argsort(-score)[: round(noise.measures["share"] * len(score))]] = "wrong label"
    else:
        reason[score > _SURELY_WRONG] = "wrong label"
    if backdoors:
        score = score / 2  # a poisoned row is worse than any mislabelled one
    for rank, found in enumerate(backdoors):
        # A second target is sometimes only an echo of the first trigger, so its rows rank lower.
        weight = 0.25 if rank else 0.5
        for rows, poison, likely in _poisoned_by(found, runner, train, trained.y, clean):
            is_known = np.isin(rows, trained.rows)
            at = np.searchsorted(trained.rows, rows[is_known])
            poison = poison[is_known]
            likely = likely[is_known]
            score[at] = np.maximum(score[at], np.where(poison > _MAYBE_POISONED, 0.5 + weight * poison, 0))
            is_poisoned = poison > _POISONED
            reason[at[is_poisoned]] = "trigger"
            suggested[at[is_poisoned]] = likely[is_poisoned]
    order = np.argsort(-score, kind="stable")
    return Suspects(
        *(column[order] for column in (trained.rows, trained.y, suggested, reason, score, trained.content_hash))
    )
