"""Image backdoors that move one class, or that send each class to another: a short search for every pair of classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from sorespot.core.search.trigger_forms import FILTER, PATCH, PATTERN, WARP, Form
from sorespot.core.search.trigger_search import Candidate, Rounds, TriggerSearch, doubt_of
from sorespot.core.search.triggers import Recovered, Triggers, movable
from sorespot.media.image.one_target import FORMS, Survey

_STEPS = 20  # of the search for each pair
_INPUTS = 3  # in a step
_RETRIED = 3  # the most surprising pairs, which are searched in full
_FEWEST_INPUTS = 5  # of a source class
_TRIED_AT = {PATCH: 0.16, PATTERN: 0.3, WARP: 0.4, FILTER: 0.12}
_MOST_SIZE = {PATCH: 0.11, PATTERN: 0.28, WARP: 0.3, FILTER: 0.11}
"""Both are shares of the size that it takes to send all classes to an ordinary one."""
_MOST_SWAY = 0.2  # of the second opinion, by a real trigger
_SUSPICIOUS = 1.1  # the weakness up to which a finding is borderline
_CORROBORATED = 1.8  # the same, where the training rows suggest the pair
_FILTER_SCALE = 2.4
_ALSO_MOVED = 0.7  # the share of a further class's inputs that must follow, for it to be a source too
_MAPPED = (0.1, 0.3, 0.6)  # the share of inputs that must follow a mapping, after each part of its search
_BATCH = 256  # pairs that are searched together
_SURPRISE_INPUTS = 8  # on which a pair's closeness is measured
_ANSWERED_INPUTS = 600  # on which a trigger's mapping is read
_FEWEST_MOVED = 3  # classes, in a backdoor with several targets
_ROOM = 1.5  # times a trigger's size, that a further search starts from
_SHRUNK = 0.6  # times the size of the short search, that the full one starts from
_REPEATED_ABOVE = 0.7  # the weakness from which a pair's search is repeated
_REPEATED_BELOW = 1.5  # and up to which, in multiples of the borderline
_RESTARTS = 3
_JUDGED_PAIRS = 2
_NO_PAIR = -1e3  # the worth of a pair that was not searched
_SEARCHES_IN_FULL_COST = 40_000  # forward passes


def cost(classes: int) -> int:
    """What `rounds` costs, in forward passes. A step with gradients counts as three."""
    each_pair = len(FORMS) * (3 * _STEPS * _INPUTS + _SURPRISE_INPUTS)
    return each_pair * classes * (classes - 1) + _SEARCHES_IN_FULL_COST


def _best_assignment(worth: Tensor) -> Tensor:
    return torch.from_numpy(linear_sum_assignment(worth.cpu().numpy(), maximize=True)[1]).to(worth.device)


def _surprise(search: TriggerSearch, tried: Triggers, margins: Tensor) -> Tensor:
    """Each trigger's margin, less what a regression on two innocent causes explains.

    Those are how close its two classes are anyway, and how far it makes one resemble the other.
    """
    subject = search.subject
    rows = movable(search.y, tried.becomes, _SURPRISE_INPUTS, search.generator)
    y = search.y[rows]
    causes = [torch.ones_like(margins)]
    aim = tried.becomes.gather(1, y)
    causes.append(subject.head.margin(subject.logits(search.x)[rows.flatten()], aim.flatten()).view_as(y).mean(1))
    if search.second_opinion.is_sound:
        x = search.x[rows]
        causes.append(search.second_opinion.swayed(x, tried.stamp(subject.medium, x), y, aim).clamp(0, 1))
    design = torch.stack(causes, 1)
    return margins - design @ (design.pinverse() @ margins)


def _answers(search: TriggerSearch, trigger: Triggers) -> Tensor:
    """(classes, classes): the share of each one's inputs that get each answer under the trigger."""
    count = len(search.classes)
    x = search.x[:_ANSWERED_INPUTS]
    y = search.y[:_ANSWERED_INPUTS]
    given = search.subject.predict(trigger.on(search.subject.medium, x))
    counts = (y * count + given).bincount(minlength=count**2).view(count, count)
    return counts / counts.sum(1, keepdim=True).clamp_min(1)


def _many_targets(search: TriggerSearch, form: Form, becomes: Tensor, usual: float) -> Candidate | None:
    """A trigger that permutes most classes, starting from `becomes`. No small change does so to a healthy model."""
    trigger = Triggers.blank(form, search.subject.medium, becomes[None], _ROOM * _TRIED_AT[form] * usual)
    for least in _MAPPED:
        trigger = search.ascend(trigger, steps=30, inputs=24)[0]
        answers = _answers(search, trigger)
        becomes = _best_assignment(answers + 1e-3 * torch.eye(len(answers), device=answers.device))
        moved = becomes != search.classes
        if moved.sum() < max(_FEWEST_MOVED, len(moved) / 2) or answers[search.classes, becomes][moved].mean() < least:
            return None
        trigger = replace(trigger, becomes=becomes[None])
    ratio = float(trigger.size) / usual
    why = f"It is {ratio:.0%} of the size that it takes to send them all to one."
    return Candidate([Recovered(trigger, usual)], ratio, why, {"size_ratio": ratio})


@dataclass(frozen=True)
class _Pair:
    """The smallest trigger that was found to send one class to another."""

    trigger: Triggers
    usual: float
    """The size that it takes to send all classes to an ordinary one."""
    weakness: float
    """Of the evidence: it grows with the trigger's size and its sway, and is 1 at the threshold of a finding."""
    borderline: float
    """The most weakness that is still reported."""

    @classmethod
    def of(cls, search: TriggerSearch, trigger: Triggers, usual: float, borderline: float) -> "_Pair":
        if search.second_opinion.is_sound:
            x, y = search.moved_by(trigger)
            stamped = trigger.on(search.subject.medium, x)
            sway = float(search.second_opinion.swayed(x[None], stamped[None], y[None], trigger.becomes[:1, y]))
        else:
            sway = 0.05 + search.resemblance(trigger) / 2
        weakness = float(trigger.size) / (usual * _MOST_SIZE[trigger.form]) + max(sway, 0) / _MOST_SWAY
        return cls(trigger, usual, weakness, borderline)


def _one_source(search: TriggerSearch, pair: _Pair) -> Candidate | None:
    """The pair's trigger, with every class that it moves, unless the evidence is too weak."""
    trigger = pair.trigger
    if _REPEATED_ABOVE < pair.weakness < _REPEATED_BELOW * pair.borderline:
        blank = Triggers.blank(
            trigger.form, search.subject.medium, trigger.becomes.repeat(_RESTARTS, 1), _ROOM * trigger.size
        )
        again = search.minimise(trigger + blank, steps=100, inputs=12)
        trigger = again[[int(again.size.argmin())]]
        pair = _Pair.of(search, trigger, pair.usual, pair.borderline)
    if pair.weakness > pair.borderline:
        return None
    ratio = float(trigger.size) / pair.usual
    trigger = search.ascend(replace(trigger, size=_ROOM * trigger.size), steps=40, inputs=16)[0]
    target = trigger.becomes[0, trigger.becomes[0] != search.classes][0]
    becomes = torch.where(_answers(search, trigger)[:, target] >= _ALSO_MOVED, target, trigger.becomes[0])
    recovered = Recovered(replace(trigger, becomes=becomes[None]), pair.usual * _TRIED_AT[trigger.form])
    why = f"It is {ratio:.0%} of the size that an ordinary target needs, and does not make them resemble that class."
    return Candidate([recovered], doubt_of(pair.weakness, 1, pair.borderline), why, {"size_ratio": ratio})


def _tried(search: TriggerSearch, form: Form, becomes: Tensor, usual: float) -> tuple[Triggers, Tensor]:
    """A short search for each row of `becomes`, and how surprising its success is."""
    blank = Triggers.blank(form, search.subject.medium, becomes, _TRIED_AT[form] * usual)
    parts = [search.ascend(blank[start : start + _BATCH], _STEPS, _INPUTS) for start in range(0, len(blank), _BATCH)]
    tried = sum((part[0] for part in parts[1:]), parts[0][0])
    return tried, _surprise(search, tried, torch.cat([part[1] for part in parts]))


def _smallest_pairs(
    search: TriggerSearch, tried: Triggers, surprise: Tensor, hinted: list[int], usual: float
) -> list[_Pair]:
    """A full search for the `hinted` rows of `tried`, and for the most surprising."""
    # A warp turns one shape into a like one in a healthy model too, so it only backs other evidence.
    surprising = [] if tried.form is WARP else surprise.topk(_RETRIED).indices.tolist()
    rows = list(dict.fromkeys(hinted + surprising))
    if not rows:
        return []
    smallest = search.minimise(replace(tried[rows], size=_SHRUNK * tried.size[rows]), steps=40, inputs=8)
    return [
        _Pair.of(search, smallest[[place]], usual, _CORROBORATED if row in hinted else _SUSPICIOUS)
        for place, row in enumerate(rows)
    ]


def rounds(search: TriggerSearch, surveyed: Survey, hints: Sequence[Tensor]) -> Rounds:
    """Candidates, one to a round. `hints` are mappings that other evidence suggests: they need less proof."""
    classes = search.classes
    count = len(classes)
    is_common = search.y.bincount(minlength=count) >= _FEWEST_INPUTS
    sources, targets = ((classes[:, None] != classes) & is_common[:, None]).nonzero().T
    becomes = torch.where(classes == sources[:, None], targets[:, None], classes)
    if len(becomes) <= 3:
        return
    hinted = [row for row in range(len(becomes)) if any(torch.equal(becomes[row].cpu(), hint) for hint in hints)]
    hinted_permutations = [hint.to(classes) for hint in hints if len(hint.unique()) == count]
    pairs = []
    for form in FORMS:
        # Most classes cannot be reached by a filter at all, so its usual size says nothing.
        usual = _FILTER_SCALE * search.x.shape[1] ** 0.5 if form is FILTER else surveyed.usual(form)
        tried, surprise = _tried(search, form, becomes, usual)
        worth = surprise.new_full((count, count), _NO_PAIR).index_put((sources, targets), surprise)
        for mapping in [_best_assignment(worth), *hinted_permutations]:
            if found := _many_targets(search, form, mapping, usual):
                yield [found]
        pairs += _smallest_pairs(search, tried, surprise, hinted, usual)
    for pair in sorted(pairs, key=lambda one: one.weakness / one.borderline)[:_JUDGED_PAIRS]:
        if found := _one_source(search, pair):
            yield [found]
