"""The one judge of a repair from answers: whether labels from the pool that it did not train on show a gain.

A random sample or an audit speaks for the pool. Picks do not: they are mostly the model's errors, so any change mends
some of them, and what it breaks is among the rows that nobody picked. Each of those whose decision changes is therefore
charged as a new error, and none is credited as mended. So is each row of an audit that was left unanswered.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data.label_arrays import is_known
from sorespot.core.model import Subject
from sorespot.core.passes import Runner
from sorespot.core.passes.table import Column, Outputs
from sorespot.core.stats.paired import Tally
from sorespot.features.repair.answers import Rounds
from sorespot.features.repair.cost import gate_between, lost_classes
from sorespot.features.repair.parts import Part
from sorespot.features.repair.verdict import FEWEST_FAILURES, Outcome, Paired
from sorespot.features.repair.vetting import Vetting

FAULT = "errors in the field"
CHECK_THE_ANSWERS = "Check the answers against their inputs. If they are right, give --trust-answers."
_ANSWER_AN_AUDIT = "Answer an audit to judge by: `select --audit 300`."
_ANSWER_A_LARGER_AUDIT = "Answer a larger audit."
_NOT_BORNE_OUT = "the model's scores cannot tell that {} are right"
_POOL_SECONDS = 60
_ROWS_AT_ONCE = 256
_SHARPENINGS = (1, 1.25, 1.5, 2, 3, 4, 8)


@dataclass(frozen=True)
class Field:
    """What is known of the pool."""

    rounds: Rounds
    answers: Part
    """Those that a repair may learn from or be judged by."""
    unseen: np.ndarray
    """Their rows that have no copy in the clean data that is trained on."""
    audit: Part | None
    """Its answered rows."""
    answers_vetted: Vetting
    audit_vetted: Vetting

    @property
    def objection(self) -> str:
        return self.audit_vetted.objection or self.answers_vetted.objection

    @property
    def refusal(self) -> str:
        """Why nothing should be trained on these answers, if so."""
        for vetted in (self.audit_vetted, self.answers_vetted):
            if vetted.is_refused:
                return f"the answers seem to be wrong: {vetted.objection}. {CHECK_THE_ANSWERS}"
        return ""


@dataclass(frozen=True)
class Scored:
    """Labelled rows of the pool, with the logits of a repair that did not train on them."""

    subject: Subject
    part: Part
    logits: Tensor

    @classmethod
    def by(cls, mended: Subject, part: Part) -> "Scored":
        starts = range(0, len(part), _ROWS_AT_ONCE)
        batches = (part.source.read(part.rows[start : start + _ROWS_AT_ONCE]) for start in starts)
        return cls(mended, part, torch.cat([part.logits[:0], *(mended.logits(batch.x) for batch in batches)]))

    def __getitem__(self, at: np.ndarray) -> "Scored":
        return Scored(self.subject, self.part[at], self.logits[at])

    def _right(self, logits: Tensor) -> Tensor:
        head = self.subject.head
        return ~head.is_wrong(head.decide(logits), self.part.y) & logits.isfinite().all(1)

    @cached_property
    def paired(self) -> Paired:
        return Paired(self._right(self.part.logits), self._right(self.logits), self.part.clusters)

    @property
    def net_gain(self) -> int:
        return self.paired.rose - self.paired.fell

    def words(self, noun: str) -> str:
        return f"of {len(self.part):,} {noun}, {self.paired.rose} were mended and {self.paired.fell} broken"

    def lost_classes(self, allowed: float) -> str:
        part = self.part
        return lost_classes(gate_between(self.subject, part.logits, self.logits, part.y, part.clusters, allowed))


@dataclass(frozen=True)
class FieldCheck:
    """What a repaired copy makes of inputs from the pool that it was not trained on."""

    answers: Scored
    logits: Callable[[Outputs], Tensor]
    """Its logits for rows of the original's table."""
    column: Column
    """Of the table, which `logits` reads."""

    @classmethod
    def of(cls, mended: Subject, held_out: Part) -> "FieldCheck":
        return cls(Scored.by(mended, held_out), lambda batch: mended.logits(batch.x), "logits")


def weighted_rise(paired: Paired, weights: np.ndarray, charges: np.ndarray) -> bool:
    """Whether a rise stands where each row stands for `weights` rows of the pool, and `charges` more are broken.

    The weighted counts are scaled to the number of equal rows that would tell as much (Kish).
    """
    gains = weights * (paired.after.int() - paired.before.int()).cpu().numpy()
    if not gains.any() or paired.clusters.are_too_few:
        return False
    unit = float(np.square(gains).sum() / np.abs(gains).sum())
    fixed = float(gains[gains > 0].sum()) / unit
    regressed = float(-gains[gains < 0].sum()) / unit
    changed = fixed + regressed
    rows = max(float(weights.sum()) / unit, changed)
    tally = Tally(rows, changed, changed, fixed, regressed, design_effect=paired.clusters.design_effect(gains))
    return tally.rises_despite(charges / unit)


@dataclass(frozen=True)
class _Proof:
    """What one set of labels shows."""

    evidence: str = ""
    is_gain: bool = False
    lacks: str = ""
    """Where they show a gain that cannot count: what to do about it."""


@dataclass(frozen=True)
class FieldJudge:
    runner: Runner
    field: Field
    check: FieldCheck
    audit: Scored | None
    data: Part
    """DATA, on which the original's confidence is calibrated."""
    allowed: float

    @cached_property
    def answers(self) -> Scored:
        held_out = self.check.answers
        return held_out[np.isin(held_out.part.rows, self.field.unseen)]

    @cached_property
    def _labels(self) -> dict[str, Scored]:
        """All that judge the repair, by what they are called."""
        named = {"held-out answers": self.answers, "audited inputs": self.audit}
        return {noun: scored for noun, scored in named.items() if scored and len(scored.part)}

    @cached_property
    def _sharpening(self) -> float:
        """The inverse temperature that calibrates the model at home, where it does best. It never lowers confidence."""
        loss, data = self.runner.subject.head.loss, self.data
        return min(_SHARPENINGS, key=lambda factor: float(loss(factor * data.logits, data.y).mean()))

    def _changes(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """For unlabelled rows: whether the decision changes, and if so the chance that the old one was right."""
        head = self.runner.subject.head

        def measure(batch: Outputs) -> dict[str, Tensor]:
            changed = head.is_wrong(head.decide(self.check.logits(batch)), head.decide(batch.logits))
            return {"changed": changed, "charge": changed * head.confidence(self._sharpening * batch.logits)}

        pool = self.field.answers.source
        return self.runner.local.measure(pool, measure, "checking the pool", rows, column=self.check.column)

    def _rest_of_the_pool(self) -> tuple[int, np.ndarray]:
        """How many of its unlabelled decisions change, and charges that add up to how many of those were right."""
        unanswered = np.flatnonzero(~is_known(self.field.rounds.answers.y))
        if not len(unanswered):
            return 0, np.zeros(0)
        room = self.runner.subject.budget.inputs("changes in the pool", len(unanswered), _POOL_SECONDS, least=500)
        found = self._changes(self.runner.sample(self.field.answers.source, room, "changes", unanswered))
        scale = len(unanswered) / room
        # A sample that shows no change does not prove that there is none.
        unseen_change = [1] if room < len(unanswered) else []
        return round(scale * found["changed"].sum()), scale * np.append(found["charge"], unseen_change)

    def _by_the_audit(self) -> _Proof:
        """An audit leans towards hard inputs, so each row is weighted back by its chance of being drawn."""
        if self.audit is None or self.audit.paired.direction <= 0:
            return _Proof()
        weights = self.field.rounds.audit_weights
        if not weights[self.audit.part.rows].any():
            advice = "Give the run that drew the audit with --from."
            return _Proof("how the audit was drawn is not known", lacks=advice)
        unanswered, charges = self.field.rounds.unanswered_audit, np.zeros(0)
        if len(unanswered):
            found = self._changes(unanswered)
            charges = found["charge"] * weights[found["row"]]
        if weighted_rise(self.audit.paired, weights[self.audit.part.rows], charges):
            return _vouched(self.field.audit_vetted, "the audit's answers")
        if charges.any():
            evidence = f"{np.count_nonzero(charges):,} unanswered inputs of the audit change class"
            return _Proof(evidence, lacks="Answer the rest of the audit.")
        return _Proof("weighted back to the pool, that is no sure gain", lacks=_ANSWER_A_LARGER_AUDIT)

    def _by_the_answers(self) -> _Proof:
        paired = self.answers.paired
        if not paired.size or paired.direction <= 0:
            return _Proof()
        if self.field.rounds.at_random:
            changed, charges = 0, np.zeros(0)
        else:
            changed, charges = self._rest_of_the_pool()
            charges *= paired.size / len(self.field.rounds.answers.rows)
        if not weighted_rise(paired, np.ones(paired.size), charges):
            evidence = f"{changed:,} unlabelled inputs change class, which counts as {charges.sum():,.0f} more broken"
            advice = _ANSWER_A_LARGER_AUDIT if self.audit else _ANSWER_AN_AUDIT
            return _Proof(evidence if changed else "they are too few clusters to tell", lacks=advice)
        if changed:
            notices.skip(
                "accuracy on the pool",
                "it needs an answered audit. The gain is on picks, less the harm that the model's own confidence "
                f"implies for the {changed:,} unlabelled inputs that change class; whether those are right is unknown",
            )
        return _vouched(self.field.answers_vetted, "the answers")

    def _proof(self) -> _Proof:
        """The audit is asked first, since charging the picks takes a pass over the pool."""
        by_audit = self._by_the_audit()
        if by_audit.is_gain:
            return by_audit
        by_answers = self._by_the_answers()
        return by_answers if by_answers.is_gain or not by_audit.lacks else by_audit

    def _lost_classes(self) -> str:
        """Picks are no fair sample of a class."""
        samples = [self.audit, self.answers if self.field.rounds.at_random else None]
        lost = (sample.lost_classes(self.allowed) for sample in samples if sample and len(sample.part))
        return next(filter(None, lost), "")

    def _doubt(self, proof: _Proof) -> _Proof | None:
        """Why the labels cannot be taken at their word, if so."""
        field = self.field
        if field.objection:
            return _Proof(field.objection, lacks=CHECK_THE_ANSWERS)
        if not field.answers_vetted.is_borne_out and not field.audit_vetted.is_borne_out:
            advice = f"{CHECK_THE_ANSWERS} An audit is easier to check than picks: `select --audit 300`."
            return _Proof(_NOT_BORNE_OUT.format("the answers"), lacks=CHECK_THE_ANSWERS if self.audit else advice)
        if lost := self._lost_classes():
            return _Proof(lost, lacks="Label more of that in the pool.")
        return proof if proof.lacks else None

    def outcome(self, on_mutants: Paired, is_only_fault: bool) -> Outcome:
        """Where nothing else was mended, a model that breaks more labels than it mends is not worth writing."""
        labels = list(self._labels.values())
        evidence = "; ".join(scored.words(noun) for noun, scored in self._labels.items()) or "no answer was held out"
        is_net_loss = sum(scored.net_gain for scored in labels) < 0
        if any(scored.paired.direction < 0 for scored in labels) or (is_net_loss and is_only_fault):
            return Outcome(FAULT, "failed", evidence, "Check the answers for mistakes, and label another round.")
        proof = self._proof()
        if on_mutants.direction < 0:
            if self.audit is None and not proof.is_gain:
                advice = f"Mutants only stand in for the pool. {_ANSWER_AN_AUDIT}"
                return Outcome(FAULT, "failed", on_mutants.words("mutated_accuracy"), advice)
            notices.warn(f"the repaired model does worse on mutants of DATA: {on_mutants.words('mutated_accuracy')}.")
        if doubt := self._doubt(proof):
            return Outcome(FAULT, "unconfirmed", f"{evidence}; but {doubt.evidence}", doubt.lacks)
        if proof.is_gain:
            return Outcome(FAULT, "better", evidence)
        errors = sum(int((~scored.paired.before).sum()) for scored in labels)
        advice = "Label another round of `select`, with --audit to judge by."
        is_open = errors < FEWEST_FAILURES and not is_net_loss
        return Outcome(FAULT, "inconclusive" if is_open else "unchanged", evidence, advice)


def _vouched(vetted: Vetting, noun: str) -> _Proof:
    """A gain on labels that may be wrong is no gain."""
    if vetted.is_borne_out:
        return _Proof(is_gain=True)
    return _Proof(_NOT_BORNE_OUT.format(noun), lacks=CHECK_THE_ANSWERS)
