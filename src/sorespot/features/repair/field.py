"""The judge of a repair for a pool: whether labels from the pool that it did not train on show a gain.

The held-out part speaks for the pool, by the gate of `diff`: only inputs whose answer changed need a label, and each
one that lacks it may be a new error. An audit speaks for the pool too, once it is weighted back.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sorespot.core.costs import MistakeCosts
from sorespot.core.data.label_arrays import UNLABELLED, equal, is_answered, is_known
from sorespot.core.errors import count
from sorespot.core.gate import Gate
from sorespot.core.model import Subject
from sorespot.core.stats.paired import Tally
from sorespot.core.stats.rates import rate_of
from sorespot.features.repair.cost import gate_between, lost_classes
from sorespot.features.repair.parts import Part
from sorespot.features.repair.pool import Pool
from sorespot.features.repair.verdict import FEWEST_FAILURES, Outcome, Paired

FAULT = "errors in the field"
CHECK_THE_ANSWERS = "Check the answers against their inputs. If they are right, give --trust-answers."
_NOT_BORNE_OUT = "the model's scores cannot tell that the answers are right"
_ROWS_AT_ONCE = 256
_MOST_ASKED = 40  # labels. Where they leave it open, `diff` asks for more


def _logits(subject: Subject, part: Part) -> Tensor:
    batches = part.source.batches(part.rows, _ROWS_AT_ONCE)
    return torch.cat([part.logits[:0], *(subject.logits(batch.x) for batch in batches)])


@dataclass(frozen=True)
class Scored:
    """Rows of the pool, with the logits of a repair that did not train on them."""

    original: Subject
    mended: Subject
    part: Part
    logits: Tensor

    @classmethod
    def by(cls, original: Subject, mended: Subject, part: Part) -> "Scored":
        return cls(original, mended, part, _logits(mended, part))

    def __getitem__(self, at: np.ndarray) -> "Scored":
        return replace(self, part=self.part[at], logits=self.logits[at])

    @cached_property
    def y(self) -> np.ndarray:
        return self.part.y.cpu().numpy()

    @cached_property
    def answers(self) -> tuple[Tensor, Tensor]:
        """The original's, and the repair's."""
        return self.original.head.decide(self.part.logits), self.mended.head.decide(self.logits)

    @cached_property
    def is_changed(self) -> np.ndarray:
        return (self.original.head.is_wrong(*self.answers) | ~self.logits.isfinite().all(1)).cpu().numpy()

    @property
    def answered(self) -> "Scored":
        return self[is_answered(self.y)]

    @cached_property
    def paired(self) -> Paired:
        before, after = (~self.original.head.is_wrong(answer, self.part.y) for answer in self.answers)
        return Paired(before, after & self.logits.isfinite().all(1), self.part.clusters)

    def gains(self, costs: MistakeCosts | None) -> np.ndarray:
        """For answered rows: what the repair saves on each."""
        gains = (self.paired.after.int() - self.paired.before.int()).cpu().numpy()
        return np.asarray(gains * costs.of(self.y) if costs else gains)

    def words(self, noun: str) -> str:
        return f"of {len(self.part):,} {noun}, {self.paired.rose} were mended and {self.paired.fell} broken"

    def gate(self, tolerance: float, costs: MistakeCosts | None, turns: np.ndarray | None = None) -> Gate:
        sides = (self.original, self.part.logits), (self.mended, self.logits)
        return gate_between(*sides, self.part.y, self.part.clusters, tolerance, costs, turns)


def weighted_rise(gains: np.ndarray, weights: np.ndarray, charges: np.ndarray, paired: Paired) -> bool:
    """Whether a rise stands where each row stands for `weights` rows of the pool, and `charges` more are broken.

    The weighted counts are scaled to the number of equal rows that would tell as much (Kish).
    """
    gains = weights * gains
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
class FieldJudge:
    pool: Pool
    original: Subject
    mended: Subject
    allowed: float
    costs: MistakeCosts | None
    turns: np.ndarray
    """For each row of the pool: the random order in which `diff` asks for labels."""

    @cached_property
    def held(self) -> Scored | None:
        return Scored.by(self.original, self.mended, self.pool.held) if self.pool.held else None

    @cached_property
    def audit(self) -> Scored | None:
        return Scored.by(self.original, self.mended, self.pool.audit) if self.pool.audit else None

    @cached_property
    def answers(self) -> Scored | None:
        """The held-out ones, less an audit's."""
        if not self.held:
            return None
        answered = self.held.answered
        answered = answered[~np.isin(answered.part.rows, self.pool.rounds.reserved)]
        return answered if len(answered.part) else None

    @property
    def _labels(self) -> dict[str, Scored]:
        """All that judge the repair, by what they are called."""
        named = {"held-out answers": self.answers, "audited inputs": self.audit}
        return {noun: scored for noun, scored in named.items() if scored}

    @cached_property
    def _gate(self) -> Gate | None:
        """On the held-out part, or on the random sample of it that is answered."""
        sample = self.answers if self.pool.rounds.at_random else self.held
        if sample is None:
            return None
        return replace(sample.gate(self.allowed, self.costs, self.turns[sample.part.rows]), wants_gain=True)

    @cached_property
    def unlabelled_changes(self) -> np.ndarray:
        """The held-out rows whose label would tell, in the order to ask."""
        if not self.held:
            return np.zeros(0, int)
        rows = self.held.part.rows[self.held.is_changed & equal(self.held.y, UNLABELLED)]
        return np.asarray(rows[np.argsort(self.turns[rows], kind="stable")])

    @property
    def asked(self) -> np.ndarray:
        return self.unlabelled_changes[:_MOST_ASKED]

    @property
    def most_changed(self) -> float:
        """The share of the pool's answers that change, at most. No fall in its accuracy can be larger."""
        if not self.held or self.held.part.clusters.are_too_few:
            return 1.0
        return rate_of(self.held.is_changed, self.held.part.clusters).high

    @cached_property
    def guess(self) -> float | None:
        """The gain on a held-out input, by its label or else by the teacher's belief. It proves nothing."""
        if not self.held or not self.pool.teacher:
            return None
        held = self.held
        truth = self.pool.teacher.belief(held.part.rows, len(self.original.classes.names))
        truth[is_answered(held.y)] = 0
        truth[is_known(held.y), held.y[is_known(held.y)]] = 1
        if self.costs:
            truth *= torch.from_numpy(self.costs.by_class / self.costs.cheapest).float()
        before, after = (truth.gather(1, answer.cpu()[:, None]) for answer in held.answers)
        return float((after - before).mean())

    def _audit_charges(self) -> np.ndarray:
        """Each row of the audit that was left unanswered, and whose answer changed, counts as broken."""
        rounds = self.pool.rounds
        if not len(rounds.unanswered_audit):
            return np.zeros(0)
        batch = rounds.audited.source.read(rounds.unanswered_audit)
        changed = self.original.head.is_wrong(self.original.predict(batch.x), self.mended.predict(batch.x))
        highest_cost = self.costs.by_class.max() if self.costs else 1
        return np.asarray(highest_cost * rounds.audit_weights[batch.rows[changed.cpu().numpy()]])

    @property
    def _stands_apart(self) -> bool:
        """Whether it learnt from no answer. Then it cannot share the mistakes of those that judge it."""
        return self.pool.lesson is None or not self.pool.lesson.is_answer.any()

    def _audit_shows_a_gain(self) -> bool:
        """An audit leans towards hard inputs, so each row is weighted back by its chance of being drawn."""
        if self.audit is None or not (self._stands_apart or self.pool.vetted.audit.is_borne_out):
            return False
        weights = self.pool.rounds.audit_weights[self.audit.part.rows]
        return weighted_rise(self.audit.gains(self.costs), weights, self._audit_charges(), self.audit.paired)

    def _lost_classes(self) -> str:
        """By the samples; or by the held-out part, where the class is lost whatever its unlabelled inputs are."""
        samples = [self.audit, self.answers if self.pool.rounds.at_random else None]
        gates = [sample.gate(self.allowed, self.costs) for sample in samples if sample]
        if self._gate and self._gate.lost:
            gates.append(self._gate)
        return next(filter(None, map(lost_classes, gates)), "")

    def _doubt(self) -> tuple[str, str] | None:
        """What no further label from the held-out part can settle, and what to do about it."""
        vetted = self.pool.vetted
        if not self._stands_apart and (vetted.objection or vetted.is_doubted):
            return vetted.objection or _NOT_BORNE_OUT, CHECK_THE_ANSWERS
        if lost := self._lost_classes():
            return lost, "Label more of that in the pool."
        return None

    def _evidence(self) -> str:
        found = [scored.words(noun) for noun, scored in self._labels.items()]
        if self.held:
            found.append(
                f"{self.held.is_changed.sum():,} of {len(self.held.part):,} held-out inputs change their answer"
            )
        return "; ".join(found) or "no input of the pool could be held out"

    def _is_harmful(self, is_only_fault: bool) -> bool:
        """Where nothing else was mended, a model that seems to break more than it mends is not worth writing."""
        labels = list(self._labels.values())
        if not self.costs and any(scored.paired.direction < 0 for scored in labels):
            return True
        is_net_loss = sum(scored.gains(self.costs).sum() for scored in labels) < 0
        return is_only_fault and (is_net_loss or (self.guess or 0) < 0)

    def outcome(self, is_only_fault: bool) -> Outcome:
        evidence = self._evidence()
        is_vouched = self._stands_apart or self.pool.vetted.is_borne_out
        by_gate = self._gate is not None and self._gate.passed and is_vouched
        is_gain = by_gate or self._audit_shows_a_gain()
        if not is_gain and self._is_harmful(is_only_fault):
            advice = "Check any answers for mistakes, and label a round of `select`."
            return Outcome(FAULT, "failed", f"it seems to break more than it mends: {evidence}", advice)
        if doubt := self._doubt():
            return Outcome(FAULT, "unconfirmed", f"{evidence}; but {doubt[0]}", doubt[1])
        if is_gain:
            return Outcome(FAULT, "better", evidence)
        errors = sum(int((~scored.paired.before).sum()) for scored in self._labels.values())
        # Beside another fault, one that few inputs can show may stay open. DATA must then rule the cost out.
        may_stay_open = not is_only_fault and errors + len(self.unlabelled_changes) < FEWEST_FAILURES
        if len(self.asked) and not may_stay_open:
            advice = f"Label the {count(len(self.asked), 'input')} of selection.csv to decide."
            return Outcome(FAULT, "unproven", evidence, advice)
        if self._gate and self._gate.passed:
            return Outcome(FAULT, "unconfirmed", f"{evidence}; but {_NOT_BORNE_OUT}", CHECK_THE_ANSWERS)
        advice = "Give a larger pool, or label another round of `select`."
        return Outcome(FAULT, "inconclusive" if errors < FEWEST_FAILURES else "unchanged", evidence, advice)
