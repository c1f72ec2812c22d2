"""Measures of an embedding model on a group of speakers: every pair of their inputs, and some trials to search from."""

import numpy as np
import torch
from torch import Tensor

from sorespot.core.data.examples import Examples
from sorespot.core.model import Subject
from sorespot.core.stats.equal_errors import ScoredTrials
from sorespot.core.stats.thresholds import HIGHEST_COSINE, Sweep
from sorespot.tasks.verification.gate import SpeakerClusters
from sorespot.tasks.verification.pairs import paired
from sorespot.tasks.verification.repair.speakers import Group

_SECONDS = 16  # for the search that judges a repair
_PASSES_A_TRIAL = 30
_MOST_TRIALS = 400


def every_pair(group: Group, embedding: Tensor) -> ScoredTrials:
    first, second = np.triu_indices(len(group), 1)
    cosines = (embedding @ embedding.T).nan_to_num(1).cpu().numpy()
    speakers = group.speaker[np.stack([first, second], 1)]
    return ScoredTrials(cosines[first, second], speakers[:, 0] == speakers[:, 1], SpeakerClusters(speakers))


def equal_error_threshold(*parts: ScoredTrials) -> float:
    sweep = Sweep.of(np.concatenate([part.scores for part in parts]), np.concatenate([part.same for part in parts]))
    return sweep.equal_error_threshold


def carried_over(threshold: float, before: ScoredTrials, after: ScoredTrials) -> float:
    """The threshold that is as strict for `after`: it accepts no more pairs, and no more impostors."""
    old, new = (np.r_[-1, np.sort(trials.scores).clip(-1, 1), 1] for trials in (before, after))
    of_all = np.interp(threshold, old, new)
    old, new = (np.sort(trials.scores[~trials.same]) for trials in (before, after))
    of_impostors = np.interp(threshold, old, new, left=-1)
    return min(float(np.ceil(1e6 * max(of_all, of_impostors) + 1e-3) / 1e6), HIGHEST_COSINE)


def drawn_trials(subject: Subject, group: Group) -> tuple[Examples, SpeakerClusters]:
    """As many of each kind, and their speakers. An input is tested at most once in a kind."""
    generator = np.random.default_rng(0)
    speaker = group.speaker
    rows = generator.permutation(np.flatnonzero(np.bincount(speaker)[speaker] > 1))
    wanted = min(_MOST_TRIALS, 2 * len(rows))
    rows = rows[: subject.budget.inputs("robust_accuracy", wanted, _SECONDS, each=_PASSES_A_TRIAL, least=48) // 2]
    places = np.arange(len(group))
    impostors = [generator.choice(places[speaker != speaker[row]]) for row in rows]
    selves = [generator.choice(places[(speaker == speaker[row]) & (places != row)]) for row in rows]
    tested = np.tile(rows, 2)
    y = torch.arange(2, device=subject.device).repeat_interleave(len(rows))
    enrolled = np.array(impostors + selves)
    return Examples(paired(group.x[tested], group.x[enrolled]), y), SpeakerClusters(
        speaker[np.stack([tested, enrolled], 1)]
    )
