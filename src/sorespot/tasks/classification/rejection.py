"""A rule for saying "unknown", from inputs that are labelled as none of the classes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from sorespot.core.data.label_arrays import OTHER
from sorespot.core.errors import count
from sorespot.core.matches import Matches
from sorespot.core.runs.report import Opens, Section, Table
from sorespot.core.runs.report.charts import Curves, Line
from sorespot.core.stats.rates import Rate
from sorespot.core.stats.thresholds import Sweep, shortest_between
from sorespot.features.evaluate.scorecard import with_interval

SCORES = {
    "max_probability": "the largest probability",
    "max_logit": "the largest logit",
    "energy": "log(sum(exp(logits)))",
}
_KEPT = (0.99, 0.95, 0.9, 0.8)
_TOLD = 0.95


def familiarity(logits: Tensor, probabilities: Tensor) -> dict[str, Tensor]:
    return dict(zip(SCORES, (probabilities.amax(1), logits.amax(1), logits.logsumexp(1))))


@dataclass(frozen=True)
class Choice:
    aim: float
    threshold: float
    kept: Rate
    refused: Rate


@dataclass(frozen=True)
class Rejection:
    sweeps: Mapping[str, Sweep]
    score: str
    """The one that parts known from unknown best."""
    choices: list[Choice]
    unknown: int

    @classmethod
    def of(cls, matches: Matches, scores: Mapping[str, np.ndarray]) -> "Rejection | None":
        """An input without an answer is on the wrong side of every threshold."""
        is_known = matches.truth >= 0
        is_unknown = matches.truth == OTHER
        if not (is_known & matches.answered).any() or not is_unknown.any():
            return None
        worst = np.where(is_known, -np.inf, np.inf)
        scores = {name: np.where(matches.answered, values, worst) for name, values in scores.items()}
        sweeps = {name: Sweep.of(values, is_known) for name, values in scores.items()}
        best = max(sweeps, key=lambda name: sweeps[name].auroc)
        values = scores[best]
        choices = []
        for aim in _KEPT:
            least = np.quantile(values[is_known & matches.answered], 1 - aim + 1e-9, method="lower")
            threshold = shortest_between(values[values < least].max(initial=least - 0.01), least)
            is_kept = values >= threshold
            choices.append(Choice(aim, threshold, matches.rate(is_kept, is_known), matches.rate(~is_kept, is_unknown)))
        return cls(sweeps, best, choices, int(is_unknown.sum()))

    def summary(self) -> dict[str, Any]:
        rules = [
            {"score": self.score, "threshold": choice.threshold}
            | dict(zip(("kept", "kept_low", "kept_high"), choice.kept))
            | dict(zip(("refused", "refused_low", "refused_high"), choice.refused))
            for choice in self.choices
        ]
        return {"unknown_auroc": self.sweeps[self.score].auroc, "rejection": rules}

    def note(self) -> str:
        choice = self.choices[_KEPT.index(_TOLD)]
        return (
            f'Saying "unknown" where {SCORES[self.score]} is below {choice.threshold} keeps {choice.kept.value:.0%} of '
            f"the known inputs, and refuses {with_interval(*choice.refused)} of the {self.unknown:,} of no class."
        )

    def section(self) -> Section:
        rows = [[str(c.threshold), with_interval(*c.kept), with_interval(*c.refused)] for c in self.choices]
        lines = [
            Line(np.append(0, s.recall), np.append(1, 1 - s.false_alarm_rate), f"{name} ({s.auroc:.3f})")
            for name, s in self.sweeps.items()
        ]
        text = (
            f"The data has {count(self.unknown, 'input')} of no class, and each counts as an error. To refuse such "
            f'inputs, compute {SCORES[self.score]}, and say "unknown" where it is below a threshold. The score and '
            "the thresholds were chosen on this data, and other kinds of unknown input may be harder to tell."
        )
        chart = Curves("Each score, with its AUROC", "known inputs kept", "unknown inputs refused", lines)
        table = Table(["Threshold", "Known inputs kept", "Unknown inputs refused"], rows)
        return Section(
            'Saying "unknown"',
            text,
            table=table,
            charts=[chart],
            shows=Opens(f"See all {self.unknown:,}", {"label": "_other"}),
        )
