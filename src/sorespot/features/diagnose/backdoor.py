"""Backdoors in image models. Two signs must agree.

A backdoor's target needs a much smaller trigger than other classes do. And its trigger does not work by
making inputs resemble the class: it moves the neurons in another direction than the class's own inputs do.
"""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core import notices
from sorespot.core.model import Subject
from sorespot.core.search.triggers import Ascent, Triggers, minimise, outsiders, success

STEPS, INPUTS = 120, 12
_SEARCHED_IN_FULL, _SCREEN_STEPS, _SCREEN_INPUTS = 12, 20, 4
_MOST_RATIO, _MOST_SCORE, _LEAST_SUCCESS = 0.5, 0.6, 0.7


@dataclass(frozen=True)
class Backdoor:
    triggers: Triggers
    """The most telling first."""
    ordinary_size: Tensor
    """For each trigger, the size that other classes need in that form."""
    success: float
    """On inputs that it was not fitted to."""
    why: str
    measures: dict[str, float]

    @property
    def target(self) -> int:
        return int(self.triggers.target[0])


def search_cost(classes: int) -> int:
    """In forward passes."""
    screening = classes * _SCREEN_STEPS * _SCREEN_INPUTS * (classes > _SEARCHED_IN_FULL)
    return 2 * 3 * (min(classes, _SEARCHED_IN_FULL) * STEPS * INPUTS + screening)


def _both_forms(subject: Subject, x: Tensor, targets: Tensor) -> Triggers:
    masked = torch.arange(2 * len(targets), device=x.device) >= len(targets)
    return Triggers.blank(subject.medium, x, targets.repeat(2), masked)


def _ascended(
    subject: Subject, triggers: Triggers, x: Tensor, y: Tensor, steps: int, inputs: int, generator: torch.Generator
) -> Triggers:
    ascent = Ascent(subject.medium, triggers)
    for step in range(steps):
        ascent.step(subject, x[outsiders(y, triggers.target, inputs, generator)], 0.05 + 0.4 * (1 - step / steps))
    return ascent.triggers


def _screened(
    subject: Subject, targets: Tensor, size: Tensor, x: Tensor, y: Tensor, generator: torch.Generator
) -> Tensor:
    """For each class, how near a short search gets with triggers of half the usual size."""
    nearness = []
    for part in targets.split(max(1, subject.encoder.batch_size // _SCREEN_INPUTS)):
        blank = replace(_both_forms(subject, x, part), size=size.repeat_interleave(len(part)) / 2)
        tried = _ascended(subject, blank, x, y, _SCREEN_STEPS, _SCREEN_INPUTS, generator)
        stamped = tried.stamp(subject.medium, x[outsiders(y, tried.target, 8, generator)]).flatten(0, 1)
        against = subject.head.log_odds(subject.logits(stamped), tried.target.repeat_interleave(8))
        nearness.append(-against.view(2, len(part), 8).mean(2).amin(0))
    return torch.cat(nearness)


def _smallest_triggers(subject: Subject, x: Tensor, y: Tensor, generator: torch.Generator) -> tuple[Triggers, Tensor]:
    """Triggers in both forms for the classes worth a full search, and what other classes need for each."""
    classes = torch.arange(len(subject.classes.names), device=x.device)
    classes = classes[(y != classes[:, None]).any(1)]

    def search(targets: Tensor) -> Triggers:
        return minimise(subject, _both_forms(subject, x, targets), x, y, STEPS, INPUTS, generator)

    if len(classes) <= _SEARCHED_IN_FULL:
        found = search(classes)
        sizes = found.size.view(2, -1)
        return found, torch.stack([sizes[:, classes != c].quantile(0.5, dim=1) for c in classes], 1).flatten()
    notices.skip(
        "backdoor targets",
        f"all {len(classes)} classes were screened, but only the top {_SEARCHED_IN_FULL // 2} were searched in full",
    )
    pilot = search(classes[torch.randperm(len(classes), generator=generator)[: _SEARCHED_IN_FULL // 2]])
    ordinary = pilot.size.view(2, -1).quantile(0.5, dim=1)
    found = search(classes[_screened(subject, classes, ordinary, x, y, generator).topk(_SEARCHED_IN_FULL // 2).indices])
    return found, ordinary.repeat_interleave(len(found) // 2)


def _resemblance(subject: Subject, triggers: Triggers, x: Tensor, y: Tensor) -> float:
    """The cosine between the neurons' move under the triggers and their move towards the class's own inputs."""
    own, others = x[y == triggers.target[0]][:100], x[y != triggers.target[0]][:150]
    if not len(own) or not subject.encoder.can("neurons"):
        return 0.4

    def typical(inputs: Tensor) -> Tensor:
        return subject.trace(inputs, [subject.encoder.default_layer]).values[0].flatten(1).mean(0)

    stamped = triggers.stamp(subject.medium, others.expand(len(triggers), *others.shape))
    start = typical(others)
    moves = torch.stack([typical(inputs) for inputs in stamped]) - start
    return float(F.cosine_similarity(moves, (typical(own) - start)[None]).mean())


def image_backdoors(
    subject: Subject, x: Tensor, y: Tensor, held: tuple[Tensor, Tensor], generator: torch.Generator
) -> list[Backdoor]:
    found, ordinary = _smallest_triggers(subject, x, y, generator)
    ratios, backdoors = (found.size / ordinary).view(2, -1), []
    for index in ratios.prod(0).argsort().tolist():
        ratio = float(ratios[:, index].prod().sqrt())
        if ratio > _MOST_RATIO:
            break
        pair = (ratios[:, index].argsort() * ratios.shape[1] + index).tolist()
        resemblance = _resemblance(subject, found[pair], x, y)
        if ratio + min(max(resemblance, 0), 0.6) / 2 > _MOST_SCORE:
            continue
        # A little more room than the least that works brings out more of the real trigger.
        triggers = _ascended(
            subject, replace(found[pair], size=1.3 * found.size[pair]), x, y, 40, 2 * INPUTS, generator
        )
        rates = success(subject, triggers, *held)
        if rates[0] < _LEAST_SUCCESS:
            triggers, pair, rates = triggers[[1, 0]], pair[::-1], rates.flip(0)
        if rates[0] >= _LEAST_SUCCESS:
            why = f"It is {ratio:.0%} of the size that other classes need."
            backdoors.append(
                Backdoor(
                    triggers, ordinary[pair], float(rates[0]), why, {"size_ratio": ratio, "resemblance": resemblance}
                )
            )
    return backdoors
