"""Measures of an embedding model on a group of speakers: every pair as it is, and some under a fresh search."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sorespot.core import randomness
from sorespot.core.data.examples import Examples
from sorespot.core.media.pairs import paired
from sorespot.core.model import Subject
from sorespot.core.search.methods import SEARCHES, chosen_search
from sorespot.core.search.spaces import Bound
from sorespot.core.search.state import SearchState
from sorespot.core.thresholds import Sweep
from sorespot.features.repair.speakers import Group

_SECONDS, _PASSES_A_TRIAL, _MOST_TRIALS = 16, 30, 400
_AT_ONCE, _TRIED_FOR_MASKING = 32, 16
_HIGHEST = 1 - 1e-7


@dataclass(frozen=True)
class Scores:
    cosines: np.ndarray
    same: np.ndarray

    @classmethod
    def of(cls, group: Group, embedding: Tensor) -> "Scores":
        first, second = np.triu_indices(len(group), 1)
        cosines = (embedding @ embedding.T).nan_to_num(1).cpu().numpy()
        return cls(cosines[first, second], group.speaker[first] == group.speaker[second])

    def __add__(self, other: "Scores") -> "Scores":
        return Scores(np.append(self.cosines, other.cosines), np.append(self.same, other.same))

    @property
    def eer(self) -> float:
        return Sweep.of(self.cosines, self.same).eer

    @property
    def equal_error_threshold(self) -> float:
        sweep = Sweep.of(self.cosines, self.same)
        return min(sweep.between(sweep.equal_error_at), _HIGHEST)


def carried_over(threshold: float, before: Scores, after: Scores) -> float:
    """The threshold that is as strict for `after`: it accepts no more pairs, and no more impostors."""
    old, new = (np.r_[-1, np.sort(scores.cosines).clip(-1, 1), 1] for scores in (before, after))
    of_all = np.interp(threshold, old, new)
    old, new = (np.sort(scores.cosines[~scores.same]) for scores in (before, after))
    of_impostors = np.interp(threshold, old, new, left=-1)
    return min(float(np.ceil(1e6 * max(of_all, of_impostors) + 1e-3) / 1e6), _HIGHEST)


def drawn_trials(subject: Subject, group: Group) -> tuple[Examples, np.ndarray]:
    """As many of each kind, and the tested speaker of each. An input is tested at most once in a kind."""
    generator, speaker = np.random.default_rng(0), group.speaker
    rows = generator.permutation(np.flatnonzero(np.bincount(speaker)[speaker] > 1))
    wanted = min(_MOST_TRIALS, 2 * len(rows))
    rows = rows[: subject.budget.inputs("robust_accuracy", wanted, _SECONDS, each=_PASSES_A_TRIAL, least=48) // 2]
    places = np.arange(len(group))
    impostors = [generator.choice(places[speaker != speaker[row]]) for row in rows]
    selves = [generator.choice(places[(speaker == speaker[row]) & (places != row)]) for row in rows]
    tested, y = np.tile(rows, 2), torch.arange(2, device=subject.device).repeat_interleave(len(rows))
    return Examples(paired(group.x[tested], group.x[np.array(impostors + selves)]), y), speaker[tested]


@dataclass(frozen=True)
class Attacked:
    survives: Tensor
    """Decided correctly, and no failure was found."""
    tests: dict[int, Tensor]
    blindly: bool
    """Whether gradients could not steer the search."""


def attacked(subject: Subject, trials: Examples, bound: Bound, known: Attacked | None = None) -> Attacked:
    """By `generate`'s search. Another model's `known` tests are tried first: masked gradients do not stop those."""
    keys, survives = randomness.keys_of(map(str, range(len(trials))), 0), subject.predict(trials.x) == trials.y
    if known and known.tests:
        rows = list(known.tests)
        survives[rows] &= subject.predict(torch.stack(list(known.tests.values()))) == trials.y[rows]

    def state_of(rows: np.ndarray) -> SearchState:
        return SearchState(subject, trials.x[rows], trials.y[rows], keys[rows], bound)

    search = chosen_search("auto", state_of(np.linspace(0, len(trials) - 1, _TRIED_FOR_MASKING).astype(int)))
    tests: dict[int, Tensor] = {}
    left = np.flatnonzero(survives.cpu().numpy())
    for start in range(0, len(left), _AT_ONCE):
        SEARCHES[search](state := state_of(left[start : start + _AT_ONCE]))
        tests |= {int(left[start + owner]): find.x for (owner, _), find in state.finds.items()}
    survives[list(tests)] = False
    return Attacked(survives, tests, search == "swarm")
