"""The scorecard of a model that chooses one class."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data.label_arrays import OTHER
from sorespot.core.model import Subject
from sorespot.core.passes import Outputs
from sorespot.core.preflight.problems import as_toml
from sorespot.core.runs.labelling import previews
from sorespot.core.runs.report import Opens, Section, Table, Tile
from sorespot.core.stats.rates import Rate
from sorespot.core.stats.thresholds import probability_between
from sorespot.features.evaluate.confidence import Reliability, acceptance, confidence_section
from sorespot.features.evaluate.row_scorecard import RowScorecard
from sorespot.features.evaluate.scorecard import mean_of_known, percent, ratio, with_interval
from sorespot.tasks.classification.classes_in_use import classes_in_use, keep_note, likeliest_among
from sorespot.tasks.classification.head import ClassHead
from sorespot.tasks.classification.rejection import SCORES, Rejection, familiarity
from sorespot.tasks.classification.two_classes import sweep_of, threshold_sections

_TOP_K = (3, 5)
_CONFUSIONS = 10  # that are listed
_WEAKEST = 5  # classes, whose commonest is listed too
_PICTURED = 6  # of those
_EACH = 4  # pictures of each
_LOSS_WITHOUT_AN_ANSWER = -np.log(np.finfo(float).eps)
"""That of a probability of zero, as scikit-learn clips it."""
_RANK = "rank_of_the_label"


class ClassScorecard(RowScorecard):
    MEASURES = (
        *("accuracy", "top3", "top5", "balanced_accuracy", "f1", "ece", "log_loss", "auroc", "average_precision"),
        "cost",
    )
    WITH_INTERVALS = (*RowScorecard.WITH_INTERVALS, "top3", "top5", "cost")
    RECORDS = ("rank", "loss", "among_present", "likeliest", "chances", *SCORES)

    @classmethod
    def recorder(cls, subject: Subject, y: np.ndarray) -> Callable[[Outputs], dict[str, Tensor]]:
        present = classes_in_use(y, len(subject.classes.names))
        if present is None or not subject.encoder.can("every class's score"):
            return super().recorder(subject, y)
        return partial(cls._recorded_among, present, y)

    @classmethod
    def _recorded_among(cls, present: np.ndarray, y: np.ndarray, seen: Outputs) -> dict[str, Tensor]:
        return cls.recorded(y, seen) | {"among_present": likeliest_among(present, seen.logits).float()}

    @classmethod
    def recorded(cls, y: np.ndarray, seen: Outputs) -> dict[str, Tensor]:
        records = super().recorded(y, seen)
        logits = seen.logits
        labels = torch.from_numpy(y[seen.rows]).to(logits.device)
        known = labels >= 0
        truth = labels.clamp_min(0)[:, None]
        own = logits.gather(1, truth)
        earlier = torch.arange(logits.shape[1], device=logits.device) < truth
        ahead = ((logits > own) | ((logits == own) & earlier)).sum(1)
        records["rank"] = torch.where(known, ahead + 1.0, torch.nan)
        records["loss"] = torch.where(known, seen.subject.head.loss(logits, truth[:, 0]), torch.nan)
        probabilities = seen.subject.head.probabilities(logits)
        records |= familiarity(logits, probabilities)
        records["chances"], likeliest = probabilities.topk(min(max(_TOP_K), logits.shape[1]))
        records["likeliest"] = likeliest.float()
        if not seen.subject.encoder.can("every class's score"):
            unknown = torch.full_like(records["loss"], torch.nan)
            records |= {"rank": unknown, "loss": unknown}
        if logits.shape[1] == 2 and seen.subject.encoder.can("confidences"):
            records["score"] = logits[:, 1] - logits[:, 0]
        return records

    @classmethod
    def knows(cls, measure: str) -> bool:
        return super().knows(measure) or bool(re.fullmatch("top[1-9][0-9]{0,5}", measure))

    @classmethod
    def has_interval(cls, measure: str) -> bool:
        return super().has_interval(measure) or measure.startswith("top")

    def interval(self, measure: str) -> Rate:
        return self.top(int(measure[3:])) if measure.startswith("top") else super().interval(measure)

    def evidence(self, measure: str) -> int:
        """How many rows the measure rests on.

        An area rests on the rarer class. One error there costs, on average, half of that class's share.
        """
        rows = super().evidence(measure)
        return min(rows, 2 * int(self.class_counts()[1].min())) if measure in self.WITHOUT_THRESHOLD else rows

    @property
    def _has_two_classes(self) -> bool:
        return self.matches.score is not None

    @property
    def _has_every_score(self) -> bool:
        return self.subject.encoder.can("every class's score")

    def top(self, k: int) -> Rate:
        if k > 1 and not self._has_every_score:
            return Rate(np.nan, 0, 1)
        return self.matches.rate(self.correct if k == 1 else self.records["rank"] <= k)

    def _log_loss(self) -> float:
        loss = self.records["loss"][self.matches.truth >= 0]
        return mean_of_known(np.nan_to_num(loss, nan=np.nanmax(loss, initial=_LOSS_WITHOUT_AN_ANSWER)))

    def _mean_f1(self) -> float:
        """The mean of the classes' F1. An input without an answer is one false alarm, shared out among them."""
        hits, _, called = self.matches[self.matches.answered].class_counts(self.classes)
        size = self.class_counts()[1]
        unanswered = (~self.matches.answered).sum()
        counted = size + called > 0
        shared_out = np.where(counted, unanswered / max(1, counted.sum()), 0)
        return mean_of_known(ratio(2 * hits, size + called + shared_out))

    def measure(self, name: str) -> float:
        match name:
            case "accuracy" | "cost":
                return self.interval(name).value
            case "balanced_accuracy":
                return mean_of_known(self.by_class("recall"))
            case "f1":
                return self._mean_f1()
            case "ece":
                return Reliability.of(self.matches).ece
            case "log_loss":
                return self._log_loss() if self._has_every_score else np.nan
            case "auroc" | "average_precision":
                return getattr(sweep_of(self), name) if self._has_two_classes else np.nan
        return self.top(int(name.removeprefix("top")))[0]

    @cached_property
    def _rejection(self) -> Rejection | None:
        """How well unknown classes can be rejected. Scores from logits count only if the user's model gives logits."""
        head = self.subject.head
        encoder = self.subject.encoder
        if not (self.matches.truth == OTHER).any() or not encoder.can("confidences"):
            return None
        gives_probabilities = isinstance(head, ClassHead) and head.gives_probabilities
        hides_logits = encoder.ending or encoder.probed.shape[1] == 1 or gives_probabilities
        usable = list(SCORES)[:1] if hides_logits else list(SCORES)
        return Rejection.of(self.matches, {name: self.records[name] for name in usable})

    @cached_property
    def _in_use(self) -> tuple[np.ndarray, Rate] | None:
        """The data's classes, where they are few, and the accuracy of a model that could answer only those."""
        if "among_present" not in self.records:
            return None
        truth = self.matches.truth
        return np.unique(truth[truth >= 0]), self.matches.rate(self.records["among_present"] == truth)

    def _in_use_summary(self) -> dict[str, Any]:
        if not self._in_use:
            return {}
        present, rate = self._in_use
        keep = [self.subject.classes.own_names[at] for at in present]
        return {"classes_in_use": {"keep": keep, **dict(zip(("accuracy", "low", "high"), rate))}}

    def _keep_note(self) -> str | None:
        if not self._in_use:
            return None
        present, rate = self._in_use
        return keep_note(self.subject.classes, present, self.accuracy().value, rate.value)

    def _keep_sections(self) -> list[Section]:
        if not (note := self._keep_note()):
            return []
        line = as_toml({"keep": self._in_use_summary()["classes_in_use"]["keep"]})
        return [Section("The classes in use", f"{note} The line is: {line}")]

    def notes(self) -> list[str]:
        return list(filter(None, [self._keep_note(), self._rejection.note() if self._rejection else None]))

    def _ks(self) -> list[int]:
        return [k for k in _TOP_K if k < self.classes and self._has_every_score]

    def confusions(self) -> list[tuple[tuple[int, int], int]]:
        wrong = ~self.correct & self.matches.answered
        pairs = Counter(zip(self.matches.truth[wrong].tolist(), self.matches.answer[wrong].tolist()))
        return sorted(pairs.items(), key=lambda item: (-item[1], item[0]))

    def _telling_confusions(self) -> list[tuple[tuple[int, int], int]]:
        """The commonest, and the commonest of each of the weakest classes, which may be too small to be among those."""
        confusions = self.confusions()
        weakest = np.argsort(self.by_class("recall"), kind="stable")[:_WEAKEST]
        theirs = (next((one for one in confusions if one[0][0] == label), None) for label in weakest)
        return list(dict.fromkeys([*confusions[:_CONFUSIONS], *filter(None, theirs)]))

    def thresholds(self) -> dict[str, np.ndarray]:
        if not self._has_two_classes or not (sweep := sweep_of(self)).has_both_kinds:
            return super().thresholds()
        rates = {"recall": sweep.recall, "precision": sweep.precision, "false_alarms": sweep.false_alarm_rate}
        return {"threshold": np.array([probability_between(sweep, at) for at in range(len(sweep.hits))]), **rates}

    def summary(self) -> dict[str, Any]:
        if not self._has_every_score:
            notices.skip("top-k and log loss", "they need a score for each class")
        name = self.subject.classes.name
        two = ["auroc", "average_precision"] if self._has_two_classes else []
        return {
            "top_k": {k: dict(zip(("accuracy", "low", "high"), self.top(k))) for k in self._ks()},
            **{measure: self.measure(measure) for measure in ("balanced_accuracy", "f1", "ece", "log_loss", *two)},
            "confusions": [
                {"label": name(a), "predicted": name(b), "count": n} for (a, b), n in self.confusions()[:_CONFUSIONS]
            ],
            "acceptance": acceptance(self.matches),
            **self._in_use_summary(),
            **(self._rejection.summary() if self._rejection else {}),
        }

    def viewed(self) -> tuple[dict[str, Any], Sequence[str]]:
        columns, lists = super().viewed()
        if self._ks():  # past the last where the model has no such class, or no answer
            columns[_RANK] = np.nan_to_num(self.records["rank"].astype(float), nan=self.classes + 1)
        return columns, lists

    def figures(self) -> list[tuple[str | Opens, str]]:
        figures: list[tuple[str | Opens, str]] = []
        for k in self._ks():
            value, low, high = self.top(k)
            figures.append((Opens(percent(value), {_RANK: f"{k + 1}.."}), f"top-{k} ({low:.1%} to {high:.1%})"))
        if self._has_two_classes and not np.isnan(auroc := self.measure("auroc")):
            figures.append((f"{auroc:.3f}", "area under the ROC curve"))
        return [*figures, (percent(self.measure("balanced_accuracy")), "mean recall of the classes")]

    def headline(self) -> str:
        top = [f" Top-{k} is {with_interval(*self.top(k))}." for k in self._ks()[:1]]
        return "".join([super().headline(), *top])

    def _confused_tiles(self, pairs: list[tuple[int, int]]) -> Iterator[Tile]:
        for label, predicted in pairs:
            places = np.flatnonzero((self.matches.truth == label) & (self.matches.answer == predicted))
            places = places[np.argsort(-self.matches.confidence[places], kind="stable")[:_EACH]]
            for place, view in zip(places, previews(self.source, self.rows[places].tolist())):
                row = self.rows[place]
                detail = f"{self.matches.confidence[place]:.0%} sure" if self.matches.has_confidences else ""
                yield Tile.of(self.source.ids[row], view, self.caption(row), detail)

    def _confusion_sections(self) -> list[Section]:
        if not (confusions := self._telling_confusions()):
            return []
        name = self.subject.classes.name
        sizes = Counter(self.matches.truth.tolist())
        errors = (~self.correct).sum()
        rows = [
            [name(a), name(b), Opens(f"{n:,}", {"label": name(a), "predicted": name(b)}), percent(n / sizes[a])]
            for (a, b), n in confusions
        ]
        text = (
            f"The commonest, and those of the weakest classes. They make {sum(n for _, n in confusions):,} of the "
            f"{errors:,} errors. The surest of the first few are shown."
        )
        tiles = partial(self._confused_tiles, [pair for pair, _ in confusions[:_PICTURED]])
        table = Table(["Label", "Called", "Inputs", "Share of the class"], rows)
        return [Section("Confusions", text, table=table, tiles=tiles)]

    def sections(self) -> list[Section]:
        thresholds = threshold_sections(self) if self._has_two_classes else []
        unknown = [self._rejection.section()] if self._rejection else []
        return [
            *self._confusion_sections(),
            *self._keep_sections(),
            *unknown,
            *thresholds,
            confidence_section(self.matches),
        ]
