"""The ranking of the training rows: those that carry a trigger, and then those whose label is in risk."""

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
    return (
        rows,
        1 / (1 + np.exp(-6 * (score.clip(-5, 5) - MEMBER))),
        np.where(could_be, seen["shows"], -np.inf).argmax(1),
    )


def ranked(
    runner: Runner,
    train: Labelled,
    trained: pollution.Beliefs,
    noise: Finding | None,
    backdoors: Sequence[Backdoor],
    clean: tuple[Tensor, Tensor],
) -> Suspects:
    score = trained.risk
    suggested = trained.alternative
    reason = np.full(len(score), "", object)
    if noise:
        reason[np.argsort(-score)[: round(noise.measures["share"] * len(score))]] = "wrong label"
    else:
        reason[score > 0.99] = "wrong label"
    if backdoors:
        score = score / 2  # a poisoned row is worse than any mislabelled one
    # A second target is sometimes only an echo of the first trigger, so its rows rank lower.
    for rank, found in enumerate(backdoors):
        if found.planted:
            parts = [_in_group(runner, train, found, found.planted)]
        else:
            targets = [t for t in found.targets if 2 <= (trained.y == t).sum() <= len(trained.y) - 10]
            triggers = [one.trigger for one in found.recovered]
            parts = [pollution.poison_scores(runner, train, triggers, target, *clean) for target in targets]
        if not parts:
            notices.skip("poisoned rows", "too few training rows have the backdoor's target as their label, or lack it")
        for rows, poison, likely in parts:
            is_known = np.isin(rows, trained.rows)
            at = np.searchsorted(trained.rows, rows[is_known])
            poison = poison[is_known]
            likely = likely[is_known]
            score[at] = np.maximum(score[at], np.where(poison > 0.15, 0.5 + poison / (4 if rank else 2), 0))
            reason[at[poison > 0.5]] = "trigger"
            suggested[at[poison > 0.5]] = likely[poison > 0.5]
    order = np.argsort(-score, kind="stable")
    return Suspects(
        *(column[order] for column in (trained.rows, trained.y, suggested, reason, score, trained.content_hash))
    )
