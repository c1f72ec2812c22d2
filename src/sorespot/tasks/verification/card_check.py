"""What is checked of an embedding model's card: its inputs, its threshold, and that it beats chance."""

import numpy as np
from scipy.special import expit
from torch import Tensor

from sorespot.core import notices
from sorespot.core.passes.table import Outputs
from sorespot.core.preflight import CardCheck, Finding
from sorespot.core.preflight.judges import FEWEST_LABELS, SHUFFLES, Judge, Marks, at_chance
from sorespot.core.preflight.problems import Problem
from sorespot.core.stats.thresholds import Sweep
from sorespot.tasks.verification.trials import speakers_of

_EACH_SPEAKER = 4
_SOFTNESS = 0.2
"""Of the scores' spread. A trial near the threshold counts in part, which steadies a comparison."""
_MOST_FALSE_ACCEPTS = 0.5  # no application wants more
_MOST_FALSE_REJECTS = 0.9  # a strict one may well reject half of its users' attempts


class OfSpeakers(Judge):
    """Every pair of the sample is a trial. Its logits are unit embeddings."""

    measure = "the equal error rate"

    def _pairs(self, logits: Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        first, second = np.triu_indices(len(logits), 1)
        return first, second, (logits @ logits.T).numpy()[first, second]

    def trials(self, logits: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Cosines, and whether each is of one speaker."""
        first, second, cosines = self._pairs(logits)
        return cosines, self.y[first] == self.y[second]

    def marks(self, logits: Tensor) -> Marks:
        first, second, cosines = self._pairs(logits)
        speaker = np.unique(self.y[: len(logits)], return_inverse=True)[1]
        same = speaker[first] == speaker[second]
        size = speaker.max() + 1
        if not (sweep := Sweep.of(cosines, same)).has_both_kinds:
            return Marks(0.5, np.full(size, 0.5))
        spread = _SOFTNESS * (cosines[same].std() + cosines[~same].std()) / 2 + 1e-9
        wrong = expit((cosines - sweep.thresholds[sweep.equal_error_at]) * np.where(same, -1, 1) / spread)
        shares = wrong / np.where(same, same.sum(), (~same).sum())
        losses = sum(np.bincount(speaker[half], shares, size) for half in (first, second))
        return Marks(sweep.eer, np.asarray(losses) * size / 4)

    def beats_chance(self, logits: Tensor) -> bool:
        cosines = (logits @ logits.T).numpy()
        y = self.y[: len(logits)]
        generator = np.random.default_rng(0)
        first, second = np.nonzero(np.triu(y[:, None] == y, 1))
        orders = (generator.permutation(len(y)) for _ in range(SHUFFLES))
        return bool(cosines[first, second].sum() > max(cosines[o[first], o[second]].sum() for o in orders))

    def shown(self, marks: Marks) -> str:
        return f"{marks.error:.1%}"


def wrong_threshold(threshold: float, better: float, cosines: np.ndarray, same: np.ndarray) -> Problem | None:
    accepts = (cosines[~same] > threshold).mean()
    rejects = (cosines[same] <= threshold).mean()
    if len(cosines) < FEWEST_LABELS**2 / 2 or (accepts <= _MOST_FALSE_ACCEPTS and rejects <= _MOST_FALSE_REJECTS):
        return None
    return Problem(
        "threshold",
        f"the threshold looks wrong: {threshold:g} accepts {accepts:.1%} of impostors and rejects {rejects:.1%} of "
        f"true pairs. It is a cosine, and the two rates are equal at: threshold = {better:g}",
    )


def _short(threshold: float, spread: float) -> float:
    """With the digits that matter among cosines of that spread."""
    return float(np.clip(round(threshold, 2 - int(np.log10(spread + 1e-7) // 1)), -1 + 1e-7, 1 - 1e-7))


class SpeakerCheck(CardCheck):
    MEASURE = "equal error rate"
    WITHOUT_LABELS = "the error rate is not"
    NEXT = ("choose a threshold", "evaluate")

    @classmethod
    def summary(cls, score: float | None, threshold: object) -> dict[str, object]:
        return {"accuracy": None, "eer": score, "threshold": threshold}

    def labels(self) -> np.ndarray:
        return speakers_of(self.source)[0]

    def judge(self, y: np.ndarray) -> OfSpeakers:
        return OfSpeakers(y)

    def drawn(self, y: np.ndarray, size: int) -> np.ndarray:
        """In runs of one speaker, so that any first few hold both kinds of trial."""
        if (y < 0).all():
            return super().drawn(y, size)
        generator = np.random.default_rng(self.runner.seed)
        rows = generator.permutation(np.flatnonzero(y >= 0))
        rows = rows[y[rows].argsort(kind="stable")]
        _, starts, group, sizes = np.unique(y[rows], return_index=True, return_inverse=True, return_counts=True)
        turn = (np.arange(len(rows)) - starts[group]) // _EACH_SPEAKER
        return rows[np.lexsort((generator.permutation(len(sizes))[group], turn, sizes[group] == 1))][:size]

    def fair_sample(self, y: np.ndarray) -> np.ndarray:
        return self.sample(y)

    def scored(self, seen: Outputs, rows: np.ndarray, y: np.ndarray, guessed: bool, renamed: bool) -> Finding:
        order = seen.rows.searchsorted(rows[np.isin(rows, seen.rows)])
        judge = self.judge(y[order])
        logits = seen.logits.cpu()[order]
        trials = judge.trials(logits)
        if not (sweep := Sweep.of(*trials)).has_both_kinds:
            notices.skip("accuracy", "trials need two speakers, and two inputs of one of them")
            return Finding(None, len(y), [])
        equal = _short(sweep.equal_error_threshold, float(trials[0].std()))
        problem = self.wrong_inputs(seen.x[order], logits, judge, guessed) or at_chance(judge, logits)
        if not problem and (threshold := self.runner.subject.card.one_threshold) is not None:
            problem = wrong_threshold(threshold, equal, *trials)
        return Finding(sweep.eer, len(y), [problem] if problem else [], equal)
