"""The verdict, the page and the files of a diff."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from sorespot.core.data.answers import Answers
from sorespot.core.data.sampling import stratified_order
from sorespot.core.data.tables import csv_bytes
from sorespot.core.errors import first_few
from sorespot.core.runs.junit import Case, junit_bytes
from sorespot.core.runs.labelling import Question, labelling_files, page_names, previews
from sorespot.core.runs.report import Bar, Level, Next, Report, Section, Table, Tile, count
from sorespot.core.runs.report.charts import Ranges
from sorespot.core.runs.slice_report import slice_files, slice_sections
from sorespot.core.slices import Slice
from sorespot.features.diff.blame import Blame
from sorespot.features.diff.changes import Changes
from sorespot.features.diff.costs import Cost
from sorespot.features.diff.groups import ClassChange
from sorespot.features.diff.paired import Tally, Verdict
from sorespot.features.diff.versions import Said, Version, card_differences

_TILES, _CHARTED, _LAYERS = 24, 16, 12
_LEVELS: dict[Verdict, Level] = {"better": "fine", "equivalent": "fine", "undecided": "warning", "worse": "problem"}


def _points(change: float) -> str:
    return f"{100 * change:+z.2f}".replace("-", "−")


def _bytes(size: int | None) -> str:
    return "unknown" if size is None else f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:,.0f} kB"


@dataclass(frozen=True)
class Findings:
    old: Version
    new: Version
    changes: Changes
    tolerance: float
    """As a share of the inputs."""
    is_strict: bool
    """Whether `undecided` fails the gate."""
    answers: Answers
    asked: np.ndarray
    classes: Sequence[ClassChange]
    slices: Mapping[str, Sequence[Slice]]
    blame: Blame | None
    costs: Sequence[Cost]

    @property
    def verdict(self) -> Verdict:
        return self.changes.tally.verdict(self.tolerance)

    @property
    def passed(self) -> bool:
        return self.verdict != "worse" and not (self.is_strict and self.verdict == "undecided")

    @property
    def harmed(self) -> list[ClassChange]:
        return [one for one in self.classes if one.is_beyond_chance and one.regressed > one.fixed]

    @property
    def weak_slices(self) -> Sequence[Slice]:
        return self.slices.get("regressed") or self.slices.get("changed") or []

    @cached_property
    def _questions(self) -> list[Question]:
        """Without either model's answer, which would sway the labeller."""
        source = self.changes.source
        return [Question(row, source.ids[row], source.digest(row)) for row in self.asked.tolist()]

    def _answer(self, said: Said, row: int) -> str:
        return self.changes.head.classes.name(said.decided[row]) if said.answered[row] else ""

    def _outcome(self, row: int) -> str:
        changes = self.changes
        if not changes.labelled[row]:
            return ""
        return "fixed" if changes.fixed[row] else "regressed" if changes.regressed[row] else "both wrong"

    def _change(self, row: int) -> list[object]:
        changes, sides = self.changes, (self.changes.old, self.changes.new)
        return [
            changes.source.ids[row],
            changes.head.classes.name(changes.y[row]),
            *(self._answer(said, row) for said in sides),
            *(float(said.confidence[row]) if said.answered[row] else "" for said in sides),
            self._outcome(row),
            changes.source.digest(row),
        ]

    def files(self) -> Iterator[tuple[str, bytes]]:
        source, classes = self.changes.source, self.changes.head.classes
        header = ["id", "label", "old", "new", "old_confidence", "new_confidence", "outcome", "digest"]
        yield "changes.csv", csv_bytes(header, map(self._change, self.changes.disagreements.tolist()))
        yield from slice_files(source, self.weak_slices)
        if self.blame:
            yield "layers.csv", csv_bytes(["layer", "share"], self.blame.shares.items())
        if questions := self._questions:
            rows = ([rank, question.id, question.digest, ""] for rank, question in enumerate(questions, 1))
            yield "selection.csv", csv_bytes(["rank", "id", "digest", "label"], rows)
            yield from labelling_files(source, classes, {"selection": questions})
        if self.answers.labels:
            given = (
                [source.ids[row], classes.name(label), source.digest(row), "yes" * (row in self.answers.settled)]
                for row, label in self.answers.labels.items()
            )
            yield "labelled.csv", csv_bytes(["id", "label", "digest", "settles"], given)

    def junit(self) -> bytes:
        """One test, the gate. A single regression is no failure: harmless rounding makes some."""
        if not self.passed:
            return junit_bytes([Case("accuracy", "diff", "failure", " ".join([self._headline(), *self._notes()]))])
        outcome = Case("accuracy", "diff", "skipped" if self.verdict == "undecided" else "passed", self._headline())
        return junit_bytes([outcome])

    def _headline(self) -> str:
        tally, points = self.changes.tally, f"{100 * self.tolerance:g} point{'s' * (self.tolerance != 0.01)}"
        opening = {
            "better": "The new model is better",
            "worse": "The new model is worse",
            "equivalent": f"The new model is equivalent, to within {points}",
            "undecided": "Undecided",
        }[self.verdict]
        low, high = map(_points, tally.interval)
        if tally.change is None:
            return f"{opening}: without labels, accuracy changes by between {low} and {high} points."
        return f"{opening}: accuracy changes by {_points(tally.change)} points (95%: {low} to {high})."

    def _notes(self) -> Iterator[str]:
        changes, tally = self.changes, self.changes.tally
        fixed, regressed, answered = (
            changes.fixed.sum(),
            changes.regressed.sum(),
            tally.disagreements - changes.unanswered,
        )
        text = f"They disagree on {tally.disagreements:,} of {count(tally.inputs, 'input')}"
        if answered:
            among = f". Of the {answered:,} with labels," if changes.unanswered else ":"
            text += (
                f"{among} {fixed:,} fixed, {regressed:,} regressed, and {answered - fixed - regressed:,} wrong in both"
            )
        yield f"{text}."
        if self.harmed:
            named = first_few([f"{one.name} ({one.fixed} fixed, {one.regressed} regressed)" for one in self.harmed], 5)
            yield f"Classes that got worse beyond chance: {named}."
        if differences := card_differences(self.old.subject, self.new.subject):
            yield f"Their cards differ: {'; '.join(differences)}."
        if self.blame and self.blame.inputs and not self.blame.is_tangled:
            layer, share = next(iter(self.blame.shares.items()))
            yield f"The layer most to blame for the {self.blame.event} inputs is `{layer}`, with {share:.0%}."
        if self.verdict == "undecided":
            yield self._what_would_decide()

    def _what_would_decide(self) -> str:
        if len(self.changes.open):
            return f"Only disagreements need labels, and {len(self.changes.open):,} have none."
        if self.changes.unanswered:
            return f"{count(self.changes.unanswered, 'answer')} of `_unsure` may go either way, and widen the interval."
        low, high = self.changes.tally.interval
        enough = np.ceil(1e3 * max(-low, high)) / 10
        return f"More data would narrow the interval. As it is, it would pass `--tolerance {enough:g}`."

    def _figures(self) -> Iterator[tuple[str, str]]:
        changes, tally, (old, new) = self.changes, self.changes.tally, self.costs
        if (before := changes.accuracy(changes.old)) is not None:
            yield f"{before:.1%} → {changes.accuracy(changes.new):.1%}", f"accuracy, on {count(tally.inputs, 'input')}"
        yield f"{tally.disagreements / tally.inputs:.1%}", "of the inputs get another answer"
        if not changes.unanswered:
            yield (
                f"{changes.regressed.sum() / tally.inputs:.1%}",
                "were right and are now wrong: the negative flip rate",
            )
        if tally.fixed + tally.regressed:
            yield "< 0.001" if tally.p_value < 0.001 else f"{tally.p_value:.2g}", "the p-value of McNemar's exact test"
        if old.file_bytes and new.file_bytes:
            yield f"{new.file_bytes / old.file_bytes:.2f}×", "the old model's size on disk"
        yield f"{new.seconds_per_input / old.seconds_per_input:.2f}×", "the old model's time for an input"

    def _caption(self, row: int) -> str:
        sides = (self.changes.old, self.changes.new)
        told = (f"{self._answer(s, row)} {s.confidence[row]:.0%}" if s.answered[row] else "no answer" for s in sides)
        return " → ".join(told)

    def _tiles(self, rows: np.ndarray) -> Iterator[Tile]:
        """Spread over the classes, and then with the largest swings first."""
        changes = self.changes
        rows = rows[stratified_order(changes.old.decided[rows], np.random.default_rng(0))[:_TILES]]
        rows = rows[np.argsort(-(changes.old.confidence + changes.new.confidence)[rows], kind="stable")]
        for row, view in zip(rows.tolist(), previews(changes.source, rows)):
            yield Tile([("", view)], self._caption(row), f"id {changes.source.ids[row]}")

    def _pictures(self, title: str, rows: np.ndarray, text: str) -> Iterator[Section]:
        if len(rows):
            shown = f"{_TILES} of {len(rows):,}" if len(rows) > _TILES else f"All {len(rows)}"
            text = f"{shown}. {text} Below each: the old answer → the new one, with their confidences."
            yield Section(title, text, tiles=partial(self._tiles, rows))

    def _to_label(self) -> Iterator[Section]:
        if asked := len(self.asked):
            pages = page_names(self.changes.source, "selection", asked).items()
            links = [(f"Label {part.start + 1}–{min(part.stop, asked)}", f"label/{name}.html") for name, part in pages]
            text = (
                f"{asked:,} of the {len(self.changes.open):,} disagreements without a label, in random order. Where "
                "the models agree, a label cannot change the difference. Answer from the top, and stop when you like: "
                "each one that you pass over widens the interval. On each page, press Save CSV."
            )
            yield Section("Label these" if self.verdict == "undecided" else "To narrow the interval", text, links=links)

    def _by_class(self) -> Iterator[Section]:
        if not self.classes:
            return
        most = max(max(one.fixed, one.regressed) for one in self.classes)
        rows = [
            [
                one.name,
                *(Bar(size / most, str(size)) for size in (one.fixed, one.regressed)),
                f"{one.fixed - one.regressed:+}" + ", beyond chance" * one.is_beyond_chance,
                *([] if one.size is None else [f"{one.size:,}"]),
            ]
            for one in self.classes
        ]
        table = Table(["Class", "Fixed", "Regressed", "Net", "Inputs"][: len(rows[0])], rows)
        text = (
            "The greatest loss first. Beyond chance means McNemar's test at 5%, with the number of classes allowed for."
        )
        charts = self._class_chart()
        folded = f"All {count(len(rows), 'class', 'classes')} with a change" if charts or len(rows) > _CHARTED else ""
        if folded and not charts:
            losses = [f"{one.name} ({one.fixed - one.regressed})" for one in self.classes if one.regressed > one.fixed]
            text += f" So far: {first_few(losses, 6)}" * bool(losses)
        level: Level | None = "warning" if self.harmed else None
        yield Section("By class", text, level, table, charts=charts, folded=folded)

    def _class_chart(self) -> list[Ranges]:
        shown = list(self.classes)
        shown = shown if len(shown) <= _CHARTED else shown[: _CHARTED - 4] + shown[-4:]
        tallies = [
            Tally(one.size, one.fixed + one.regressed, one.fixed + one.regressed, one.fixed, one.regressed)
            for one in shown
            if one.size
        ]
        if not tallies:
            return []
        low, high = zip(*(tally.interval for tally in tallies))
        rates, unsure = [tally.change or 0 for tally in tallies], [not one.is_beyond_chance for one in shown]
        return [
            Ranges("Change in recall; grey may be chance", [one.name for one in shown], rates, low, high, 0, unsure)
        ]

    def _by_slice(self) -> Iterator[Section]:
        changes = self.changes
        for event, slices in self.slices.items():
            title = f"Slices where more inputs {'were fixed' if event == 'fixed' else event}"
            level: Level | None = "warning" if event == "regressed" else None
            first, *rest = slice_sections(changes.source, slices, self._caption, event, title, level=level)
            if slices and first.table and not changes.unanswered:
                both = (f"{changes.fixed[s.rows].sum():,} / {changes.regressed[s.rows].sum():,}" for s in slices)
                rows = [[*row, cell] for row, cell in zip(first.table.rows, both)]
                first = Section(first.title, first.text, level, Table([*first.table.header, "Fixed / regressed"], rows))
            yield from [first, *rest[: 1 if event == "fixed" else None]]

    def _layers(self) -> Iterator[Section]:
        blame = self.blame
        if not blame or blame.undone is None:
            return
        way = "exact" if blame.orders is None else f"from {blame.orders} random orders of the layers"
        text = (
            f"The Shapley value of each layer's new weights, as a share of the margin lost on {blame.inputs} "
            f"{blame.event} inputs ({way}). Keep the first in full precision, and run `diff` again: the last column "
            "counts these inputs alone, and others may break."
        )
        if (total := sum(blame.shares.values())) < 0.95:
            text += f" The weights explain {total:.0%} of the loss. The rest comes from the cards or the code."
        if blame.is_tangled:
            text += (
                " Mixes of old and new layers do far worse than either model, as they do after separate training. "
                "So the shares say little."
            )
        rows = [
            [layer, Bar(min(max(share, 0), 1), f"{share:z.0%}"), blame.undone.get(layer, "")]
            for layer, share in list(blame.shares.items())[:_LAYERS]
            if abs(share) >= 0.005
        ]
        table = Table(["Layer", "Share", "Inputs won back with its old weights"], rows)
        yield Section("Which layer is to blame", text, table=table)

    def _costs(self) -> Section:
        cells: dict[str, Callable[[Cost], str]] = {
            "On disk": lambda cost: _bytes(cost.file_bytes),
            "Parameters": lambda cost: "unknown" if cost.parameters is None else f"{cost.parameters:,}",
            "An input, in batches": lambda cost: f"{1e3 * cost.seconds_per_input:.3g} ms",
            "An input alone": lambda cost: f"{1e3 * cost.seconds_alone:.3g} ms",
        }
        rows = [[name, *map(cell, self.costs)] for name, cell in cells.items()]
        text = f"The best of a few timings on this machine's {self.old.subject.device.type.upper()}, without decoding."
        return Section(
            "Size and speed", text, table=Table(["", f"Old: {self.old.name}", f"New: {self.new.name}"], rows)
        )

    def report(self, step: Next | None) -> Report:
        changes = self.changes
        sections = [
            *self._to_label(),
            *self._by_class(),
            *self._pictures("What broke", np.flatnonzero(changes.regressed), "The old model was right."),
            *self._pictures("What was fixed", np.flatnonzero(changes.fixed), "The new model is right."),
            *self._by_slice(),
            *self._layers(),
            self._costs(),
        ]
        if changes.unanswered == len(changes.disagreements):
            sections[1:1] = self._pictures("What changed", changes.disagreements, "Label first: this may sway you.")
        level = "warning" if self.harmed and self.passed else _LEVELS[self.verdict] if self.passed else "problem"
        return Report(self._headline(), level, list(self._notes()), list(self._figures()), sections, step)
