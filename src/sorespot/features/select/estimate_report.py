"""The report of an estimate of accuracy."""

from dataclasses import dataclass

from sorespot.core.errors import count
from sorespot.core.runs.report import Next, Report
from sorespot.core.stats.rates import Rate

_LEAST_FALL = 2  # points, within which a guess shows no fall


@dataclass(frozen=True)
class Audited:
    """The accuracy, with its 95% interval, and how many audit rows stand behind it."""

    accuracy: float
    low: float
    high: float
    answered: int
    unanswered: int


def others_note(others: int, answers: int, share: Rate | None) -> str:
    text = f"{others:,} of the {count(answers, 'answer')} are `_other`. They count as errors that no repair mends."
    return text + (" They are about {:.0%} of the pool ({:.0%} to {:.0%}).".format(*share) if share else "")


def fall_words(guess: float, reference_accuracy: float | None) -> str:
    """The rest of a sentence about the guess."""
    if reference_accuracy is None:
        return ""
    fall = round(100 * (reference_accuracy - guess))
    moved = f"a fall of about {fall} points from" if fall > _LEAST_FALL else "no clear fall from"
    return f", {moved} {reference_accuracy:.1%} on the reference"


def estimate_report(
    guess: float,
    reference_accuracy: float | None,
    pool_size: int,
    audited: Audited | None,
    step: Next,
    notes: list[str],
) -> Report:
    guessed = (f"{guess:.1%}", f"the ranker's guess at the accuracy on {pool_size:,} inputs")
    if audited is None:
        caveat = "It has no guarantee, and can be far off on unfamiliar inputs. An answered audit gives an interval."
        fall = fall_words(guess, reference_accuracy)
        verdict = f"Accuracy on the pool may be about {guess:.1%}{fall}. This is only a guess."
        return Report(verdict, notes=[caveat, *notes], figures=[guessed], next=step)
    low = f"{audited.low:.1%}"
    high = f"{audited.high:.1%}"
    widened = f"It is widened for {count(audited.unanswered, 'unanswered audit row')}; label those to narrow it."
    if audited.unanswered:
        notes = [widened, *notes]
    return Report(
        f"Accuracy on the pool is {audited.accuracy:.1%}, and between {low} and {high} with 95% confidence.",
        notes=notes,
        figures=[(f"{low}–{high}", f"95% interval, from {audited.answered} audit answers"), guessed],
        next=step,
    )
