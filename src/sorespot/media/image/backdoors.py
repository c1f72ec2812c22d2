"""Which searches for a trigger in images a model allows."""

from collections.abc import Sequence

from torch import Tensor

from sorespot.core import notices
from sorespot.features.diagnose.backdoor import SEARCH_SECONDS, Backdoor, Hunt
from sorespot.media.image import class_pairs, one_target, screening

_IN_FULL_SECONDS = 300
"""A model for which the full search takes longer is screened."""


def searched(hunt: Hunt, hints: Sequence[Tensor], effort: float) -> list[Backdoor] | None:
    subject, classes, budget = hunt.subject, len(hunt.classes), hunt.subject.budget
    if not subject.encoder.can("gradients"):
        notices.skip("backdoor", f"it needs gradients, but {subject.encoder.lacks['gradients']}")
        return None
    passes = one_target.cost(classes)
    if passes > max(1, effort) * budget.passes(_IN_FULL_SECONDS):
        if not budget.allows("backdoor", screening.COST, SEARCH_SECONDS, effort):
            return None
        needed = -(-passes // budget.passes(_IN_FULL_SECONDS))
        notices.skip(
            "fitted triggers",
            "a model of this size is screened with a bank of rough triggers, and only the likeliest are refined; "
            f"--effort {needed} fits some to every class",
        )
        return screening.screened_backdoors(hunt)
    if not budget.allows("backdoor", passes, SEARCH_SECONDS, effort):
        return None
    surveyed = one_target.survey(hunt)
    found = one_target.one_target_backdoors(hunt, surveyed)
    check = "triggers for one source class or many targets"
    if any(backdoor.is_firm for backdoor in found):
        return found
    if classes > 2 and budget.allows(check, passes + class_pairs.cost(classes), SEARCH_SECONDS, effort):
        narrow = class_pairs.pair_backdoors(hunt, surveyed, hints)
        # A backdoor with many targets, or one source, also eases the way to a target for all classes.
        return narrow if narrow and (narrow[0].is_firm or not found) else found
    return found
