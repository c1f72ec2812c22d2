"""Whether a card suits its model and data. `check` reports it, `init` mends by it, and `diagnose` insists on it."""

import numpy as np

from sorespot.core.data import Source
from sorespot.core.passes import Outputs, Runner
from sorespot.core.preflight.trials import Problem, card_problems

__all__ = ["Problem", "examined"]

_MOST_INPUTS = 1000


def examined(
    runner: Runner,
    source: Source,
    use_labels: bool = True,
    guessed: bool = False,
    renamed: bool = False,
    cured: Problem | None = None,
) -> tuple[float | None, int, list[Problem]]:
    """On a sample: the accuracy if there are labels, the sample's size, and what seems wrong with the card.

    Without `use_labels` the inputs are a pool, which may be unlike the training data and says nothing of the card.
    `cured` is the problem of the same source that the card was last mended of, whose trial spares a pass.
    """
    subject = runner.subject
    y = source.labels(subject.classes) if use_labels else np.full(len(source), -1)
    among = np.flatnonzero(y >= 0) if (y >= 0).any() else None
    wanted = min(_MOST_INPUTS, len(source) if among is None else len(among))
    size = subject.budget.inputs("sample of the check", wanted, 3, least=48, megabytes=256)
    _, first_rows, groups = np.unique(y, return_index=True, return_inverse=True)
    rows = runner.sample(source, size, "check", among, first_rows.argsort().argsort()[groups])  # in any class order
    if cured and cured.logits is not None and len(cured.logits) == len(rows) and cured.logits.isfinite().all():
        seen = Outputs(subject, source, runner.seed, rows, cured.logits, cured.logits)
    else:
        seen = runner.table(source).read(subject, source, rows)
    problems = []
    if failed := [row for row in rows.tolist() if source.skipped.get(row, "").startswith("the model")]:
        message = (
            f'the model has no answer to {len(failed)} of the {len(rows)} inputs tried. "{source.ids[failed[0]]}" '
            f"is one: {source.skipped[failed[0]].rstrip('.')}. Check those inputs, and the card's mean and std."
        )
        problems.append(Problem("nan", message))
    elif not len(seen.rows):
        raise source.nothing_readable()
    if not use_labels or not len(seen.rows):
        return None, len(seen.rows), problems
    known = None if among is None else y[seen.rows]
    accuracy = None if known is None else float((subject.head.decide(seen.logits).cpu().numpy() == known).mean())
    return accuracy, len(seen.rows), card_problems(subject, seen.x, seen.logits, known, guessed, renamed) + problems
