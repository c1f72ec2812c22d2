"""What a verification model needs before a command can treat it as any other: trials, and a threshold."""

import os
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import mannwhitneyu

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.data.answers import read_answers
from sorespot.core.data.entries import entries
from sorespot.core.data.ids import RowFinder
from sorespot.core.errors import InputError
from sorespot.core.neural.neighbours import nearest
from sorespot.core.passes import Runner
from sorespot.core.stats.thresholds import Sweep
from sorespot.tasks.verification.runner import embeddings_of
from sorespot.tasks.verification.saved_trials import saved_threshold, saved_trials
from sorespot.tasks.verification.speaker_names import Speakers
from sorespot.tasks.verification.trial_draws import drawn_by_likeness, drawn_by_speaker
from sorespot.tasks.verification.trial_lists import read_trials
from sorespot.tasks.verification.trials import DECISIONS, Trials, agree, answers_by, speakers_of

_NEAREST = 3  # inputs that each is paired with, where there are no labels
_SCORED = 40  # trials of each kind that show whether a list is reversed


def _are_reversed(runner: Runner, trials: Trials) -> bool:
    """By the clips' speakers where those tell, and else by the model's scores on a sample."""
    y = trials.labels()
    told = answers_by(speakers_of(trials.clips)[0], trials.pairs)
    if not {0, 1} <= set(y.tolist()) or agree(told, y):
        return False
    if agree(1 - told, y):
        return True
    rows = np.concatenate([runner.sample(trials, _SCORED, "answers", np.flatnonzero(y == kind)) for kind in (0, 1)])
    embeddings = embeddings_of(runner, trials.clips, trials.pairs[rows])
    rows = rows[np.isin(trials.pairs[rows], embeddings.rows).all(1)]
    same, different = (embeddings.cosines(trials.pairs[rows[y[rows] == kind]]) for kind in (1, 0))
    if not min(len(same), len(different)):
        return False
    test = mannwhitneyu(same, different, alternative="less")
    return bool(test.pvalue < 0.001 and test.statistic < 0.25 * len(same) * len(different))


def trials_of(runner: Runner, data: Any, source: Source, listed: Any, by_speaker: bool) -> Trials:
    """`source` is `data`, opened. Without `by_speaker`, the clips' labels have no part in the draw."""
    if listed is not None:
        trials, could_be_reversed = read_trials(listed, source.inputs)
        if by_speaker and could_be_reversed and _are_reversed(runner, trials):
            raise InputError(
                f"{listed if isinstance(listed, str | os.PathLike) else 'trials'}: its 0 seems to mean the same "
                'speaker, and its 1 different ones. Swap them, or write "target" and "nontarget" to settle it.'
            )
        return trials
    if isinstance(source, Trials):
        return source
    if saved := saved_trials(data, source):
        return saved
    if by_speaker and ((speaker := speakers_of(source)[0]) >= 0).any():
        return drawn_by_speaker(source, speaker)
    embeddings = embeddings_of(runner, source)
    if len(rows := embeddings.rows) < 2:
        raise InputError(f"{source.name}: a trial needs two inputs that can be read. Give more.")
    notices.skip(
        "trials",
        f"no --trials were given, so each input is paired with the {_NEAREST} that the model finds nearest, and "
        f"{_NEAREST} at random. Rates on those say little of the trials that you meet",
    )
    # Where the trials are to measure a model, an input without an embedding must count against it.
    drawn = np.arange(len(source)) if by_speaker else rows
    return drawn_by_likeness(source, rows, rows[nearest(embeddings.values[rows].numpy(), _NEAREST)[1]], drawn)


def settle_threshold(runner: Runner, trials: Trials, y: np.ndarray) -> None:
    """Where the card has none, and these trials can tell one. `y` holds their answers."""
    subject = runner.subject
    if subject.card.threshold is not None:
        return
    threshold = saved_threshold(trials)
    origin = "the one that was saved with"
    if threshold is None and (y == 0).any() and (y == 1).any():
        embeddings = embeddings_of(runner, trials.clips, trials.pairs[y >= 0])
        rows = trials.usable(np.flatnonzero(y >= 0), embeddings.rows)
        sweep = Sweep.of(embeddings.cosines(trials.pairs[rows]), y[rows] == 1)
        origin = "that of the equal error rate on"
        threshold = sweep.equal_error_threshold if sweep.has_both_kinds else None
    if threshold is not None:
        subject.adopt_threshold(threshold)
        notices.skip(
            f"threshold of {Path(subject.name).name}", f"it has none, so {threshold:g} is used: {origin} {trials.name}"
        )


def speakers_from(files: list[Any], clips: Source) -> list[Any]:
    """Those of the files that name inputs, and not trials, give the inputs' speakers. Returns the others."""
    finder = RowFinder(clips)
    speakers = Speakers()
    firsts = [next(entries(file, speakers), None) for file in files]
    of_clips = [
        bool(first and finder.candidates(first.id) and DECISIONS.find(first.label) not in (0, 1)) for first in firsts
    ]
    if any(of_clips):
        labels = read_answers(list(compress(files, of_clips)), clips, speakers).labels
        clips.names_given = {row: speakers.name(label) for row, label in labels.items()}
    return [file for file, is_of_clips in zip(files, of_clips) if not is_of_clips]


def allow_enrolments(command: str) -> None:
    if command not in ("evaluate", "diff", "select", "estimate"):
        raise InputError(
            f"--trials enrols speakers from several clips, and {command} needs one clip on each side. "
            "Give a list of pairs, or none."
        )
    notices.skip(
        "enrolments",
        "a speaker with several clips is scored by their mean embedding. Pages, saved trials, and any check that "
        "changes a clip or the model use the first clip alone",
    )
