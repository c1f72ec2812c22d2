"""What the model's mistakes cost, and the threshold at which they cost least."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, logit

from sorespot.core import notices
from sorespot.core.costs import MistakeCosts
from sorespot.core.matches import Matches
from sorespot.core.runs.report import Bar, Opens, Section, Table
from sorespot.core.runs.report.charts import Curves, Line
from sorespot.core.stats.rates import Rate
from sorespot.core.stats.thresholds import Sweep, probability_between
from sorespot.core.stats.weighted import mean_cost
from sorespot.features.evaluate.findings import Part
from sorespot.features.evaluate.row_scorecard import RowScorecard
from sorespot.features.evaluate.scorecard import Scorecard

_FOLDS = 5
_LISTED = 10  # classes
_FURTHEST_LOG_ODDS = 36
"""Beyond this, a probability rounds to 1, which no card takes."""


def _in_words(cost: Rate) -> str:
    return f"{cost.value:.3g} ({cost.low:.3g} to {cost.high:.3g})"


def _sweep(matches: Matches) -> Sweep:
    """The hits and false alarms at each threshold, from one that accepts nothing, which may be the cheapest."""
    usable = matches[(matches.truth >= 0) & matches.answered]
    sweep = Sweep.of(usable.worst_scores().astype(float).clip(max=_FURTHEST_LOG_ODDS - 1), usable.truth == 1)
    above_all = min(sweep.thresholds.max(initial=0) + 1, _FURTHEST_LOG_ODDS)
    return Sweep(np.append(above_all, sweep.thresholds), np.append(0, sweep.hits), np.append(0, sweep.false_alarms))


def _totals(sweep: Sweep, costs: MistakeCosts) -> np.ndarray:
    """The cost of all mistakes at each threshold."""
    misses = sweep.hits[-1] - sweep.hits
    return np.asarray(costs.by_class[0] * sweep.false_alarms + costs.by_class[1] * misses)


def _cheapest(sweep: Sweep, costs: MistakeCosts) -> float:
    return probability_between(sweep, int(_totals(sweep, costs).argmin()))


def _cross_validated_cost(matches: Matches, costs: MistakeCosts) -> Rate:
    """The cross-validated cost: each fold of the clusters is judged at the threshold that the rest would choose."""
    fold = (np.random.default_rng(0).permutation(matches.clusters.count) % _FOLDS)[matches.clusters.dense]
    thresholds = np.array([_cheapest(_sweep(matches[fold != held]), costs) for held in range(_FOLDS)])
    right = matches.answered & ((matches.worst_scores() > logit(thresholds)[fold]) == matches.truth)
    return mean_cost(costs.of(matches.truth), ~right, matches.clusters)


@dataclass(frozen=True)
class CostFindings(Part):
    scorecard: RowScorecard
    costs: MistakeCosts
    best_threshold: float | None = None
    cost_at_best: Rate | None = None
    """Scored on other rows than those that chose the threshold."""

    @classmethod
    def of(cls, scorecard: Scorecard, costs: MistakeCosts) -> "CostFindings":
        assert isinstance(scorecard, RowScorecard)
        matches = scorecard.matches
        if matches.score is None:
            notices.skip("cheapest threshold", "only a model with two classes has a threshold")
        elif not (sweep := _sweep(matches)).has_both_kinds or matches.clusters.count < _FOLDS:
            notices.skip("cheapest threshold", f"it takes inputs of both classes, in {_FOLDS} clusters or more")
        else:
            return cls(scorecard, costs, _cheapest(sweep, costs), _cross_validated_cost(matches, costs))
        return cls(scorecard, costs)

    @cached_property
    def _best_constant(self) -> tuple[str, float]:
        """The one answer that would cost least if every input got it, and that cost."""
        truth = self.scorecard.matches.truth
        each = self.costs.of(truth)
        spared = np.bincount(truth[truth >= 0], each[truth >= 0], self.scorecard.classes)
        return self.scorecard.class_names[int(spared.argmax())], float((each.sum() - spared.max()) / len(truth))

    def summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = {"best_threshold": self.best_threshold}
        summary["threshold_class"] = self.scorecard.class_names[1] if self.cost_at_best else None
        constant, its_cost = self._best_constant
        summary |= {"best_constant": constant, "best_constant_cost": its_cost}
        for name, cost in {"cost": self.scorecard.cost(), "best_threshold_cost": self.cost_at_best}.items():
            summary |= dict(zip((name, f"{name}_low", f"{name}_high"), cost or (None,) * 3))
        return summary

    def notes(self) -> list[str]:
        now = self.scorecard.cost()
        constant, its_cost = self._best_constant
        text = (
            f"Its mistakes cost {_in_words(now)} for each input. Always answering {constant} would cost {its_cost:.3g}."
        )
        if not self.cost_at_best:
            return [text]
        on = f"on the probability of {self.scorecard.class_names[1]}"
        if self.cost_at_best.value < now.value:
            expected = _in_words(self.cost_at_best)
            advice = f"With `threshold = {self.best_threshold}` in the card, {on}, expect {expected}."
        else:
            advice = f"The cheapest threshold here, {self.best_threshold} {on}, did no better on other rows."
        return [f"{text} {advice}"]

    def _chart(self) -> Curves:
        matches = self.scorecard.matches
        sweep = _sweep(matches)
        in_use = self.scorecard.subject.card.threshold or 0.5
        fixed = self.costs.of(matches.truth)[(matches.truth < 0) | ~matches.answered].sum()
        curve = (_totals(sweep, self.costs) + fixed) / len(matches)
        lines = [
            Line(expit(sweep.thresholds), curve),
            Line(np.array([in_use]), [self.scorecard.cost().value], "in use"),
        ]
        lines.append(Line([self.best_threshold or 0], [curve.min()], "cheapest"))
        return Curves("The cost at each threshold", "threshold", "cost of an input", lines, "linear", "linear")

    def sections(self) -> list[Section]:
        matches = self.scorecard.matches
        name = self.scorecard.subject.classes.name
        kinds, mistakes = np.unique(matches.truth[~matches.right], return_counts=True)
        each = self.costs.of(kinds)
        shares = each * mistakes / max(each @ mistakes, 1e-300)
        rows = [
            [
                name(kinds[at]),
                Opens(f"{mistakes[at]:,}", {"label": name(kinds[at]), "outcome": "wrong"}),
                f"{each[at]:g}",
                Bar(shares[at], f"{shares[at]:.0%}"),
            ]
            for at in np.argsort(-shares, kind="stable")[:_LISTED]
        ]
        text = self.notes()[0]
        if self.cost_at_best:
            text += " That threshold was chosen on all rows. Its cost is cross-validated, in five folds."
        table = Table(["True class", "Mistakes", "Cost of each", "Share of the cost"], rows) if rows else None
        return [Section("Cost", text, table=table, charts=[self._chart()] if self.cost_at_best else [])]
