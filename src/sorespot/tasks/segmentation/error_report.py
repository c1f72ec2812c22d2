"""A segmenter's errors: by class, by kind and by picture, and the likely faults of the masks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from sorespot.core import notices
from sorespot.core.data.tables import csv_bytes, csv_without_nan
from sorespot.core.encoders import Pretrained
from sorespot.core.errors import count
from sorespot.core.runs.folder import Files
from sorespot.core.runs.frames import Columns
from sorespot.core.runs.report import Bar, Opens, Section, Table
from sorespot.core.runs.report.charts import Ranges
from sorespot.core.runs.report.gallery import Gallery
from sorespot.core.slices import Phrases
from sorespot.features.evaluate.findings import Errors
from sorespot.features.evaluate.scorecard import percent, ratio, with_interval
from sorespot.tasks.segmentation.counts import KINDS
from sorespot.tasks.segmentation.overlays import Overlays
from sorespot.tasks.segmentation.scorecard import FOUND_IOU, MaskScorecard
from sorespot.tasks.segmentation.segmented import SegmenterRunner
from sorespot.tasks.segmentation.suspects import Suspects, find_suspects

_SUSPECTS = "likely faults of the masks"
_SUSPECTS_SHOWN = 50
_CHARTED = 20  # classes
_QUESTIONS = {"wrong_class": "Is this really {}?", "missing_region": "Is some {} not labelled?"}


def _plain(kind: str) -> str:
    return kind.replace("_", " ")


def picture_mious(card: MaskScorecard) -> np.ndarray:
    """Each picture's own, over the classes that are labelled in it."""
    is_labelled = card.seen.records["labelled"] > 0
    return np.asarray(ratio(np.where(is_labelled, card.ious, 0).sum(1), is_labelled.sum(1)))


def class_lists(card: MaskScorecard, is_listed: np.ndarray) -> list[str]:
    """For each picture, the names of its marked classes, as the viewer takes several."""
    return [";".join(card.class_names[label] for label in np.flatnonzero(row).tolist()) for row in is_listed]


@dataclass
class MaskErrors(Errors):
    scorecard: MaskScorecard
    suspects: Suspects

    def __post_init__(self) -> None:
        self.slices = {}
        self._records = self.scorecard.seen.records
        self._overlays = Overlays(self.scorecard.source, {"model": self.scorecard.seen})

    @classmethod
    def of(
        cls, runner: SegmenterRunner, scorecard: MaskScorecard, phrases: Phrases | None, encoders: Sequence[Pretrained]
    ) -> Self:
        notices.skip("slices", "a segmenter's are not sought. Give a table's column to --by")
        return cls(scorecard, find_suspects(scorecard.seen))

    @cached_property
    def _kind_shares(self) -> dict[str, float]:
        """Of all wrong pixels, on the pictures that have an answer."""
        totals = self._records["kinds"][self.scorecard.answered].sum(0)
        return dict(zip(KINDS, (totals / max(1, totals.sum())).tolist()))

    def _most_taken_for(self, label: int) -> str:
        taken = np.bincount(self._records["taken_for"][:, label], self._records["taken"][:, label])
        return self.scorecard.class_names[int(taken.argmax())] if taken.any() else ""

    @cached_property
    def _classes(self) -> list[dict[str, Any]]:
        """Those that the labels or the model have, the weakest first."""
        card = self.scorecard
        others = {name: card.by_class(name).tolist() for name in card.CLASS_MEASURES[1:]}
        labelled = self._records["labelled"]
        rows = [
            {"class": name, "pictures": int(np.count_nonzero(labelled[:, at])), "pixels": int(labelled[:, at].sum())}
            | dict(zip(("iou", "low", "high"), rate))
            | {measure: values[at] for measure, values in others.items()}
            | {"taken_for": self._most_taken_for(at)}
            for at, (name, (rate, _)) in enumerate(zip(card.class_names, card.class_rates("iou")))
            if not np.isnan(rate.value)
        ]
        return sorted(rows, key=lambda row: row["iou"])

    @cached_property
    def _by_picture(self) -> dict[str, np.ndarray]:
        judged = self._records["labelled"].sum(1)
        return {
            "miou": picture_mious(self.scorecard),
            "pixel_accuracy": ratio(self._records["hits"].sum(1), judged),
            **{kind: ratio(wrong, judged) for kind, wrong in zip(KINDS, self._records["kinds"].T)},
        }

    @property
    def _ignored_share(self) -> float:
        sizes = self.scorecard.source.sizes[self.scorecard.rows].prod(1)
        return float(1 - self._records["labelled"][sizes > 0].sum() / sizes.sum()) if sizes.any() else np.nan

    def summary(self) -> dict[str, Any]:
        card = self.scorecard
        summary: dict[str, Any] = {}
        for name in card.MEASURES:
            summary |= dict(zip((name, f"{name}_low", f"{name}_high"), card.interval(name)))
        summary["iou"] = {row["class"]: row["iou"] for row in self._classes}
        return summary | {"error_kinds": self._kind_shares, "ignored_share": self._ignored_share}

    def tables(self) -> dict[str, Callable[[], Columns]]:
        return {}

    def files(self) -> Files:
        card = self.scorecard
        ids = card.source.ids
        if self._classes:
            yield "classes.csv", csv_without_nan(list(self._classes[0]), (row.values() for row in self._classes))
        lines = zip((ids[row] for row in card.rows), *(values.tolist() for values in self._by_picture.values()))
        yield "pictures.csv", csv_without_nan(["id", *self._by_picture], lines)
        found = self.suspects
        doubted = zip(found.rows.tolist(), found.reasons, found.labels, found.scores.tolist())
        ranked = ([at, ids[row], why, card.class_names[own], s] for at, (row, why, own, s) in enumerate(doubted, 1))
        yield "suspects.csv", csv_bytes(["rank", "id", "reason", "class", "score"], ranked)

    def headline(self) -> str:
        value, low, high = self.scorecard.main_rate
        size = f"{count(len(self._classes), 'class', 'classes')} in {count(len(self.scorecard), 'picture')}"
        return f"mIoU is {value:.1%} (95%: {low:.1%} to {high:.1%}), over {size}."

    def weakness(self) -> str:
        if len(self._classes) < 2 or not (weakest := self._classes[0])["taken_for"]:
            return ""
        return (
            f"It is weakest on {weakest['class']}, at {weakest['iou']:.0%}, which it takes for {weakest['taken_for']}."
        )

    def notes(self) -> list[str]:
        notes = []
        commonest = max(self._kind_shares, key=self._kind_shares.__getitem__)
        if share := self._kind_shares[commonest]:
            notes.append(f'The commonest kind of error is "{_plain(commonest)}": {share:.0%} of the wrong pixels.')
        if self._ignored_share > 0:
            notes.append(f"{self._ignored_share:.1%} of the pixels are ignored. No answer there is right or wrong.")
        if invented := [row["class"] for row in self._classes if not row["pixels"]]:
            notes.append(f"No mask has {', '.join(invented)}, but the model does. Each counts as an IoU of 0.")
        return notes

    def figures(self) -> list[tuple[str | Opens, str]]:
        card = self.scorecard
        return [(percent(card.measure(name)), card.title(name)) for name in card.MEASURES]

    def gallery(self) -> Gallery:
        card = self.scorecard
        order = np.argsort(self._by_picture["miou"], kind="stable")
        kinds = self._records["kinds"]
        columns: dict[str, Any] = {
            "miou": self._by_picture["miou"][order],
            "error": np.where(kinds.any(1), np.array(list(map(_plain, KINDS)))[kinds.argmax(1)], "none")[order],
            "classes": class_lists(card, (self._records["labelled"] > 0)[order]),
            "weak": class_lists(card, (card.ious < FOUND_IOU)[order]),
        }
        return Gallery(
            card.source,
            card.rows[order],
            columns,
            {_SUSPECTS: self.suspects.rows[:_SUSPECTS_SHOWN]},
            lists=("classes", "weak"),
            titles={"miou": "mIoU", "error": "main error", "weak": f"IoU under {FOUND_IOU:g}"},
            painting=self._overlays.painting(),
            captioned=2,
        )

    def _class_section(self) -> Section:
        rows = [
            [
                row["class"],
                Opens(f"{row['pictures']:,}", {"classes": row["class"]}),
                Bar(row["iou"], with_interval(row["iou"], row["low"], row["high"])),
                *(percent(row[name]) for name in ("boundary_iou", "precision", "recall")),
                row["taken_for"],
            ]
            for row in self._classes
        ]
        header = ["Class", "Pictures", "IoU (95%)", "Boundary IoU", "Precision", "Recall", "Most often taken for"]
        shown = self._classes[:_CHARTED]
        names, values, low, high = ([row[key] for row in shown] for key in ("class", "iou", "low", "high"))
        places = [{"classes": name} for name in names]
        chart = Ranges("IoU", names, values, low, high, self.scorecard.measure("miou"), [False] * len(shown), places)
        text = "The weakest comes first. Each class's pixels are summed over all pictures."
        folded = f"All {len(rows):,} classes" if len(rows) > _CHARTED else ""
        return Section("Classes", text, table=Table(header, rows), charts=[chart] if shown else [], folded=folded)

    def _caption(self, row: int) -> str:
        return f"mIoU {percent(self._by_picture['miou'][np.searchsorted(self.scorecard.rows, row)])}"

    def _error_sections(self) -> Iterator[Section]:
        rows = [
            [_plain(kind), KINDS[kind], Bar(share, where={"error": _plain(kind)})]
            for kind, share in sorted(self._kind_shares.items(), key=lambda pair: -pair[1])
        ]
        yield Section("Kinds of error", table=Table(["Kind", "What it is", "Share of the wrong pixels"], rows))
        mious = self._by_picture["miou"]
        order = np.argsort(mious, kind="stable")
        if len(worst := self.scorecard.rows[order[mious[order] < 1]]):
            tiles = partial(self._overlays.tiles, worst, self._caption)
            yield Section("The worst pictures", self._overlays.legend(), tiles=tiles, shows=Opens("See all", {}))

    def _suspect_sections(self) -> Iterator[Section]:
        found = self.suspects
        if not len(found.rows):
            return
        names = self.scorecard.class_names
        asked = {
            row: _QUESTIONS[why].format(names[label])
            for row, why, label in zip(found.rows.tolist(), found.reasons, found.labels)
        }
        text = (
            "The model is sure against the labels here, on a class that it usually gets right. "
            "Many are its own errors, so check each before you change it. suspects.csv ranks all."
        )
        shows = Opens(f"See the first {min(len(found.rows), _SUSPECTS_SHOWN)}", {"_set": _SUSPECTS})
        tiles = partial(self._overlays.tiles, found.rows, asked.__getitem__)
        yield Section(_SUSPECTS.capitalize(), text, tiles=tiles, shows=shows)

    def sections(self) -> list[Section]:
        return [self._class_section(), *self._error_sections(), *self._suspect_sections()]
