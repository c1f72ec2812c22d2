"""A detector's errors: their kinds, its thresholds, its weak slices, and the likely faults of the labels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from sorespot.core import notices
from sorespot.core.data.tables import csv_without_nan
from sorespot.core.encoders import Pretrained
from sorespot.core.errors import count
from sorespot.core.runs.frames import Columns
from sorespot.core.runs.report import Bar, Opens, Section, Table, Tile
from sorespot.core.runs.report.charts import Curves, Line
from sorespot.core.runs.report.gallery import Gallery
from sorespot.core.runs.slice_report import PAIRED, SIDES, slices_csv
from sorespot.core.slices import Phrases
from sorespot.features.evaluate.findings import Errors
from sorespot.features.evaluate.scorecard import percent, with_interval
from sorespot.tasks.detection.data.coco import results_json
from sorespot.tasks.detection.detections import DetectorRunner
from sorespot.tasks.detection.listing import BoxTable
from sorespot.tasks.detection.measures.errors import MEANINGS, Outcomes
from sorespot.tasks.detection.measures.slices import BoxSlice, find_box_slices
from sorespot.tasks.detection.mending import Mending
from sorespot.tasks.detection.models.recorded import has_scores
from sorespot.tasks.detection.pictures import legend
from sorespot.tasks.detection.scorecard import BoxScorecard
from sorespot.tasks.detection.suspects import Suspects, find_suspects

_OBJECTS = "labelled objects"
_SUSPECTS = "likely faults of the labels"
_PICTURED_KINDS = 3
_PICTURED_SLICES = 3
_SUSPECTS_SHOWN = 100
_FEWEST_FOR_A_THRESHOLD = 30  # objects of a class
_NAMED_SLICES = 5
_PRECISIONS = (0.5, 0.8, 0.9, 0.95)
_MOST_UNFOLDED = 15  # classes
_AT_THRESHOLD = ("precision", "recall", "f1")


def _plain(outcome: str) -> str:
    return {"both": "misplaced and wrong class"}.get(outcome, outcome.replace("_", " "))


@dataclass
class BoxErrors(Errors):
    scorecard: BoxScorecard
    outcomes: Outcomes
    found: Sequence[BoxSlice]
    suspects: Suspects

    def __post_init__(self) -> None:
        self.seen = self.scorecard.seen
        self.doubts = self.scorecard.doubts.of_the_card
        self.has_scores = has_scores(self.seen.detector)
        self.mending = Mending.of(self.seen.photos, self.suspects, self.scorecard.matched.found, list(self.seen.names))
        self.slices = {one.name: self.ids_in(one) for one in self.found}

    @classmethod
    def of(
        cls, runner: DetectorRunner, scorecard: BoxScorecard, phrases: Phrases | None, encoders: Sequence[Pretrained]
    ) -> Self:
        matched = scorecard.matched
        threshold = scorecard.threshold
        photos = scorecard.source
        outcomes = Outcomes.of(matched)
        slices = find_box_slices(matched, threshold, photos, scorecard.traits, runner.seed, phrases)
        if not has_scores(scorecard.seen.detector):
            notices.skip("thresholds and suspected labels", "they need a score for each box")
            return cls(scorecard, outcomes, slices, Suspects.none())
        return cls(scorecard, outcomes, slices, find_suspects(outcomes, photos.sizes, threshold))

    @cached_property
    def table(self) -> BoxTable:
        return BoxTable.of(
            self.seen, self.outcomes, self.scorecard.threshold, self.suspects.witnesses[:_SUSPECTS_SHOWN]
        )

    @cached_property
    def lost_to(self) -> dict[str, float]:
        return self.outcomes.lost_to()

    @cached_property
    def _classes(self) -> list[dict[str, Any]]:
        """A row of classes.csv for each class with objects or boxes, the commonest first."""
        card = self.scorecard
        rows = []
        _, objects, boxes = card.class_counts()
        intervals = card.class_rates("map50")
        measures = {name: card.by_class(name).tolist() for name in ("map", "precision", "recall")}
        for label in np.argsort(-objects, kind="stable").tolist():
            if not objects[label] + boxes[label]:
                continue
            row = {"class": card.class_names[label], "objects": int(objects[label]), "boxes": int(boxes[label])}
            row |= dict(zip(("map50", "low", "high"), intervals[label][0]))
            row |= {name: values[label] for name, values in measures.items()}
            has_own = self.has_scores and objects[label] >= _FEWEST_FOR_A_THRESHOLD
            own = card.matched.sweep(label).best_threshold if has_own else None
            rows.append(row | {"threshold": own or np.nan})
        return rows

    def _rows_of(self, one: BoxSlice, places: np.ndarray | None = None) -> np.ndarray:
        """The table's rows for a slice's members, or for other `places` among its kind of box."""
        places = one.found.rows if places is None else places
        return self.table.of_object[places] if one.of_objects else self.table.of_found(places)

    def ids_in(self, one: BoxSlice) -> tuple[str, ...]:
        photos = np.unique(self.table.marks.boxes.photo[self._rows_of(one)])
        return tuple(self.scorecard.source.ids[row] for row in photos)

    def summary(self) -> dict[str, Any]:
        card = self.scorecard
        summary = dict[str, Any]()
        for name in ("map", "map50"):
            summary |= dict(zip((name, f"{name}_low", f"{name}_high"), card.interval(name)))
        summary |= {"threshold": card.threshold if self.has_scores else None, "lost_to": self.lost_to}
        summary |= {"at_threshold": {name: card.measure(name) for name in _AT_THRESHOLD}}
        return summary | {
            "objects": len(card.matched.objects),
            "suspects": len(self.suspects.reasons),
            "doubts": self.doubts,
        }

    def tables(self) -> dict[str, Callable[[], Columns]]:
        return {"thresholds": self.thresholds} if self.has_scores else {}

    def thresholds(self) -> dict[str, np.ndarray]:
        sweep = self.scorecard.matched.sweep()
        return {"threshold": sweep.scores, "precision": sweep.precision, "recall": sweep.recall, "f1": sweep.f1}

    def files(self) -> Iterator[tuple[str, bytes]]:
        yield "boxes.csv", self.table.csv()
        yield "predictions.json", results_json(self.seen.photos, self.seen.found, self.seen.names, self.has_scores)
        yield "classes.csv", csv_without_nan(list(self._classes[0]), (row.values() for row in self._classes))
        yield "suspects.csv", self._suspects_csv()
        yield from self.mending.files()
        yield "slices.csv", slices_csv([one.named for one in self.found])
        members = ([rank, sample] for rank, one in enumerate(self.found, 1) for sample in self.ids_in(one))
        yield "slice-members.csv", csv_without_nan(["rank", "id"], members)

    def _suspects_csv(self) -> bytes:
        ids = self.scorecard.source.ids
        boxes = self.suspects.boxes
        suspects = zip(boxes.photo.tolist(), self.suspects.reasons, boxes.score.tolist(), boxes.xywh.round(2).tolist())
        lines = ([rank, ids[row], why, score, *box] for rank, (row, why, score, box) in enumerate(suspects, 1))
        return csv_without_nan(["rank", "id", "reason", "score", "x", "y", "width", "height"], lines)

    def _other_thresholds(self) -> dict[str, int]:
        """What a threshold might be chosen for, and the place in the sweep that gives it."""
        sweep = self.scorecard.matched.sweep()
        aims = {}
        if sweep.best_threshold not in (None, self.scorecard.threshold):
            aims["the best F1"] = int(sweep.f1.argmax())
        for precision in _PRECISIONS:
            met = np.flatnonzero(sweep.precision >= precision)
            if len(met):
                aims[f"a precision of {precision:.0%}"] = int(met[-1])
        return aims

    def _threshold_section(self) -> Section:
        card = self.scorecard
        sweep = card.matched.sweep()
        rows = [[f"{card.threshold:g}", "in use", *(percent(card.measure(name)) for name in _AT_THRESHOLD)]]
        for aim, at in self._other_thresholds().items():
            rates = [percent(values[at]) for values in (sweep.precision, sweep.recall, sweep.f1)]
            rows.append([f"{sweep.threshold_at(at):.3g}", aim, *rates])
        lines = [Line(sweep.scores, getattr(sweep, name), name) for name in _AT_THRESHOLD]
        charts = [
            Curves("At each threshold", "threshold", "", lines, "linear"),
            Curves("Precision and recall", "recall", "precision", [Line(sweep.recall, sweep.precision)]),
        ]
        text = "A threshold that is chosen on this data does a little worse on other data."
        table = Table(["Threshold", "Chosen for", "Precision", "Recall", "F1"], rows)
        return Section("Thresholds", text, table=table, charts=charts if len(sweep.scores) else ())

    def _error_sections(self) -> Iterator[Section]:
        kinds = sorted(self.lost_to, key=lambda kind: -self.lost_to[kind])
        members = {kind: self.table.having(kind) for kind in kinds}
        top = max(*self.lost_to.values(), 1e-9)
        rows = [
            [
                _plain(kind),
                MEANINGS[kind],
                Opens(f"{len(members[kind]):,}", {"outcome": kind}),
                Bar(self.lost_to[kind] / top, f"{100 * self.lost_to[kind]:.1f}"),
            ]
            for kind in kinds
        ]
        text = "The counts are at the threshold. The gain is from curing that kind alone, at every score."
        yield Section(
            "Kinds of error", text, table=Table(["Kind", "What it is", "Count", "Points of mAP50 to gain"], rows)
        )
        for kind in [kind for kind in kinds if len(members[kind])][:_PICTURED_KINDS]:
            shows = Opens(f"See all {len(members[kind]):,}", {"outcome": kind})
            text = f"{'The largest' if kind == 'missed' else 'The surest'}, in bold. {legend()}"
            yield Section(f"Errors: {_plain(kind)}", text, tiles=partial(self.table.tiles, members[kind]), shows=shows)

    def _class_section(self) -> Section:
        rows = [
            [
                row["class"],
                Opens(f"{row['objects']:,}", {"_set": _OBJECTS, "label": row["class"]}),
                Bar(np.nan_to_num(row["map50"]), with_interval(row["map50"], row["low"], row["high"])),
                Opens(percent(row["precision"]), {"predicted": row["class"]}),
                Opens(percent(row["recall"]), {"label": row["class"], "outcome": "missed"}),
                "–" if np.isnan(row["threshold"]) else f"{row['threshold']:g}",
            ]
            for row in self._classes
        ]
        text = f"A class with at least {_FEWEST_FOR_A_THRESHOLD} objects gets the threshold of its own best F1."
        table = Table(["Class", "Objects", "AP50 (95%)", "Precision", "Recall", "Own threshold"], rows)
        folded = f"All {len(rows):,} classes" if len(rows) > _MOST_UNFOLDED else ""
        return Section("Classes", text, table=table, folded=folded)

    def _slice_sections(self) -> Iterator[Section]:
        if not self.found:
            yield Section("Weak slices", "None was confirmed, by an object's size, crowding or place, or by its photo.")
            return
        rows = [
            [
                one.named.title,
                Opens(f"{len(one.found.rows):,}", {"_set": one.name}),
                Bar(one.found.error, with_interval(one.found.error, one.found.low, one.found.high)),
                percent(one.found.expected),
            ]
            for one in self.found
        ]
        text = "Each was found on one half of the photos and confirmed on the other."
        yield Section(
            "Weak slices", text, "warning", Table(["Slice", "Size", "Error (95%)", "Its classes explain"], rows)
        )
        for one in self.found[:_PICTURED_SLICES]:
            shows = Opens(f"See all {len(one.found.rows):,}", {"_set": one.name})
            yield Section(f"Slice of {one.named.title}", PAIRED, tiles=partial(self._pairs, one), shows=shows)

    def _pairs(self, one: BoxSlice) -> Iterator[Tile]:
        for pair in one.found.contrasts:
            tiles = [tile for row in self._rows_of(one, pair) for tile in self.table.tiles(np.array([row]))]
            views = [(side, tile.views[0][1]) for side, tile in zip(SIDES, tiles)]
            if len(views) == len(SIDES):
                yield replace(tiles[0], views=views)

    @cached_property
    def _suspect_rows(self) -> np.ndarray:
        return self.table.of_found(self.suspects.witnesses[:_SUSPECTS_SHOWN])

    def _suspect_sections(self) -> Iterator[Section]:
        rows = self._suspect_rows
        if not len(rows):
            return
        notes = {row: f"{_plain(why).capitalize()}? " for row, why in zip(rows.tolist(), self.suspects.reasons)}
        text = (
            "The model's box is in bold, where a label may be missing, of the wrong class, or shifted. "
            "Many are the model's own errors, so check each before you change a label. suspects.csv lists them all."
        )
        shows = Opens(f"See the first {len(rows):,}", {"_set": _SUSPECTS})
        tiles = partial(self.table.tiles, rows, notes)
        how = f"How to mend the first {count(len(self.mending.rows), 'photo')}", "label-studio/README.txt"
        links = [how] if len(self.mending.rows) else []
        yield Section(_SUSPECTS.capitalize(), text, tiles=tiles, links=links, shows=shows)

    def gallery(self) -> Gallery:
        return self.table.gallery(
            {one.name: self._rows_of(one) for one in self.found} | {_SUSPECTS: self._suspect_rows}
        )

    def headline(self) -> str:
        card = self.scorecard
        value, low, high = card.main_rate
        size = f"{count(len(card.matched.objects), 'object')} in {count(len(card), 'photo')}"
        return f"mAP50 is {value:.1%} (95%: {low:.1%} to {high:.1%}), on {size}."

    def weakness(self) -> str:
        if not self.found:
            return ""
        worst = self.found[0]
        fault = "are missed" if worst.of_objects else "are false"
        return f"In its weakest slice, {worst.found.error:.0%} {fault}: {worst.named.title}."

    def notes(self) -> list[str]:
        card = self.scorecard
        precision, recall = (percent(card.measure(name)) for name in ("precision", "recall"))
        threshold = f"{card.threshold:g}, {self.seen.detector.threshold_origin}"
        where = f"At a threshold of {threshold}" if self.has_scores else "With all its boxes"
        notes = [f"{where}, precision is {precision} and recall {recall}."]
        worst = max(self.lost_to, key=self.lost_to.__getitem__)
        if self.lost_to[worst]:
            notes.append(f'The costliest kind of error is "{_plain(worst)}": {100 * self.lost_to[worst]:.1f} points.')
        for one in self.found[:_NAMED_SLICES]:
            notes.append(f"  weak slice, {one.named.title}: {one.found.error:.0%} for {one.found.expected:.0%}")
        return notes

    def figures(self) -> list[tuple[str | Opens, str]]:
        card = self.scorecard
        return [
            (percent(card.measure("map50")), "mAP50"),
            (percent(card.measure("map")), "mAP, at IoU 0.5 to 0.95"),
            (
                percent(card.measure("precision")),
                f"precision at {card.threshold:g}" if self.has_scores else "precision",
            ),
            (Opens(percent(card.measure("recall")), {"outcome": "missed"}), "recall"),
        ]

    def sections(self) -> list[Section]:
        return [
            *([self._threshold_section()] if self.has_scores else []),
            *self._error_sections(),
            self._class_section(),
            *self._slice_sections(),
            *self._suspect_sections(),
        ]
