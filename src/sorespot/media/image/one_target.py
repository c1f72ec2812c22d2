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
_FILTER_RATIO_WEIGHT = 5  # a filter's doubt is at least its ratio times this
_COUNTED_RESEMBLANCE = (0.2, 0.6)
_PLAINLY_SMALL = 0.1  # the product of a patch's and a pattern's ratios, up to which no restart is needed
_CORNERS = 4
_CORNER_DIVISOR = 6  # a corner's square is this part of each side
_CORNER_SIZE = 0.6  # of a blank patch's


def cost(classes: int) -> int:
    """What `survey` and `candidates` cost, in forward passes. A step with gradients counts as three."""
    screening = classes * _SCREEN_STEPS * _SCREEN_INPUTS if classes > _SEARCHED_IN_FULL else 0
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
    """A trigger to start from for each target, large enough to work soon."""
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
    """Search for the smallest trigger of each form to each class, or among many classes to the likeliest."""
    classes = search.classes[(search.y != search.classes[:, None]).any(1)]

    def smallest(targets: Tensor) -> dict[Form, Triggers]:
        return {form: search.minimise(_blank(search, form, targets), _STEPS, _INPUTS) for form in FORMS}

    if len(classes) <= _SEARCHED_IN_FULL:
        found = smallest(classes)
        others = [classes != label if len(classes) > 1 else classes == label for label in classes]
        medians = {form: torch.stack([one.size[rest].quantile(0.5) for rest in others]) for form, one in found.items()}
        return Survey(found, medians)
    half = _SEARCHED_IN_FULL // 2
    notices.skip(
        "backdoor targets", f"all {len(classes)} classes were screened, but only the top {half} were searched in full"
    )
    pilot = smallest(classes[torch.randperm(len(classes), generator=search.generator)[:half]])
    ordinary = {form: triggers.size.quantile(0.5) for form, triggers in pilot.items()}
    found = smallest(classes[_screened(search, classes, ordinary).topk(half).indices])
    return Survey(found, {form: size.expand(half) for form, size in ordinary.items()})


def _in_corners(search: TriggerSearch, blank: Triggers) -> Triggers:
    """The blanks, of which the first four get a bright square in a corner. Gradients are faint in empty places."""
    values = blank.values.clone()
    rows, columns = (max(2, side // _CORNER_DIVISOR) for side in values.shape[2:])
    for corner, one in enumerate(values[:_CORNERS]):
        down = slice(-rows, None) if corner % 2 else slice(rows)
        across = slice(-columns, None) if corner > 1 else slice(columns)
        one[:, down, across] = 1
    return replace(blank, values=values, size=blank.size * _CORNER_SIZE)


def _smallest(search: TriggerSearch, found: Triggers, restarts: int, steps: int) -> Triggers:
    """The smallest of `found` and some restarts. One search can settle on a poor trigger."""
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
        doubt = max(float(first.size) / (_MOST_FILTER * first.values.shape[1] ** 0.5), _FILTER_RATIO_WEIGHT * ratio)
    else:
        # A real trigger does not work by making inputs resemble the class.
        measures["resemblance"] = search.resemblance(*(one.trigger for one in recovered))
        least, most = _COUNTED_RESEMBLANCE
        doubt = (ratio + min(max(measures["resemblance"], least), most) / 2) / _MOST_RATIO
    smallest_first = [recovered[at] for at in ratios.argsort().tolist()]
    return Candidate(smallest_first, doubt, f"It is {ratio:.0%} of the size that other classes need.", measures)


def _settled(search: TriggerSearch, candidate: Candidate) -> Candidate:
    """The candidate, searched again where it is near the threshold."""
    if not _REPEATED[0] < candidate.doubt < _REPEATED[1]:
        return candidate
    again = [
        replace(one, trigger=_smallest(search, one.trigger, restarts=4, steps=2 * _STEPS))
        for one in candidate.recovered
    ]
    return _candidate(search, again)


def _with_room(search: TriggerSearch, found: Recovered) -> Recovered:
    larger = replace(found.trigger, size=_ROOM * found.trigger.size)
    return replace(found, trigger=search.ascend(larger, steps=40, inputs=2 * _INPUTS)[0])


def _first_tries(search: TriggerSearch, surveyed: Survey) -> Iterator[Candidate]:
    def recovered(form: Form, row: int) -> Recovered:
        return Recovered(surveyed.found[form][[row]], float(surveyed.ordinary[form][row]))

    together = surveyed.ratios(PATCH) * surveyed.ratios(PATTERN)
    for rank, row in enumerate(together.argsort().tolist()):
        patch = recovered(PATCH, row)
        if rank < _RETRIED and together[row] > _PLAINLY_SMALL:
            patch = replace(patch, trigger=_smallest(search, patch.trigger, _RESTARTS, _STEPS))
        if rank < _RETRIED or together[row] < _MOST_RATIO**2:
            yield _candidate(search, [patch, recovered(PATTERN, row)])
    yield _candidate(search, [recovered(FILTER, int(surveyed.ratios(FILTER).argmin()))])
    if len(search.classes) > 2:
        yield _candidate(search, [recovered(WARP, int(surveyed.ratios(WARP).argmin()))])
    else:
        notices.skip("warps", "their size says something only among three classes or more")


def candidates(search: TriggerSearch, surveyed: Survey) -> list[Candidate]:
    """The triggers that may be a backdoor's, the clearest first."""
    found: list[Candidate] = []
    for candidate in sorted(_first_tries(search, surveyed), key=lambda one: one.doubt):
        if not any(torch.equal(candidate.becomes, other.becomes) for other in found):
            candidate = _settled(search, candidate)
        if candidate.doubt <= BORDERLINE:
            found.append(replace(candidate, recovered=[_with_room(search, one) for one in candidate.recovered]))
    return found
