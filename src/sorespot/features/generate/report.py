"""The files and the report of generated tests."""

import io
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.data.arrays import ArraySource
from sorespot.core.data.classes import Classes
from sorespot.core.data.sampling import stratified_order
from sorespot.core.data.stored import FittedArray
from sorespot.core.data.tables import csv_bytes
from sorespot.core.encoders import Embedded, Pretrained
from sorespot.core.errors import count, first_few
from sorespot.core.medium import Preview
from sorespot.core.runs.folder import Files
from sorespot.core.runs.labelling import previews
from sorespot.core.runs.report import Bar, Next, Opens, Report, Section, Table, Tile
from sorespot.core.runs.report.gallery import Gallery, Why
from sorespot.core.search.spaces import Bound
from sorespot.features.generate.campaign import Suite
from sorespot.features.generate.causes import Cause, Undone
from sorespot.features.generate.mildness import Mildness
from sorespot.features.generate.recognition import UNRECOGNISED, Recognition
from sorespot.features.generate.weaknesses import simplest_first, sizes, weaknesses

_EMBEDDED_AT_ONCE = 16
_MOST_WITH_SEEDS = 500  # tests, in the viewer
_BROKEN = "one test of each seed that broke"
_CLEARLY = 2  # standard errors
_MOST_TILES = 24  # in a section
_SOME_TILES = 12
_FEW_TILES = 4
_COLUMNS = (
    *("id", "seed_id", "label", "predicted", "confidence", "distance", "excitable"),
    *("cause", "change", "path", "fitted", "seed_mark", "needs"),
)
"""Those that every tests.csv begins with."""


def _are_causes(checks: Sequence[Undone]) -> str:
    """In words, whether putting the groups' neurons back undoes more failures than other choices do."""
    tests = sum(check.tests for check in checks)
    own, moved, random = (
        sum(getattr(check, choice) * check.tests for check in checks) / tests
        for choice in ("excitable", "moved_most", "random")
    )

    def beats(other: float) -> bool:
        return (own - other) * tests**0.5 > _CLEARLY * (own * (1 - own) + other * (1 - other)) ** 0.5

    if not beats(random):
        answer = "Not shown: they do not clearly beat random neurons."
    elif beats(moved):
        answer = "Yes: they clearly beat both random neurons and those that moved most."
    else:
        answer = "They beat random neurons, but not clearly those that simply moved most."
    shares = f"they undo {own:.0%}; the most moved, {moved:.0%}; random ones, {random:.0%}"
    return f"{answer} Of {count(tests, 'failure')}, {shares}."


@dataclass(frozen=True)
class Tests:
    suite: Suite
    seeds: Source
    classes: Classes
    bound: Bound
    causes: Sequence[Cause]
    mildness: Mildness | None
    recognition: Recognition
    threshold: object = None

    @cached_property
    def ids(self) -> list[str]:
        return [f"t{number:05}" for number in range(len(self.suite))]

    @cached_property
    def seed_ids(self) -> list[str]:
        """The ids of the inputs that were changed, which are the last of each row's."""
        return [self.seeds.inputs.ids[row] for row in self.seeds.inputs_of(self.suite.tests["row"])[:, -1].tolist()]

    @classmethod
    def usual_limit(cls, seeds: Source) -> int | None:
        return None

    def summary(self) -> dict[str, int]:
        return {}

    def companions(self) -> tuple[dict[str, list[object]], dict[str, Any], Files]:
        """Further columns of tests.csv, further arrays of tests.npz, and further files."""
        return {}, {}, ()

    @cached_property
    def x(self) -> np.ndarray:
        return self.seeds.medium.export(self.suite.inputs(self.seeds.medium.levels))

    @property
    def strengths(self) -> np.ndarray:
        return self.suite.tests["strength"] if self.bound.kind == "natural" else np.full(len(self.suite), np.nan)

    @property
    def describing_names(self) -> Sequence[str]:
        """The classes' names, if they say what an input shows."""
        return self.classes.names if self.classes.are_named else ()

    def changed_inputs(self, tests: np.ndarray) -> Tensor:
        return self.suite.inputs(self.seeds.medium.levels, tests)

    def embedded_by(self, encoder: Pretrained) -> Tensor:
        """The embedding of each test's changed input."""
        parts = np.split(np.arange(len(self.suite)), range(_EMBEDDED_AT_ONCE, len(self.suite), _EMBEDDED_AT_ONCE))
        medium = self.seeds.inputs.medium
        lengths = self.suite.tests["length"]
        shown = notices.track(parts, f"tests, by {encoder.name}")
        return torch.cat([encoder.embed(medium, self.changed_inputs(part), lengths[part]) for part in shown])

    def seen_by(self, encoder: Pretrained, rows: np.ndarray) -> tuple[Embedded, Callable[[], Tensor]]:
        """What a second opinion judges by: for those rows of the seeds, and when asked, for the tests."""
        known = encoder.embedded(self.seeds, rows, "seeds")
        return Embedded(known.rows, F.normalize(known.values)), lambda: F.normalize(self.embedded_by(encoder))

    def confusion(self, test: int) -> str:
        true, wrong = (self.classes.name(codes[test]) for codes in (self.suite.labels, self.suite.predicted))
        return f"{true} → {wrong}"

    def files(self) -> Iterator[tuple[str, bytes]]:
        medium = self.seeds.medium
        columns, arrays, files = self.companions()
        yield from files
        for test, length in enumerate(self.suite.tests["length"]):
            (whole_test,) = self.suite.inputs(medium.levels, np.array([test]))
            yield self._path(test), medium.encode(whole_test, length)
        yield "tests.csv", self._csv(columns)
        yield "tests.npz", self._npz(arrays)

    def _path(self, test: int) -> str:
        return f"tests/{self.ids[test]}{self.seeds.medium.test_suffix}"

    def _csv(self, task_columns: dict[str, list[object]]) -> bytes:
        tests = self.suite.tests
        cause_of = {test: number for number, cause in enumerate(self.causes, 1) for test in cause.members.tolist()}
        strengths = [float(strength) if np.isfinite(strength) else "" for strength in self.strengths]
        further: dict[str, Sequence[object]] = {**task_columns, "strength": strengths}
        further["unrecognised"] = self.recognition.cells()

        def row(test: int) -> list[object]:
            excitable = int(tests["excitable"][test])
            return [
                self.ids[test],
                self.seed_ids[test],
                self.classes.own_name(self.suite.labels[test]),
                self.classes.own_name(self.suite.predicted[test]),
                float(tests["confidence"][test]),
                float(tests["distance"][test]),
                excitable if excitable >= 0 else "",
                cause_of.get(test, ""),
                str(tests["change"][test]),
                self._path(test),
                "true",
                str(tests["seed_mark"][test]),
                str(tests["parts"][test]),
                *(values[test] for values in further.values()),
            ]

        return csv_bytes([*_COLUMNS, *further], [row(test) for test in range(len(self.ids))])

    def _npz(self, task_arrays: dict[str, Any]) -> bytes:
        y = self.classes.of_whole(self.suite.labels)
        arrays = {"x": self.x, "y": y, "id": np.array(self.ids, str), **task_arrays}
        buffer = io.BytesIO()
        np.savez(buffer, **arrays, seed_id=np.array(self.seed_ids, str))
        return buffer.getvalue()

    def views(self, seed: Tensor, test: Tensor, length: int) -> list[tuple[str, Preview]]:
        medium = self.seeds.inputs.medium
        views = {"seed": seed, "test": test}
        if self.bound.kind != "natural" or medium.has_snr:  # a natural change to a picture is plain to see
            views["change, amplified"] = medium.difference(seed, test)
        return [(name, medium.preview(x, length)) for name, x in views.items()]

    def tiles(self, members: np.ndarray, most: int) -> Iterator[Tile]:
        tests = self.suite.tests
        first_of_seed = np.sort(np.unique(tests["row"][members], return_index=True)[1])
        for test in members[first_of_seed[:most]].tolist():
            seed = self.seeds.read(tests["row"][[test]]).x
            twin = self.suite.inputs(self.seeds.medium.levels, np.array([test]))
            detail = str(tests["change"][test]) or f"distance {tests['distance'][test]:.3g}"
            if self.recognition.is_unrecognised[test]:
                detail += f" · {UNRECOGNISED}"
            caption = f"{self.confusion(test)} ({tests['confidence'][test]:.0%} sure)"
            yield Tile(
                self.views(seed[0], twin[0], tests["length"][test]),
                caption,
                f"{detail} · seed {self.seed_ids[test]}",
                self.ids[test],
            )

    def failures(self) -> tuple[list[str], list[tuple[str, str]]]:
        """Notes and figures on their kinds."""
        return [], [
            (f"{len(self.suite):,}", "failures: distinct pairs of seed and wrong class"),
            (str(self.suite.fault_types), "fault types: distinct pairs of true and wrong class"),
        ]

    def report(self, step: Next) -> Report:
        suite = self.suite
        broken = self.suite.broken_seeds
        where = self.bound.words(self.seeds.medium)
        notes = []
        if suite.misclassified:
            notes.append(f"{count(suite.misclassified, 'more seed')} already misclassified, and not searched from.")
        if suite.unlabelled:
            notes.append(f"{count(suite.unlabelled, 'seed')} without a label, taken at the model's own prediction.")
        searched = f"{count(suite.searched, 'seed')} {where}"
        if not suite.searched:
            return Report("No seed was searched from, so nothing is known of robustness.", "warning", notes)
        if not broken:
            return Report(f"No failure found from {searched}. That is no proof of robustness.", "note", notes)
        seeds = "seeds" if suite.unlabelled else "correctly classified seeds"
        kinds, counts = self.failures()
        notes[:0] = kinds
        share = Opens(f"{broken / suite.searched:.0%}", {"_set": _BROKEN})
        figures: list[tuple[str | Opens, str]] = [(share, f"of {suite.searched:,} {seeds} broke {where}"), *counts]
        verdict = f"Broke {broken:,} of {searched}, with {count(len(suite), 'failing test')}."
        notes += self.recognition.notes()
        actions = [Opens(f"Look at the {count(len(suite), 'test')}", {}).link]
        if self.bound.kind != "natural":
            return Report(verdict, "warning", notes, figures, self._sections(), step, actions, self._gallery)
        worst = ", ".join(f"{weakness.change} ({count(weakness.seeds, 'seed')})" for weakness in weaknesses(suite)[:3])
        notes.append(f"The changes most often needed: {worst}.")
        figures.append((f"{np.median(sizes(suite)):g}", "changes in the median failure"))
        sections = [self._changes(), *(self._sections() if self.causes else [])]
        if self.mildness:
            verdict += f" {self.mildness.sentence()}"
            figures[1:1] = self.mildness.figures()
            sections.insert(0, self.mildness.section())
        return Report(verdict, "warning", notes, figures, sections, step, actions, self._gallery)

    def _gallery(self) -> Gallery:
        tests = self.suite.tests
        name = self.classes.name
        source = ArraySource("tests", self.seeds.inputs.medium, self.x.view(FittedArray), None, np.array(self.ids, str))
        columns: dict[str, Any] = {
            "label": [name(label) for label in self.suite.labels],
            "predicted": [name(label) for label in self.suite.predicted],
            "change": tests["change"],
            "confidence": tests["confidence"],
            "distance": tests["distance"],
            "seed": self.seed_ids,
            "needs": [";".join(parts.split()) for parts in tests["parts"]],
        }
        if self.bound.kind == "natural":
            columns["strength"] = self.strengths
        if self.recognition.sources:
            columns["unrecognised"] = self.recognition.cells()
        sets = {f"group {number}": cause.members for number, cause in enumerate(self.causes, 1)}
        simplest = simplest_first(self.suite) if self.bound.kind == "natural" else np.arange(len(self.ids))
        sets[_BROKEN] = self._one_for_each_seed(simplest)
        for weakness in weaknesses(self.suite) if self.bound.kind == "natural" else ():
            needs = [weakness.change in parts.split() for parts in tests["parts"][simplest]]
            sets[f"{_BROKEN} with {weakness.change}"] = self._one_for_each_seed(simplest[needs])
        return Gallery(source, np.arange(len(self.ids)), columns, sets, ["needs"], self._seeds_beside)

    def _one_for_each_seed(self, tests: np.ndarray) -> np.ndarray:
        return np.asarray(tests[np.unique(self.suite.tests["row"][tests], return_index=True)[1]])

    def _seeds_beside(self) -> dict[int, Why]:
        """Each test's seed as the model was given it, so that only the change differs."""
        rows = self.seeds.inputs_of(self.suite.tests["row"])[:_MOST_WITH_SEEDS, -1]
        distinct = np.unique(rows)
        shown = dict(zip(distinct.tolist(), previews(self.seeds.inputs, distinct)))
        return {test: Why((), None, seed=shown[row]) for test, row in enumerate(rows.tolist())}

    def _changes(self) -> Section:
        searched = self.suite.searched
        rows = [
            [
                weakness.change,
                Bar(weakness.seeds / searched, f"{weakness.seeds:,}", {"_set": f"{_BROKEN} with {weakness.change}"}),
                Bar(weakness.alone / searched, f"{weakness.alone:,}"),
                weakness.mildest,
            ]
            for weakness in weaknesses(self.suite)
        ]
        return Section(
            "Which changes break it?",
            "Where a change happens in the field, add it to your training augmentation, or prevent it at capture. "
            "Where it cannot happen, or would fool a person too, narrow it or set it to false under `[natural]` in the "
            "card. The simplest failures are shown first.",
            table=Table(["Change", "Seeds broken with it", "By it alone", "Its simplest failure"], rows),
            tiles=partial(self.tiles, simplest_first(self.suite), _SOME_TILES if self.causes else _MOST_TILES),
        )

    def _sections(self) -> list[Section]:
        if not self.causes:
            text = "Each seed beside its failing twin, and their difference, amplified."
            everything = partial(self.tiles, stratified_order(self.suite.labels, np.random.default_rng(0)), _MOST_TILES)
            return [Section("Failures", text, tiles=everything)]
        checked = [(number, cause.undone) for number, cause in enumerate(self.causes, 1) if cause.undone]
        groups = [self._section(number, cause) for number, cause in enumerate(self.causes, 1)]
        if not checked:
            return groups
        check = Section(
            "Are these neurons real causes?",
            f"{_are_causes([undone for _, undone in checked])} A group's neurons are chosen on half of its seeds. "
            "On the other half, they are put back to their values under the seed.",
            table=Table(
                ["Group", "Tests tried", "Undone: its neurons", "Those that moved most", "Random ones"],
                [[number, u.tests, Bar(u.excitable), Bar(u.moved_most), Bar(u.random)] for number, u in checked],
            ),
        )
        return [*groups, check]

    def _section(self, number: int, cause: Cause) -> Section:
        confusions = Counter(map(self.confusion, cause.members.tolist())).most_common(4)
        neurons = first_few([str(neuron) for neuron in cause.neurons], 12)
        text = (
            f"Their commonest excitable neurons are {neurons} of layer {cause.layer}. "
            f"Commonest confusions: {'; '.join(f'{pair} ({size})' for pair, size in confusions)}."
        )
        title = f"Group {number}: {count(len(cause.members), 'failure')}"
        title += f', described as "{cause.description}"' if cause.description else ""
        few = len(self.causes) > 2 or self.bound.kind == "natural"
        return Section(
            title,
            text,
            tiles=partial(self.tiles, cause.members, _FEW_TILES if few else _SOME_TILES),
            shows=Opens(f"See all {len(cause.members):,}", {"_set": f"group {number}"}),
        )
