"""The scorecard of a multi-label model. Its accuracy counts an input as right only if all its labels are."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from torch import Tensor

from sorespot.core.data.label_arrays import label_groups
from sorespot.core.passes import Outputs
from sorespot.core.runs.labelling import previews
from sorespot.core.runs.report import Opens, Section, Table, Tile
from sorespot.core.stats.thresholds import Sweep, probability_between
from sorespot.features.evaluate.classes import LISTED
from sorespot.features.evaluate.confidence import Reliability, acceptance, confidence_section
from sorespot.features.evaluate.row_scorecard import RowScorecard
from sorespot.features.evaluate.scorecard import mean_of_known, percent, ratio, with_interval
from sorespot.tasks.multilabel.head import LabelHead

_COMMON_SET = 10  # rows that make a combination a stratum
_MISTAKES = 10  # that are listed
_PICTURED = 6  # of those
_EACH = 4  # pictures of each


class LabelScorecard(RowScorecard):
    MEASURES = ("accuracy", "f1", "micro_f1", "label_accuracy", "average_precision", "auroc", "ece")
    GROUP_MEASURES = ("f1",)
    CLASSES_TITLE = "Labels"

    @classmethod
    def recorded(cls, y: np.ndarray, seen: Outputs) -> dict[str, Tensor]:
        return super().recorded(y, seen) | {"score": seen.logits}

    def strata(self, decisions: np.ndarray) -> np.ndarray:
        """A common set of labels is a stratum of its own. The other rows go by their rarest label."""
        _, kind, sizes = np.unique(label_groups(decisions), return_inverse=True, return_counts=True)
        rarest = np.where(decisions > 0, (decisions > 0).sum(0, np.int32), len(decisions) + 1).argmin(1)
        return np.where(sizes[kind] >= _COMMON_SET, decisions.shape[1] + kind, rarest)

    def evidence(self, measure: str) -> int:
        if not self.matches.negatives(self.classes).any():  # saying yes to everything would be perfect
            return 0
        return super().evidence(measure) * (self.classes if measure == "label_accuracy" else 1)

    @cached_property
    def _mistakes(self) -> np.ndarray:
        """-1 where a label is missed, and 1 where one is added."""
        return (self.matches.answer - self.matches.truth) * (self.matches.answered[:, None] & (self.matches.truth >= 0))

    @cached_property
    def by_label(self) -> dict[str, np.ndarray]:
        """What needs each label's whole curve. NaN for a label that no row has, or that all do."""
        measures = ("average_precision", "auroc", "best_threshold", "best_f1")
        if not self.subject.encoder.can("confidences"):
            return dict.fromkeys(measures, np.full(self.classes, np.nan))
        found = []
        for scores, y in zip(self.matches.worst_scores().T, self.matches.truth.T):
            sweep = Sweep.of(scores[y >= 0], y[y >= 0] == 1)
            best = (
                (probability_between(sweep, int(sweep.f1.argmax())), sweep.f1.max())
                if sweep.has_both_kinds
                else (np.nan,) * 2
            )
            found.append((sweep.average_precision, sweep.auroc, *best))
        return dict(zip(measures, np.transpose(found)))

    def measure(self, name: str) -> float:
        hits, size, called = self.class_counts()
        match name:
            case "accuracy":
                return self.accuracy()[0]
            case "f1":
                return mean_of_known(self.by_class("f1"))
            case "micro_f1":
                return float(ratio(2 * hits.sum(), (size + called).sum()))
            case "label_accuracy":
                return float(self.matches.right_decisions[self.matches.truth >= 0].mean())
            case "ece":
                return Reliability.of(self.matches).ece
        return mean_of_known(self.by_label[name])

    def summary(self) -> dict[str, Any]:
        best = zip(self.subject.classes.names, self.by_label["best_threshold"])
        summary: dict[str, Any] = {name: self.measure(name) for name in self.MEASURES[1:]}
        return summary | {"best_thresholds": dict(best), "acceptance": acceptance(self.matches)}

    def headline(self) -> str:
        right = f"All labels are right on {with_interval(*self.accuracy())} of {len(self):,} inputs"
        return f"{right}, and the labels' mean F1 is {percent(self.measure('f1'))}."

    def figures(self) -> list[tuple[str, str]]:
        names = {"f1": "mean F1 of the labels", "average_precision": "mean average precision"}
        return [(percent(self.measure(name)), words) for name, words in names.items()]

    def caption(self, row: int) -> str:
        place = int(np.searchsorted(self.rows, row))
        names = np.array(self.subject.classes.names)
        change = self._mistakes[place]
        parts = [
            f"{verb} {', '.join(names[change == sign][:4])}"
            for verb, sign in (("misses", -1), ("adds", 1))
            if sign in change
        ]
        return "; ".join(parts) or self.label_and_answer(place)[0]

    def viewed(self) -> tuple[dict[str, Any], Sequence[str]]:
        names = np.array(self.subject.classes.names)
        mistakes = {
            kind: [";".join(names[row == sign]) for row in self._mistakes]
            for kind, sign in (("missed", -1), ("added", 1))
        }
        return super().viewed()[0] | mistakes, ("label", "predicted", *mistakes)

    def thresholds(self) -> dict[str, np.ndarray]:
        return {"label": np.array(self.subject.classes.names), **self.by_label}

    def _tiles(self, mistakes: list[tuple[int, int, int]]) -> Iterator[Tile]:
        shown = np.zeros(len(self), bool)
        scores = self.matches.worst_scores()
        for _, label, sign in mistakes:
            places = np.flatnonzero((self._mistakes[:, label] == sign) & ~shown)
            places = places[np.argsort(-sign * scores[places, label], kind="stable")[:_EACH]]
            shown[places] = True
            for row, view in zip(self.rows[places].tolist(), previews(self.source, self.rows[places])):
                yield Tile.of(self.source.ids[row], view, self.caption(row))

    def _mistake_sections(self) -> list[Section]:
        hits, size, called = self.class_counts()
        names = self.subject.classes.names
        counts = [
            (int(n), label, sign) for sign, v in ((-1, size), (1, called)) for label, n in enumerate(v - hits) if n
        ]
        if not (mistakes := sorted(counts, reverse=True)[:_MISTAKES]):
            return []
        named = [(names[label], "added" if sign > 0 else "missed", n) for n, label, sign in mistakes]
        rows = [[name, kind, Opens(f"{n:,}", {kind: name})] for name, kind, n in named]
        table = Table(["Label", "Mistake", "Inputs"], rows)
        tiles = partial(self._tiles, mistakes[:_PICTURED])
        return [Section("The commonest mistakes", "The surest of each are shown.", table=table, tiles=tiles)]

    def _threshold_section(self) -> Section:
        assert isinstance(self.subject.head, LabelHead)
        found = self.by_label
        f1 = self.by_class("f1")
        thresholds = self.subject.head.thresholds
        rows = [
            [
                self.subject.classes.names[at],
                percent(found["average_precision"][at]),
                f"{thresholds[at]:g}",
                percent(f1[at]),
                f"{found['best_threshold'][at]:g}",
                percent(found["best_f1"][at]),
            ]
            for at in np.argsort(f1 - found["best_f1"])[:LISTED]
            if not np.isnan(found["best_f1"][at])
        ]
        text = (
            "The card's `threshold` may hold one for each label. The best were chosen on this data, so expect less of "
            "them elsewhere, above all for a rare label."
        )
        header = ["Label", "Average precision", "Threshold", "F1", "Best threshold", "F1 there"]
        return Section("Thresholds", text, table=Table(header, rows), folded="The table" * (len(rows) > 12))

    def sections(self) -> list[Section]:
        thresholds = [self._threshold_section()] if self.matches.has_confidences else []
        return [*self._mistake_sections(), *thresholds, confidence_section(self.matches)]
