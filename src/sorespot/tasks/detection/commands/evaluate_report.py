"""The verdict, the page and the files of a detector's evaluation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from sorespot.core.data.tables import csv_bytes
from sorespot.core.errors import count
from sorespot.core.runs.report import Bar, Level, Opens, Report, Section, Table
from sorespot.core.runs.report.charts import Curves, Line
from sorespot.core.runs.report.gallery import Gallery, metadata_key
from sorespot.features.evaluate.rules import Outcome, gate_words, rule_sections
from sorespot.features.evaluate.scorecard import percent, with_interval
from sorespot.tasks.detection.conditions import Curve, condition_files, condition_sections
from sorespot.tasks.detection.data.coco import results_json
from sorespot.tasks.detection.listing import BoxTable
from sorespot.tasks.detection.measures.errors import MEANINGS, Outcomes
from sorespot.tasks.detection.measures.scorecard import DetectionScorecard
from sorespot.tasks.detection.measures.slices import BoxSlice
from sorespot.tasks.detection.pictures import legend
from sorespot.tasks.detection.session import Detections
from sorespot.tasks.detection.suspects import Suspects

_OBJECTS, _SUSPECTS = "labelled objects", "likely faults of the labels"
_PICTURED_KINDS, _PICTURED_SLICES, _SUSPECTS_SHOWN = 3, 3, 100
_FEWEST_FOR_A_THRESHOLD = 30  # objects of a class
_PRECISIONS = (0.5, 0.8, 0.9, 0.95)


def _plain(outcome: str) -> str:
    return {"both": "misplaced and wrong class"}.get(outcome, outcome.replace("_", " "))


@dataclass(frozen=True)
class Findings:
    seen: Detections
    scorecard: DetectionScorecard
    threshold_origin: str
    outcomes: Outcomes
    slices: Sequence[BoxSlice]
    suspects: Suspects
    groups: Mapping[str, Mapping[str, DetectionScorecard]]
    curves: Sequence[Curve]
    rules: Sequence[Outcome]
    doubts: Sequence[str]
    notes: Sequence[str]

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
        """Those with objects or boxes, the commonest first."""
        card, rows = self.scorecard, []
        (_, objects, boxes), intervals = card.class_counts(), card.class_rates("map50")
        measures = {name: card.by_class(name).tolist() for name in ("map", "precision", "recall")}
        for label in (label for label in np.argsort(-objects, kind="stable").tolist() if objects[label] + boxes[label]):
            row = {"class": card.class_names[label], "objects": int(objects[label]), "boxes": int(boxes[label])}
            row |= dict(zip(("map50", "low", "high"), intervals[label][0])) | {k: v[label] for k, v in measures.items()}
            own = card.matched.sweep(label).best_threshold if objects[label] >= _FEWEST_FOR_A_THRESHOLD else None
            rows.append(row | {"threshold": own or np.nan})
        return rows

    def _rows_of(self, one: BoxSlice) -> np.ndarray:
        return self.table.of_object[one.found.rows] if one.of_objects else self.table.of_found(one.found.rows)

    def ids_in(self, one: BoxSlice) -> tuple[str, ...]:
        return tuple(
            self.scorecard.source.ids[row] for row in np.unique(self.table.marks.boxes.photo[self._rows_of(one)])
        )

    def summary(self) -> dict[str, Any]:
        card, summary = self.scorecard, dict[str, Any]()
        for name in ("map", "map50"):
            summary |= dict(zip((name, f"{name}_low", f"{name}_high"), card.interval(name)))
        summary |= {"threshold": card.threshold, "lost_to": self.lost_to}
        summary |= {"at_threshold": {name: card.measure(name) for name in ("precision", "recall", "f1")}}
        summary |= {"recall": {row["class"]: row["recall"] for row in self._classes if row["objects"]}}
        summary |= {"inputs": len(card.rows), "objects": len(card.matched.objects), "clusters": card.clusters.count}
        summary |= {"slices": len(self.slices), "suspects": len(self.suspects.reasons), "doubts": self.doubts}
        if self.rules:
            summary |= {"rules": [rule.summary for rule in self.rules], "passed": all(r.passed for r in self.rules)}
        return summary

    def thresholds(self) -> dict[str, np.ndarray]:
        sweep = self.scorecard.matched.sweep()
        return {"threshold": sweep.scores, "precision": sweep.precision, "recall": sweep.recall, "f1": sweep.f1}

    def _group_rows(self) -> Iterator[list[Any]]:
        for column, value, part in ((c, v, part) for c, parts in self.groups.items() for v, part in parts.items()):
            yield [
                column,
                value,
                len(part.rows),
                *part.interval("map50"),
                *map(part.measure, ("map", "precision", "recall")),
            ]

    def files(self) -> Iterator[tuple[str, bytes]]:
        def table(header: Sequence[str], rows: Any) -> bytes:
            return csv_bytes(header, (["" if cell != cell else cell for cell in row] for row in rows))

        ids, doubted = self.scorecard.source.ids, self.suspects.boxes
        yield "boxes.csv", self.table.csv()
        yield "predictions.json", results_json(self.seen.photos, self.seen.found, self.seen.names)
        yield "classes.csv", table(list(self._classes[0]), (row.values() for row in self._classes))
        columns = doubted.photo.tolist(), self.suspects.reasons, doubted.score.tolist(), doubted.xywh.round(2).tolist()
        lines = ([rank, ids[row], why, score, *box] for rank, (row, why, score, box) in enumerate(zip(*columns), 1))
        yield "suspects.csv", table(["rank", "id", "reason", "score", "x", "y", "width", "height"], lines)
        ranked = [(rank, one, one.found) for rank, one in enumerate(self.slices, 1)]
        lines = ([rank, one.name, s.source, len(s.rows), s.error, s.low, s.high, s.expected] for rank, one, s in ranked)
        yield "slices.csv", table(["rank", "name", "source", "size", "error", "low", "high", "expected"], lines)
        yield (
            "slice-members.csv",
            table(["rank", "id"], ([rank, at] for rank, one, _ in ranked for at in self.ids_in(one))),
        )
        if self.groups:
            header = ["column", "value", "size", "map50", "low", "high", "map", "precision", "recall"]
            yield "groups.csv", table(header, self._group_rows())
        yield from condition_files(self.curves)

    def _threshold_section(self) -> Section:
        card, sweep = self.scorecard, self.scorecard.matched.sweep()
        rows = [[f"{card.threshold:g}", "in use", *(percent(card.measure(m)) for m in ("precision", "recall", "f1"))]]
        aims = {"the best F1": int(sweep.f1.argmax())} if sweep.best_threshold not in (None, card.threshold) else {}
        aims |= {
            f"a precision of {p:.0%}": int(met[-1])
            for p in _PRECISIONS
            if len(met := np.flatnonzero(sweep.precision >= p))
        }
        for aim, at in aims.items():
            rows.append(
                [
                    f"{sweep.threshold_at(at):.3g}",
                    aim,
                    *(percent(v[at]) for v in (sweep.precision, sweep.recall, sweep.f1)),
                ]
            )
        lines = [Line(sweep.scores, values, name) for name, values in list(self.thresholds().items())[1:]]
        charts = [
            Curves("At each threshold", "threshold", "", lines, "linear"),
            Curves("Precision and recall", "recall", "precision", [Line(sweep.recall, sweep.precision)]),
        ]
        text = "A threshold that is chosen on this data does a little worse on other data."
        table = Table(["Threshold", "Chosen for", "Precision", "Recall", "F1"], rows)
        return Section("Thresholds", text, table=table, charts=charts if len(sweep.scores) else ())

    def _error_sections(self) -> Iterator[Section]:
        kinds = sorted(self.lost_to, key=lambda kind: -self.lost_to[kind])
        members, top = {kind: self.table.having(kind) for kind in kinds}, max(*self.lost_to.values(), 1e-9)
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
                (name := row["class"]),
                Opens(f"{row['objects']:,}", {"_set": _OBJECTS, "label": name}),
                Bar(np.nan_to_num(row["map50"]), with_interval(row["map50"], row["low"], row["high"])),
                Opens(percent(row["precision"]), {"predicted": name}),
                Opens(percent(row["recall"]), {"label": name, "outcome": "missed"}),
                "–" if np.isnan(row["threshold"]) else f"{row['threshold']:g}",
            ]
            for row in self._classes
        ]
        text = f"A class with at least {_FEWEST_FOR_A_THRESHOLD} objects gets the threshold of its own best F1."
        table = Table(["Class", "Objects", "AP50 (95%)", "Precision", "Recall", "Own threshold"], rows)
        return Section("Classes", text, table=table, folded=f"All {len(rows):,} classes" * (len(rows) > 15))

    def _group_sections(self) -> Iterator[Section]:
        for heading in self.groups:
            rows = [
                [
                    Opens(value or "(empty)", {metadata_key(heading): value}),
                    f"{size:,}",
                    with_interval(*rates[:3]),
                    *map(percent, rates[4:]),
                ]
                for column, value, size, *rates in self._group_rows()
                if column == heading
            ]
            text = "A group's mAP50 is over its own classes, and is flattered where they are rare."
            yield Section(
                f"By {heading}", text, table=Table([heading, "Photos", "mAP50 (95%)", "Precision", "Recall"], rows)
            )

    def _slice_sections(self) -> Iterator[Section]:
        if not self.slices:
            yield Section("Weak slices", "None was confirmed, by an object's size, crowding or place, or by its photo.")
            return
        rows = [
            [
                one.name,
                Opens(f"{len(s.rows):,}", {"_set": one.name}),
                Bar(s.error, with_interval(s.error, s.low, s.high)),
                percent(s.expected),
            ]
            for one, s in ((one, one.found) for one in self.slices)
        ]
        text = (
            "Each was found on one half of the photos and confirmed on the other, with the number of tries allowed for."
        )
        yield Section(
            "Weak slices", text, "warning", Table(["Slice", "Size", "Error (95%)", "Its classes explain"], rows)
        )
        for one in self.slices[:_PICTURED_SLICES]:
            wrong = np.random.default_rng(0).permutation(self._rows_of(one)[one.found.wrong])
            shows = Opens(f"See all {len(one.found.rows):,}", {"_set": one.name})
            yield Section(f"Slice of {one.name}", tiles=partial(self.table.tiles, wrong), shows=shows)

    @cached_property
    def _suspect_rows(self) -> np.ndarray:
        return self.table.of_found(self.suspects.witnesses[:_SUSPECTS_SHOWN])

    def _suspect_sections(self) -> Iterator[Section]:
        if len(rows := self._suspect_rows):
            notes = {row: f"{_plain(why).capitalize()}? " for row, why in zip(rows.tolist(), self.suspects.reasons)}
            text = (
                "The model's box is in bold, where a label may be missing, of the wrong class, or shifted. "
                "Many are the model's own errors, so look before you mend. suspects.csv has all."
            )
            shows = Opens(f"See the first {len(rows):,}", {"_set": _SUSPECTS})
            yield Section(_SUSPECTS.capitalize(), text, tiles=partial(self.table.tiles, rows, notes), shows=shows)

    def _gallery(self) -> Gallery:
        return self.table.gallery(
            {one.name: self._rows_of(one) for one in self.slices} | {_SUSPECTS: self._suspect_rows}
        )

    def report(self) -> Report:
        card, worst = self.scorecard, max(self.lost_to, key=lambda kind: self.lost_to[kind])
        (value, low, high), objects = card.interval("map50"), len(card.matched.objects)
        size = f"{count(objects, 'object')} in {count(len(card.rows), 'photo')}"
        verdict = f"mAP50 is {value:.1%} (95%: {low:.1%} to {high:.1%}), on {size}."
        precision, recall = (percent(card.measure(name)) for name in ("precision", "recall"))
        notes = [f"Broken: {rule.rule} ({rule.finding})." for rule in self.rules if not rule.passed]
        notes += [
            *self.doubts,
            f"At a threshold of {card.threshold:g}, {self.threshold_origin}, "
            f"precision is {precision} and recall {recall}.",
        ]
        notes += [f'The costliest kind of error is "{_plain(worst)}": {100 * self.lost_to[worst]:.1f} points.'] * bool(
            self.lost_to[worst]
        )
        notes += [
            *self.notes,
            *(
                f"  weak slice, {one.name}: {one.found.error:.0%} for {one.found.expected:.0%}"
                for one in self.slices[:5]
            ),
        ]
        figures: list[tuple[str | Opens, str]] = [
            (percent(value), "mAP50"),
            (percent(card.measure("map")), "mAP, at IoU 0.5 to 0.95"),
        ]
        figures += [(precision, f"precision at {card.threshold:g}"), (Opens(recall, {"outcome": "missed"}), "recall")]
        sections = [
            *rule_sections(self.rules),
            self._threshold_section(),
            *self._error_sections(),
            self._class_section(),
        ]
        sections += [
            *self._group_sections(),
            *self._slice_sections(),
            *condition_sections(self.curves),
            *self._suspect_sections(),
        ]
        level: Level = (
            "problem"
            if not all(rule.passed for rule in self.rules)
            else "warning"
            if self.doubts
            else "fine"
            if self.rules
            else "note"
        )
        opening = gate_words(self.rules) + "The card looks wrong. " * bool(self.doubts)
        return Report(opening + verdict, level, notes, figures, sections, gallery=self._gallery)
