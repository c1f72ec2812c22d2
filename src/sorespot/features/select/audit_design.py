"""What a selection keeps about its audit, and how that becomes a sample once it is answered."""

from collections.abc import Mapping

import numpy as np
from pydantic import BaseModel, ValidationError

from sorespot.core import store
from sorespot.core.data import Source
from sorespot.core.data.answers import with_answers
from sorespot.core.data.classes import Classes
from sorespot.core.data.ids import has_digest
from sorespot.core.data.label_arrays import OTHER, UNSURE, Label, equal
from sorespot.core.errors import InputError
from sorespot.core.model import Subject
from sorespot.core.runs.folder import Run
from sorespot.core.runs.reserved import DESIGN
from sorespot.core.stats import audit
from sorespot.core.stats.rates import Rate, wilson
from sorespot.features.select.ranking import Ranking

_MOST_UNANSWERED = 0.002  # of the pool; with more of the top unanswered, counting it exactly would widen the interval


class Rows(BaseModel):
    row: list[int]
    predicted: list[int]
    risk: list[float]
    probability: list[float]

    def wrong(self, y: np.ndarray, classes: Classes) -> np.ndarray:
        """1 where the model erred, 0 where not, and NaN without an answer. `y` is for the whole pool."""
        differ = [label != answer for label, answer in zip(classes.as_numbers(y[self.row]), self.predicted)]
        return np.where(equal(y[self.row], UNSURE), np.nan, differ)


class Design(BaseModel):
    """Frozen at the draw: a ranker refitted on the audit's own answers would bias the estimate."""

    pool_ids: str
    pool_size: int
    known_errors: int
    total_risk: float
    surprise: tuple[float, float]
    drawn: Rows
    digests: list[str]
    top: Rows
    """The head of the ranking, fixed before the draw. Once all are answered, they are counted exactly."""

    def sample(self, y: np.ndarray, classes: Classes) -> audit.Sample | None:
        """The audit with its answers. None where it has none."""
        risk = np.array(self.drawn.risk)
        inclusion = np.array(self.drawn.probability)
        wrong = self.drawn.wrong(y, classes)
        if np.isnan(wrong).all():
            return None
        expected = self.known_errors + self.total_risk
        unknown = 0
        kept = np.ones(len(risk), bool)
        top_wrong = self.top.wrong(y, classes)
        is_unanswered = np.isnan(top_wrong)
        if is_unanswered.sum() <= _MOST_UNANSWERED * self.pool_size and not is_unanswered.all():
            expected += np.nansum(top_wrong) - sum(self.top.risk)
            unknown = int(is_unanswered.sum())
            kept = ~np.isin(self.drawn.row, self.top.row)
        rows = frozenset(np.array(self.drawn.row)[kept].tolist())
        return audit.Sample(expected, unknown, risk[kept], inclusion[kept], wrong[kept], self.surprise, rows)

    def share_of_others(self, y: np.ndarray, size: int) -> Rate | None:
        """The share of the pool that is of no class. Answers count as they are, and the audit stands for the rest."""
        rows = np.array(self.drawn.row)
        is_answered = ~equal(y, UNSURE)
        is_used = is_answered[rows]
        if is_answered[self.top.row].all():  # then the top is counted exactly, and stands for no other row
            is_used &= ~np.isin(rows, self.top.row)
        if not is_used.any():
            return None
        weights = 1 / np.array(self.drawn.probability)[is_used]
        share = np.average(equal(y[rows[is_used]], OTHER), weights=weights)
        effective_size = weights.sum() ** 2 / (weights @ weights)
        known = equal(y, OTHER).sum()
        rest = size - is_answered.sum()
        return Rate(
            *(float(known + rest * rate) / size for rate in (share, *wilson(share * effective_size, effective_size)))
        )


def ids_fingerprint(pool: Source) -> str:
    return store.fingerprint("\n".join(pool.ids).encode(errors="replace"))


def design_audit(
    pool: Source,
    classes: Classes,
    ranking: Ranking,
    risk: np.ndarray,
    answers: Mapping[int, Label],
    top: np.ndarray,
    count: int,
    seed: int,
) -> Design:
    """Draw `count` unanswered rows by their `risk`. That is for each entry of the ranking, and `top` lists entries."""
    labels = with_answers(classes.blank(len(pool), UNSURE), answers)[ranking.rows]
    known = ~equal(labels, UNSURE)
    frame = np.flatnonzero(~known)
    if not len(frame):
        raise InputError("every row of the pool is answered, so there is nothing to audit. Leave out --audit.")
    inclusion = np.zeros(len(risk))
    inclusion[frame] = audit.probabilities(risk[frame], min(count, len(frame)))
    generator = np.random.default_rng([seed % 2**32, len(frame)])
    drawn = frame[audit.draw(audit.strata(risk[frame], inclusion[frame]), inclusion[frame], generator)]

    def rows(entries: np.ndarray) -> Rows:
        columns = {"row": ranking.rows, "risk": risk, "probability": inclusion}
        predicted = classes.as_numbers(ranking.predicted[entries])
        return Rows(predicted=predicted, **{name: values[entries].tolist() for name, values in columns.items()})

    return Design(
        pool_ids=ids_fingerprint(pool),
        pool_size=len(ranking.rows),
        known_errors=int((known & ~equal(labels, ranking.predicted)).sum()),
        total_risk=float(risk[frame].sum()),
        surprise=audit.surprise_weights(risk[frame], inclusion[frame]),
        drawn=rows(drawn),
        digests=[pool.digest(row) for row in ranking.rows[drawn].tolist()],
        top=rows(top),
    )


def read_design(run: Run, pool: Source, subject: Subject) -> Design | None:
    """The audit that a run drew, if any. One for another model or pool is refused."""
    if not run.summary.get("audited"):
        return None
    try:
        design = Design.model_validate(run.json(DESIGN))
    except ValidationError as error:
        raise InputError(f"{run.folder / DESIGN}: is damaged. Restore it, or draw a new audit.") from error
    if not run.is_of(subject):
        raise InputError(f"{run.folder}: its audit was drawn for another model. Give that one, or draw a new audit.")
    are_unchanged = (has_digest(pool, row, digest) for row, digest in zip(design.drawn.row, design.digests))
    if design.pool_ids != ids_fingerprint(pool) or not all(are_unchanged):
        raise InputError(
            f"{run.folder}: its audit was drawn from other inputs than {pool.name} now holds. "
            "Give the pool as it was, or draw a new audit."
        )
    return design
