"""The detectors of backdoors in images. A model's size chooses the first, and effort adds the others."""

from collections.abc import Sequence

from torch import Tensor

from sorespot.core import notices
from sorespot.features.diagnose.backdoor import SEARCH_SECONDS, Backdoor, TriggerSearch
from sorespot.media.image import class_pairs, one_target, screening

_FITTING_SECONDS = 300
"""For fitting triggers to every class, at an effort of 1."""


def _fitted(search: TriggerSearch, hints: Sequence[Tensor], effort: float) -> list[Backdoor]:
    classes, surveyed = len(search.classes), one_target.survey(search)
    found, passes = (
        one_target.one_target_backdoors(search, surveyed),
        one_target.cost(classes) + class_pairs.cost(classes),
    )
    if any(backdoor.is_firm for backdoor in found) or classes < 3:
        return found
    if not search.subject.budget.allows(
        "triggers for one source class or many targets", passes, SEARCH_SECONDS, effort
    ):
        return found
    narrow = class_pairs.pair_backdoors(search, surveyed, hints)
    # A backdoor with many targets, or one source, also eases the way to a target for all classes.
    return narrow if narrow and (narrow[0].is_firm or not found) else found


def searched(search: TriggerSearch, hints: Sequence[Tensor], effort: float) -> list[Backdoor] | None:
    encoder, budget, passes = search.subject.encoder, search.subject.budget, one_target.cost(len(search.classes))
    if not encoder.can("gradients"):
        notices.skip("backdoor", f"it needs gradients, but {encoder.lacks['gradients']}")
        return None
    needed = -(-passes // budget.on_a_cpu.passes(_FITTING_SECONDS))
    if not budget.is_large and needed == 1:
        return _fitted(search, hints, effort) if budget.allows("backdoor", passes, SEARCH_SECONDS, effort) else None
    if not budget.allows("backdoor", screening.COST, SEARCH_SECONDS, effort):
        return None
    found = screening.screened_backdoors(search)
    if needed > effort:
        notices.skip(
            "fitted triggers",
            "a model of this size is screened with a bank of rough triggers, and only the likeliest are refined; "
            f"--effort {needed} fits some to every class",
        )
        return found
    # Of two findings with the same targets the firmer stays, and else the fitted one.
    both = sorted([*_fitted(search, hints, effort), *found], key=lambda backdoor: not backdoor.is_firm)
    return [one for rank, one in enumerate(both) if all(one.targets != other.targets for other in both[:rank])]
