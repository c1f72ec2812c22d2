"""Whether a card suits its model and data. `check` reports it, `init` mends by it, and `diagnose` insists on it."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.data.label_arrays import UNLABELLED, is_known, label_groups
from sorespot.core.data.trials import speakers_of
from sorespot.core.errors import first_few
from sorespot.core.model import Subject
from sorespot.core.passes import Outputs, Runner
from sorespot.core.preflight.contest import HEAT, contest
from sorespot.core.preflight.front_ends import audio_alternatives
from sorespot.core.preflight.judges import Judge, OfClasses, OfLabels, OfSpeakers
from sorespot.core.preflight.other_tasks import at_chance, by_speaker, label_order, wrong_threshold
from sorespot.core.preflight.trials import Problem, by_batch_norm, card_problems
from sorespot.core.stats.thresholds import Sweep

__all__ = ["Finding", "Problem", "examined", "judged_sample"]

_MOST_INPUTS = 1000
_FEWEST_TRIED = {False: 4, True: 6}
"""Of the alternatives to an [image] that is stated, and to one that is guessed. The commonest come first."""


class Finding(NamedTuple):
    accuracy: float | None
    """Where there are labels. An embedding model has `eer` instead."""
    size: int
    """Of the sample."""
    problems: list[Problem]
    eer: float | None = None
    threshold: float | None = None
    """At the equal error rate, over all pairs of the sample."""

    @property
    def is_scored(self) -> bool:
        return self.accuracy is not None or self.eer is not None


def examined(
    runner: Runner,
    source: Source,
    use_labels: bool = True,
    guessed: bool = False,
    renamed: bool = False,
    cured: Problem | None = None,
) -> Finding:
    """How the model does on a sample, and what seems wrong with the card.

    Without `use_labels` the inputs are a pool, which may be unlike the training data and says nothing of the card.
    `cured` is the problem of the same source that the card was last mended of, whose trial spares a pass.
    """
    threshold, compares, source = runner.subject.card.threshold, runner.subject.compares, source.single
    subject = runner.subject.single
    y = np.full(len(source), UNLABELLED)
    if use_labels:
        y = speakers_of(source)[0] if compares else source.labels(subject.classes)
    rows = _sample(runner, source, y)
    if cured and cured.logits is not None and len(cured.logits) == len(rows) and cured.logits.isfinite().all():
        seen = Outputs(subject, source, runner.seed, rows, cured.logits, cured.logits)
    else:
        seen = replace(runner, subject=subject).table(source).read(subject, source, np.sort(rows))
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
        return Finding(None, len(seen.rows), problems)
    if not is_known(y).any():
        if subject.card.features:
            notices.skip("features", "they can be tried only on labelled clips")
        found = Finding(None, len(seen.rows), card_problems(subject, seen.x, seen.logits, None, guessed))
    elif compares:
        order = torch.from_numpy(seen.rows.searchsorted(rows[np.isin(rows, seen.rows)]))
        assert not isinstance(threshold, tuple | dict)
        found = _of_speakers(subject, seen.x[order], seen.logits.cpu()[order], y[seen.rows][order], guessed, threshold)
    else:
        found = _of_classes(subject, seen.x, seen.logits, torch.from_numpy(y[seen.rows]), guessed, renamed)
    return found._replace(problems=found.problems + problems)


def judged_sample(runner: Runner, source: Source) -> tuple[np.ndarray, Callable[[np.ndarray], Judge]]:
    """Labelled rows of which every start is a fair sample, and the judge of the answers to any of them."""
    subject = runner.subject.single
    y = speakers_of(source)[0] if runner.subject.compares else source.labels(subject.classes)
    rows = _sample(runner, source, y)
    if runner.subject.compares:
        return rows, lambda rows: OfSpeakers(y[rows])
    rows = np.random.default_rng(0).permutation(rows)
    if subject.card.task == "multi-label":
        return rows, lambda rows: OfLabels(y[rows])
    return rows, lambda rows: OfClasses(y[rows], subject.head)


def _sample(runner: Runner, source: Source, y: np.ndarray) -> np.ndarray:
    among = np.flatnonzero(is_known(y)) if is_known(y).any() else None
    wanted = min(_MOST_INPUTS, len(source) if among is None else len(among))
    size = runner.subject.single.budget.inputs("sample of the check", wanted, 3, least=48, megabytes=256)
    if runner.subject.compares and among is not None:
        return by_speaker(y, size, runner.seed)
    _, first_rows, groups = np.unique(label_groups(y), return_index=True, return_inverse=True)
    return runner.sample(source, size, "check", among, first_rows.argsort().argsort()[groups])  # in any class order


def _wrong_inputs(subject: Subject, x: Tensor, logits: Tensor, judge: Judge, guessed: bool) -> Problem | None:
    if subject.card.image:
        problems, entrants = by_batch_norm(subject, subject.card.image, x, guessed)
        if problems:
            return problems[0]
        most = max(_FEWEST_TRIED[guessed], subject.budget.passes(6) // HEAT)
        if untried := [other.name for other in entrants[most:]]:
            notices.skip("normalisation", f"for a model of this size, {first_few(untried, 3)} were not tried")
        return contest(subject, x, logits, judge, entrants[:most], guessed)
    has_short_clips = bool(subject.medium.support(x).mean() < 0.95)
    return contest(subject, x, logits, judge, list(audio_alternatives(subject.card, has_short_clips)), guessed)


def _short(threshold: float, spread: float) -> float:
    """With the digits that matter among cosines of that spread."""
    return float(np.clip(round(threshold, 2 - int(np.log10(spread + 1e-7) // 1)), -1 + 1e-7, 1 - 1e-7))


def _of_speakers(
    subject: Subject, x: Tensor, logits: Tensor, y: np.ndarray, guessed: bool, threshold: float | None
) -> Finding:
    judge = OfSpeakers(y)
    trials = judge.trials(logits)
    if not (sweep := Sweep.of(*trials)).has_both_kinds:
        notices.skip("accuracy", "trials need two speakers, and two inputs of one of them")
        return Finding(None, len(y), [])
    equal = _short(sweep.between(sweep.equal_error_at), float(trials[0].std()))
    problem = _wrong_inputs(subject, x, logits, judge, guessed) or at_chance(judge, logits)
    if not problem and threshold is not None:
        problem = wrong_threshold(threshold, equal, *trials)
    return Finding(None, len(y), [problem] if problem else [], sweep.eer, equal)


def _of_classes(subject: Subject, x: Tensor, logits: Tensor, y: Tensor, guessed: bool, renamed: bool) -> Finding:
    accuracy = float((~subject.head.is_wrong(subject.head.decide(logits).cpu(), y)).double().mean())
    order = np.random.default_rng(0).permutation(len(x))
    if subject.card.task == "multi-label":
        judge, x, logits = OfLabels(y.numpy()[order]), x[order], logits.cpu()[order]
        problem = (
            label_order(judge, logits, tuple(subject.classes.names))
            or _wrong_inputs(subject, x, logits, judge, guessed)
            or at_chance(judge, logits)
        )
        return Finding(accuracy, len(y), [problem] if problem else [])
    problems = card_problems(subject, x, logits, y.numpy(), guessed, renamed)
    if subject.card.features and not any(problem.kind == "class-order" for problem in problems):
        by_classes = OfClasses(y.numpy()[order], subject.head)
        if problem := _wrong_inputs(subject, x[order], logits.cpu()[order], by_classes, guessed):
            problems = [problem]
    return Finding(accuracy, len(y), problems)
