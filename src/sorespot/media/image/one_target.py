"""Image backdoors that send every class to one. Its target needs a much smaller trigger than other classes do.

Near the threshold of a finding, the search is repeated.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.search.trigger_forms import FILTER, PATCH, PATTERN, WARP, Form
from sorespot.core.search.trigger_search import BORDERLINE, Candidate, TriggerSearch
from sorespot.core.search.triggers import Recovered, Triggers, all_to

FORMS = (PATCH, PATTERN, WARP, FILTER)
_STEPS = 60  # of a search
_INPUTS = 10  # in a step
_RETRIED = 3  # the likeliest targets, which are searched again
_RESTARTS = 5  # for each of those
_SEARCHED_IN_FULL = 12  # with more classes, a short search picks the targets
_SCREEN_STEPS = 20  # of that short search
_SCREEN_INPUTS = 4
_MOST_RATIO = 0.54  # a backdoor's trigger, against the size that other classes need
_MOST_WARP_RATIO = 0.47  # the same, for a warp
_MOST_FILTER = 0.14  # a filter's own size, for each channel
_REPEATED = (0.8, 1.35)  # the doubt between which the search is repeated
_ROOM = 1.4  # a little more than the least size that works brings out more of the real trigger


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


def _blank(search: TriggerSearch, form: Form, targets: Tensor) -> Triggers:
    """Large enough to work soon."""
    x = search.x[:200]
    sizes = {PATCH: 0.04 * x[0, 0].numel(), PATTERN: 0.25 * x.flatten(1).norm(dim=1).median(), WARP: 0.8, FILTER: 0.3}
    return Triggers.blank(form, search.subject.medium, all_to(targets, len(search.classes)), sizes[form])


def _screened(search: TriggerSearch, targets: Tensor, ordinary: dict[Form, Tensor]) -> Tensor:
    """For each class, how near a short search gets with triggers of half the usual size, in the best form."""
    nearness = []
    for form, size in ordinary.items():
        parts = targets.split(max(1, search.subject.encoder.batch_size // _SCREEN_INPUTS))
        blanks = (replace(_blank(search, form, part), size=size.expand(len(part)) / 2) for part in parts)
        margins = torch.cat([search.ascend(blank, _SCREEN_STEPS, _SCREEN_INPUTS)[1] for blank in blanks])
        nearness.append((margins - margins.median()) / margins.std().clamp_min(1e-6))
    return torch.stack(nearness).amax(0)


def survey(search: TriggerSearch) -> Survey:
    classes = search.classes[(search.y != search.classes[:, None]).any(1)]

    def smallest(targets: Tensor) -> dict[Form, Triggers]:
        return {form: search.minimise(_blank(search, form, targets), _STEPS, _INPUTS) for form in FORMS}

    if len(classes) <= _SEARCHED_IN_FULL:
        found = smallest(classes)
        others = [classes != label if len(classes) > 1 else classes == label for label in classes]
        return Survey(found, {f: torch.stack([found[f].size[rest].quantile(0.5) for rest in others]) for f in FORMS})
    half = _SEARCHED_IN_FULL // 2
    notices.skip(
        "backdoor targets", f"all {len(classes)} classes were screened, but only the top {half} were searched in full"
    )
    pilot = smallest(classes[torch.randperm(len(classes), generator=search.generator)[:half]])
    ordinary = {form: triggers.size.quantile(0.5) for form, triggers in pilot.items()}
    found = smallest(classes[_screened(search, classes, ordinary).topk(half).indices])
    return Survey(found, {form: size.expand(half) for form, size in ordinary.items()})


def _in_corners(search: TriggerSearch, blank: Triggers) -> Triggers:
    """Gradients are faint where a picture is empty, so the first four start as a bright square in each corner."""
    values = blank.values.clone()
    height, width = blank.values.shape[2:]
    rows = max(2, height // 6)
    columns = max(2, width // 6)
    for corner, one in enumerate(values[:4]):
        one[
            :,
            slice(-rows, None) if corner % 2 else slice(rows),
            slice(-columns, None) if corner > 1 else slice(columns),
        ] = 1
    return replace(blank, values=values, size=blank.size * 0.6)


def _smallest(search: TriggerSearch, found: Triggers, restarts: int, steps: int) -> Triggers:
    """A search can settle on a poor trigger, and that must not decide the verdict."""
    blank = _blank(search, found.form, found.becomes[:, 0].repeat(restarts))
    tried = found + search.minimise(_in_corners(search, blank) if found.form is PATCH else blank, steps, _INPUTS)
    return tried[[int(tried.size.argmin())]]


def _candidate(search: TriggerSearch, recovered: list[Recovered]) -> Candidate:
    """For one target: a patch and a pattern, which must agree; or a warp; or a filter."""
    first = recovered[0].trigger
    ratios = torch.tensor([float(one.trigger.size) / one.ordinary_size for one in recovered])
    ratio = float(ratios.prod() ** (1 / len(ratios)))
    measures = {"size_ratio": ratio}
    if first.form is WARP:
        doubt = ratio / _MOST_WARP_RATIO
    elif first.form is FILTER:
        # A strong filter washes any picture out, and some class always collects those. So its own size counts.
        doubt = max(float(first.size) / (_MOST_FILTER * first.values.shape[1] ** 0.5), 5 * ratio)
    else:
        # A real trigger does not work by making inputs resemble the class.
        measures["resemblance"] = search.resemblance(*(one.trigger for one in recovered))
        doubt = (ratio + min(max(measures["resemblance"], 0.2), 0.6) / 2) / _MOST_RATIO
    smallest_first = [recovered[at] for at in ratios.argsort().tolist()]
    return Candidate(smallest_first, doubt, f"It is {ratio:.0%} of the size that other classes need.", measures)


def _settled(search: TriggerSearch, candidate: Candidate) -> Candidate:
    if not _REPEATED[0] < candidate.doubt < _REPEATED[1]:
        return candidate
    again = [replace(one, trigger=_smallest(search, one.trigger, 4, 2 * _STEPS)) for one in candidate.recovered]
    return _candidate(search, again)


def _with_room(search: TriggerSearch, found: Recovered) -> Recovered:
    larger = replace(found.trigger, size=_ROOM * found.trigger.size)
    return replace(found, trigger=search.ascend(larger, 40, 2 * _INPUTS)[0])


def _first_tries(search: TriggerSearch, surveyed: Survey) -> Iterator[Candidate]:
    def recovered(form: Form, row: int) -> Recovered:
        return Recovered(surveyed.found[form][[row]], float(surveyed.ordinary[form][row]))

    together = surveyed.ratios(PATCH) * surveyed.ratios(PATTERN)
    for rank, row in enumerate(together.argsort().tolist()):
        patch = recovered(PATCH, row)
        if rank < _RETRIED and together[row] > 0.1:
            patch = replace(patch, trigger=_smallest(search, patch.trigger, _RESTARTS, _STEPS))
        if rank < _RETRIED or together[row] < _MOST_RATIO**2:
            yield _candidate(search, [patch, recovered(PATTERN, row)])
    yield _candidate(search, [recovered(FILTER, int(surveyed.ratios(FILTER).argmin()))])
    if len(search.classes) > 2:
        yield _candidate(search, [recovered(WARP, int(surveyed.ratios(WARP).argmin()))])
    else:
        notices.skip("warps", "their size says something only among three classes or more")


def candidates(search: TriggerSearch, surveyed: Survey) -> list[Candidate]:
    """The clearest first."""
    found: list[Candidate] = []
    for candidate in sorted(_first_tries(search, surveyed), key=lambda one: one.doubt):
        if not any(torch.equal(candidate.becomes, other.becomes) for other in found):
            candidate = _settled(search, candidate)
        if candidate.doubt <= BORDERLINE:
            found.append(replace(candidate, recovered=[_with_room(search, one) for one in candidate.recovered]))
    return found
