"""The detectors of backdoors in images. A model's size and its gradients choose the first, and effort adds others."""

from collections.abc import Sequence

from torch import Tensor

from sorespot.core import notices
from sorespot.core.search.trigger_search import SEARCH_SECONDS, Candidate, Rounds, TriggerSearch
from sorespot.media.image import class_pairs, one_target, screening

_FITTING_SECONDS = 300
"""For fitting triggers to every class, at an effort of 1."""


def _fitted(search: TriggerSearch, hints: Sequence[Tensor], effort: float, screened: list[Candidate]) -> Rounds:
    surveyed = one_target.survey(search)
    fitted = one_target.candidates(search, surveyed)
    classes = len(search.classes)
    yield fitted + screened if classes > 2 else screened + fitted
    passes = one_target.cost(classes) + class_pairs.cost(classes)
    check = "triggers for one source class or many targets"
    if classes > 2 and search.subject.budget.allows(check, passes, SEARCH_SECONDS, effort):
        yield from class_pairs.rounds(search, surveyed, hints)


def searched(search: TriggerSearch, hints: Sequence[Tensor], effort: float) -> Rounds | None:
    budget = search.subject.budget
    no_gradients = search.subject.encoder.lacks.get("gradients")
    passes = one_target.cost(len(search.classes))
    needed = -(-passes // budget.on_a_cpu.passes(_FITTING_SECONDS))
    # Between two classes a fitted trigger proves nothing by itself, so those models are screened too.
    if not no_gradients and not budget.is_large and needed == 1 and len(search.classes) > 2:
        return _fitted(search, hints, effort, []) if budget.allows("backdoor", passes, SEARCH_SECONDS, effort) else None
    if not budget.allows("backdoor", screening.COST, SEARCH_SECONDS, effort):
        return None
    screened = screening.candidates(search)
    if no_gradients:
        notices.skip("fitted triggers", f"the model was only screened with a bank of rough triggers, as {no_gradients}")
    elif needed > effort:
        notices.skip(
            "fitted triggers",
            "a model of this size is screened with a bank of rough triggers; "
            f"--effort {needed} fits some to every class",
        )
    else:
        return _fitted(search, hints, effort, screened)
    return iter([screened])
