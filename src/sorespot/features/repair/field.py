"""Whether answers mended the field, where they cannot say so alone.

Picks are mostly the model's errors, so any change mends some of them, and what it breaks is among the rows that nobody
picked. Each of those whose decision changes is therefore charged as a new error, and none is credited as mended.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data.label_arrays import is_known
from sorespot.core.data.labelled import Labelled
from sorespot.core.passes import Runner
from sorespot.core.passes.table import Outputs
from sorespot.features.repair.parts import Part
from sorespot.features.repair.verdict import FEWEST_FAILURES, Outcome, Paired

FAULT = "errors in the field"
_POOL_SECONDS = 60
_SHARPENINGS = (1, 1.25, 1.5, 2, 3, 4, 8)


@dataclass(frozen=True)
class Field:
    answers: Labelled
    admitted: Part
    """The answers that may be trained on."""
    at_random: bool
    """Whether they are a random sample of the pool, and so speak for it."""


@dataclass(frozen=True)
class FieldCheck:
    """What a repaired copy makes of inputs from the pool that it was not trained on."""

    answers: Paired
    logits: Callable[[Outputs], Tensor]
    """Its logits for rows of the original's table."""


def _sharpening(runner: Runner, clean: Sequence[Part]) -> float:
    """The inverse temperature that calibrates the model at home, where it does best. It never lowers confidence."""
    logits, y = torch.cat([part.logits for part in clean]), torch.cat([part.y for part in clean])
    return min(_SHARPENINGS, key=lambda factor: float(runner.subject.head.loss(factor * logits, y).mean()))


def _unanswered_changes(
    runner: Runner, field: Field, in_pool: FieldCheck, clean: Sequence[Part]
) -> tuple[int, np.ndarray]:
    """How many of the pool's other decisions change, and charges that add up to how many of those were right."""
    head, pool, unanswered = runner.subject.head, field.answers.source, np.flatnonzero(~is_known(field.answers.y))
    if not len(unanswered):
        return 0, np.zeros(0)
    room = runner.subject.budget.inputs("changes in the pool", len(unanswered), _POOL_SECONDS, least=500)
    sharpening = _sharpening(runner, clean)

    def changes(batch: Outputs) -> dict[str, Tensor]:
        changed = head.is_wrong(head.decide(in_pool.logits(batch)), head.decide(batch.logits))
        return {"changed": changed, "charge": changed * head.confidence(sharpening * batch.logits)}

    rows = runner.sample(pool, room, "changes", unanswered)
    found, scale = runner.measure(pool, changes, "checking the pool", rows, column="embedding"), len(unanswered) / room
    # A sample that shows no change does not prove that there is none.
    return round(scale * found["changed"].sum()), scale * np.append(found["charge"], scale > 1)


def field_outcome(
    runner: Runner, field: Field, in_pool: FieldCheck, clean: Sequence[Part], others: Mapping[str, Paired]
) -> Outcome:
    """Of the `others`, the audit can show a gain or a loss. Where nothing shows a gain, mutants can show a loss."""
    answers, audit = in_pool.answers, others.get("audit_accuracy")
    evidence = f"of {len(answers.before):,} held-out answers, {answers.rose} were mended and {answers.fell} broken"
    charges = np.zeros(0)
    if not field.at_random:
        changed, charges = _unanswered_changes(runner, field, in_pool, clean)
        charges *= len(answers.before) / len(field.answers.rows)
        evidence += f"; {changed:,} unlabelled inputs change class, which counts as {charges.sum():,.0f} more broken"
        if audit is None:
            notices.skip(
                "accuracy on the pool",
                "it needs an answered audit. The gain is on picks, less the harm that the model's own confidence "
                f"implies for the {changed:,} unlabelled inputs that change class; whether those are right is unknown",
            )
    if audit:
        evidence += f"; {audit.words('audit_accuracy')}"
    is_better = answers.tally.rises_despite(charges) or bool(audit and audit.direction > 0)
    for name, paired in {"answer_accuracy": answers, **others}.items():
        if paired.direction >= 0:
            continue
        if name != "mutated_accuracy":
            return Outcome(FAULT, "failed", paired.words(name), "Check the answers for mistakes, and give more DATA.")
        if audit is None and not is_better:
            advice = "Mutants only stand in for the pool. Answer an audit to judge by: `select --audit 300`."
            return Outcome(FAULT, "failed", paired.words(name), advice)
        notices.warn(f"the repaired model does worse on mutants of DATA: {paired.words(name)}.")
    if is_better:
        return Outcome(FAULT, "better", evidence)
    advice = "Label another round of `select`."
    if answers.direction > 0:
        advice = "The picks alone cannot show that the rest of the pool gains. Answer an audit: `select --audit 300`."
    return Outcome(
        FAULT, "inconclusive" if int((~answers.before).sum()) < FEWEST_FAILURES else "unchanged", evidence, advice
    )
