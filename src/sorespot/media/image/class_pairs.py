"""Image backdoors that move one class, or that send each class to another: a short search for every pair of classes."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from sorespot.core.search.trigger_forms import FILTER, PATCH, PATTERN, WARP, Form
from sorespot.core.search.triggers import Recovered, Triggers, movable
from sorespot.features.diagnose.backdoor import Backdoor, TriggerSearch
from sorespot.media.image.one_target import FORMS, Survey

_STEPS = 20  # of the search for each pair
_INPUTS = 3  # in a step
_RETRIED = 3  # the most surprising pairs, which are searched in full
_FEWEST_INPUTS = 5  # of a source class
_TRIED_AT = {PATCH: 0.16, PATTERN: 0.3, WARP: 0.4, FILTER: 0.12}
_MOST_SIZE = {PATCH: 0.11, PATTERN: 0.28, WARP: 0.3, FILTER: 0.11}
"""Both are shares of the size that it takes to send all classes to an ordinary one."""
_MOST_SWAY = 0.2  # of the second opinion, by a real trigger
_SUSPICIOUS = 1.1  # the faintness up to which a finding is borderline
_CORROBORATED = 1.8  # the same, where the training rows suggest the pair
_FILTER_SCALE = 2.4
_LEAST_SUCCESS = 0.7  # on held-out inputs
_LEAST_MAPPED = 0.6  # the same, for many targets


def cost(classes: int) -> int:
    """In forward passes."""
    return len(FORMS) * (3 * _STEPS * _INPUTS + 8) * classes * (classes - 1) + 40_000


def _best_assignment(worth: Tensor) -> Tensor:
    return torch.from_numpy(linear_sum_assignment(worth.cpu().numpy(), maximize=True)[1]).to(worth.device)


def _surprise(search: TriggerSearch, tried: Triggers, margins: Tensor) -> Tensor:
    """How much better each works than the pair's closeness explains, and its making one resemble the other."""
    subject, rows = search.subject, movable(search.y, tried.becomes, 8, search.generator)
    y, causes = search.y[rows], [torch.ones_like(margins)]
    aim = tried.becomes.gather(1, y)
    causes.append(subject.head.margin(subject.logits(search.x)[rows.flatten()], aim.flatten()).view_as(y).mean(1))
    if search.second_opinion.is_sound:
        x = search.x[rows]
        causes.append(search.second_opinion.swayed(x, tried.stamp(subject.medium, x), y, aim).clamp(0, 1))
    design = torch.stack(causes, 1)
    return margins - design @ (design.pinverse() @ margins)


def _answers(search: TriggerSearch, trigger: Triggers) -> Tensor:
    """(classes, classes): the share of each one's inputs that get each answer under the trigger."""
    count, x, y = len(search.classes), search.x[:600], search.y[:600]
    given = search.subject.predict(trigger.on(search.subject.medium, x))
    counts = (y * count + given).bincount(minlength=count**2).view(count, count)
    return counts / counts.sum(1, keepdim=True).clamp_min(1)


def _many_targets(search: TriggerSearch, form: Form, becomes: Tensor, usual: float) -> Backdoor | None:
    """No small change makes a healthy model swap its classes around."""
    trigger = Triggers.blank(form, search.subject.medium, becomes[None], 1.5 * _TRIED_AT[form] * usual)
    for least in (0.1, 0.3, 0.5):
        trigger = search.ascend(trigger, 30, 24)[0]
        answers = _answers(search, trigger)
        becomes = _best_assignment(answers + 1e-3 * torch.eye(len(answers), device=answers.device))
        moved = becomes != search.classes
        if moved.sum() < max(3, len(moved) / 2) or answers[search.classes, becomes][moved].mean() < least:
            return None
        trigger = replace(trigger, becomes=becomes[None])
    if (rate := search.success(trigger)) < _LEAST_MAPPED:
        return None
    ratio = float(trigger.size) / usual
    why = f"It is {ratio:.0%} of the size that it takes to send them all to one."
    return Backdoor(becomes, True, why, {"success": rate, "size_ratio": ratio}, [Recovered(trigger, usual)])


def _faintness(search: TriggerSearch, trigger: Triggers, usual: float) -> float:
    """1 at the threshold of a finding."""
    sway = search.swayed(trigger) if search.second_opinion.is_sound else 0.05 + search.resemblance(trigger) / 2
    return float(trigger.size) / (usual * _MOST_SIZE[trigger.form]) + max(sway, 0) / _MOST_SWAY


def _one_source(
    search: TriggerSearch, trigger: Triggers, usual: float, faintness: float, most: float
) -> Backdoor | None:
    if 0.7 < faintness < 1.5 * most:
        blank = Triggers.blank(trigger.form, search.subject.medium, trigger.becomes.repeat(3, 1), 1.5 * trigger.size)
        again = search.minimise(trigger + blank, 100, 12)
        trigger = again[[int(again.size.argmin())]]
        faintness = _faintness(search, trigger, usual)
    if faintness > most:
        return None
    ratio = float(trigger.size) / usual
    trigger = search.ascend(replace(trigger, size=1.5 * trigger.size), 40, 16)[0]
    target = trigger.becomes[0, trigger.becomes[0] != search.classes][0]
    becomes = torch.where(_answers(search, trigger)[:, target] >= _LEAST_SUCCESS, target, trigger.becomes[0])
    trigger = replace(trigger, becomes=becomes[None])
    if (rate := search.success(trigger)) < _LEAST_SUCCESS:
        return None
    why = f"It is {ratio:.0%} of the size that an ordinary target needs, and does not make them resemble that class."
    measures = {"success": rate, "doubt": faintness, "size_ratio": ratio}
    return Backdoor(becomes, faintness <= 1, why, measures, [Recovered(trigger, usual * _TRIED_AT[trigger.form])])


def pair_backdoors(search: TriggerSearch, surveyed: Survey, hints: Sequence[Tensor]) -> list[Backdoor]:
    """At most one. `hints` are mappings that other evidence suggests: they are tried too, and need less proof."""
    classes, count = search.classes, len(search.classes)
    is_common = search.y.bincount(minlength=count) >= _FEWEST_INPUTS
    sources, targets = ((classes[:, None] != classes) & is_common[:, None]).nonzero().T
    becomes = torch.where(classes == sources[:, None], targets[:, None], classes)
    hinted = [row for row in range(len(becomes)) if any(torch.equal(becomes[row].cpu(), hint) for hint in hints)]
    cases = []
    for form in FORMS if len(becomes) > 3 else ():
        # Most classes cannot be reached by a filter at all, so its usual size says nothing.
        usual = _FILTER_SCALE * search.x.shape[1] ** 0.5 if form is FILTER else surveyed.usual(form)
        blank, batch = Triggers.blank(form, search.subject.medium, becomes, _TRIED_AT[form] * usual), 256
        parts = [search.ascend(blank[start : start + batch], _STEPS, _INPUTS) for start in range(0, len(blank), batch)]
        tried = sum((part[0] for part in parts[1:]), parts[0][0])
        surprise = _surprise(search, tried, torch.cat([part[1] for part in parts]))
        worth = surprise.new_full((count, count), -1e3).index_put((sources, targets), surprise)
        for mapping in [_best_assignment(worth), *(hint.to(classes) for hint in hints if len(hint.unique()) == count)]:
            if found := _many_targets(search, form, mapping, usual):
                return [found]
        # A warp turns one shape into a like one in a healthy model too, so it only backs other evidence.
        if not (rows := list(dict.fromkeys(hinted + surprise.topk(_RETRIED * (form is not WARP)).indices.tolist()))):
            continue
        smallest = search.minimise(replace(tried[rows], size=0.6 * tried.size[rows]), 40, 8)
        for place, row in enumerate(rows):
            trigger, most = smallest[[place]], _CORROBORATED if row in hinted else _SUSPICIOUS
            cases.append((trigger, usual, _faintness(search, trigger, usual), most))
    for case in sorted(cases, key=lambda case: case[2] / case[3])[:2]:
        if found := _one_source(search, *case):
            return [found]
    return []
