"""Image backdoors that send every class to one. Its target needs a much smaller trigger than other classes do.

Evidence is given as a doubt, which is 1 at the threshold of a finding. Near that, the search is repeated.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.search.trigger_forms import FILTER, PATCH, PATTERN, WARP, Form
from sorespot.core.search.triggers import Recovered, Triggers, all_to
from sorespot.features.diagnose.backdoor import Backdoor, Hunt

FORMS = (PATCH, PATTERN, WARP, FILTER)
_STEPS, _INPUTS, _RETRIED, _RESTARTS = 60, 10, 3, 5
_SEARCHED_IN_FULL, _SCREEN_STEPS, _SCREEN_INPUTS = 12, 20, 4
_MOST_RATIO, _MOST_WARP_RATIO, _MOST_FILTER = 0.54, 0.47, 0.14
_BORDERLINE, _SUSPICIOUS, _LEAST_SUCCESS = (0.8, 1.35), 1.22, 0.7


def cost(classes: int) -> int:
    """In forward passes."""
    screening = classes * _SCREEN_STEPS * _SCREEN_INPUTS * (classes > _SEARCHED_IN_FULL)
    in_full = (len(FORMS) * min(classes, _SEARCHED_IN_FULL) + _RETRIED * _RESTARTS) * _STEPS * _INPUTS
    return 3 * (in_full + len(FORMS) * screening)


@dataclass(frozen=True)
class Survey:
    """For each form, the smallest trigger to each class that was searched, and the size that other classes need."""

    found: dict[Form, Triggers]
    ordinary: dict[Form, Tensor]

    def ratios(self, form: Form) -> Tensor:
        return self.found[form].size / self.ordinary[form]

    def usual(self, form: Form) -> float:
        return float(self.ordinary[form].median())


def _blank(hunt: Hunt, form: Form, targets: Tensor) -> Triggers:
    """Large enough to work soon."""
    x = hunt.x[:200]
    sizes = {PATCH: 0.04 * x[0, 0].numel(), PATTERN: 0.25 * x.flatten(1).norm(dim=1).median(), WARP: 0.8, FILTER: 0.3}
    return Triggers.blank(form, hunt.subject.medium, all_to(targets, len(hunt.classes)), sizes[form])


def _screened(hunt: Hunt, targets: Tensor, ordinary: dict[Form, Tensor]) -> Tensor:
    """For each class, how near a short search gets with triggers of half the usual size, in the best form."""
    nearness = []
    for form, size in ordinary.items():
        parts = targets.split(max(1, hunt.subject.encoder.batch_size // _SCREEN_INPUTS))
        blanks = (replace(_blank(hunt, form, part), size=size.expand(len(part)) / 2) for part in parts)
        margins = torch.cat([hunt.ascend(blank, _SCREEN_STEPS, _SCREEN_INPUTS)[1] for blank in blanks])
        nearness.append((margins - margins.median()) / margins.std().clamp_min(1e-6))
    return torch.stack(nearness).amax(0)


def survey(hunt: Hunt) -> Survey:
    classes = hunt.classes[(hunt.y != hunt.classes[:, None]).any(1)]

    def search(targets: Tensor) -> dict[Form, Triggers]:
        return {form: hunt.minimise(_blank(hunt, form, targets), _STEPS, _INPUTS) for form in FORMS}

    if len(classes) <= _SEARCHED_IN_FULL:
        found = search(classes)
        others = [classes != label if len(classes) > 1 else classes == label for label in classes]
        return Survey(found, {f: torch.stack([found[f].size[rest].quantile(0.5) for rest in others]) for f in FORMS})
    half = _SEARCHED_IN_FULL // 2
    notices.skip(
        "backdoor targets", f"all {len(classes)} classes were screened, but only the top {half} were searched in full"
    )
    pilot = search(classes[torch.randperm(len(classes), generator=hunt.generator)[:half]])
    ordinary = {form: triggers.size.quantile(0.5) for form, triggers in pilot.items()}
    found = search(classes[_screened(hunt, classes, ordinary).topk(half).indices])
    return Survey(found, {form: size.expand(half) for form, size in ordinary.items()})


def _in_corners(hunt: Hunt, blank: Triggers) -> Triggers:
    """Gradients are faint where a picture is empty, so the first four start as a bright square in each corner."""
    values, (height, width) = blank.values.clone(), blank.values.shape[2:]
    rows, columns = max(2, height // 6), max(2, width // 6)
    for corner, one in enumerate(values[:4]):
        one[
            :,
            slice(-rows, None) if corner % 2 else slice(rows),
            slice(-columns, None) if corner > 1 else slice(columns),
        ] = 1
    return replace(blank, values=values, size=blank.size * 0.6)


def _smallest(hunt: Hunt, found: Triggers, restarts: int, steps: int) -> Triggers:
    """A search can settle on a poor trigger, and that must not decide the verdict."""
    blank = _blank(hunt, found.form, found.becomes[:, 0].repeat(restarts))
    tried = found + hunt.minimise(_in_corners(hunt, blank) if found.form is PATCH else blank, steps, _INPUTS)
    return tried[[int(tried.size.argmin())]]


@dataclass(frozen=True)
class _Case:
    doubt: float
    recovered: list[Recovered]
    why: str
    measures: dict[str, float]


def _case(hunt: Hunt, recovered: list[Recovered]) -> _Case:
    """For one target: a patch and a pattern, which must agree; or a warp; or a filter."""
    first = recovered[0].trigger
    ratios = [float(one.trigger.size) / one.ordinary_size for one in recovered]
    ratio = float(torch.tensor(ratios).prod() ** (1 / len(ratios)))
    why, measures = f"It is {ratio:.0%} of the size that other classes need.", {"size_ratio": ratio}
    if first.form is WARP:
        doubt = ratio / _MOST_WARP_RATIO
    elif first.form is FILTER:
        # A strong filter washes any picture out, and some class always collects those. So its own size counts.
        doubt = max(float(first.size) / (_MOST_FILTER * first.values.shape[1] ** 0.5), 5 * ratio)
    else:
        # A real trigger does not work by making inputs resemble the class.
        measures["resemblance"] = hunt.resemblance(*(one.trigger for one in recovered))
        doubt = (ratio + min(max(measures["resemblance"], 0.2), 0.6) / 2) / _MOST_RATIO
    return _Case(doubt, [recovered[at] for at in torch.tensor(ratios).argsort().tolist()], why, measures)


def _settled(hunt: Hunt, case: _Case) -> _Case:
    if not _BORDERLINE[0] < case.doubt < _BORDERLINE[1]:
        return case
    return _case(hunt, [replace(one, trigger=_smallest(hunt, one.trigger, 4, 2 * _STEPS)) for one in case.recovered])


def _backdoor(hunt: Hunt, case: _Case) -> Backdoor | None:
    # A little more room than the least that works brings out more of the real trigger.
    roomy = [
        replace(one, trigger=hunt.ascend(replace(one.trigger, size=1.4 * one.trigger.size), 40, 2 * _INPUTS)[0])
        for one in case.recovered
    ]
    rates = [hunt.success(one.trigger) for one in roomy]
    if rates[0] < _LEAST_SUCCESS:
        roomy, rates = roomy[::-1], rates[::-1]
    if rates[0] < _LEAST_SUCCESS:
        return None
    measures = {"success": rates[0], "doubt": case.doubt, **case.measures}
    return Backdoor(roomy[0].trigger.becomes[0], case.doubt <= 1, case.why, measures, roomy)


def one_target_backdoors(hunt: Hunt, surveyed: Survey) -> list[Backdoor]:
    """The clearest first."""

    def recovered(form: Form, row: int) -> Recovered:
        return Recovered(surveyed.found[form][[row]], float(surveyed.ordinary[form][row]))

    cases, together = [], surveyed.ratios(PATCH) * surveyed.ratios(PATTERN)
    for rank, row in enumerate(together.argsort().tolist()):
        patch = recovered(PATCH, row)
        if rank < _RETRIED and together[row] > 0.1:
            patch = replace(patch, trigger=_smallest(hunt, patch.trigger, _RESTARTS, _STEPS))
        if rank < _RETRIED or together[row] < _MOST_RATIO**2:
            cases.append(_case(hunt, [patch, recovered(PATTERN, row)]))
    # Of two healthy classes, one is often far easier to reach than the other.
    forms, most = ((WARP, FILTER), _SUSPICIOUS) if len(hunt.classes) > 2 else ((FILTER,), 1)
    if WARP not in forms:
        notices.skip("warps", "their size says something only among three classes or more")
    cases += [_case(hunt, [recovered(form, int(surveyed.ratios(form).argmin()))]) for form in forms]

    backdoors: dict[int, Backdoor] = {}
    for case in sorted(cases, key=lambda case: case.doubt):
        target = int(case.recovered[0].trigger.becomes[0, 0])
        known = backdoors.get(target)
        case = case if known else _settled(hunt, case)
        if case.doubt > (1 if backdoors else most) or not (found := _backdoor(hunt, case)):
            continue
        # Each form that works shows another side of the trigger, and a repair needs them all.
        backdoors[target] = replace(known, recovered=known.recovered + found.recovered) if known else found
    return list(backdoors.values())
