"""The files and the report of generated tests."""

import io
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from sorespot.core.data import Source
from sorespot.core.data.classes import Classes
from sorespot.core.data.sampling import stratified_order
from sorespot.core.data.saved_trials import AGAINST_PATH, AGAINST_X
from sorespot.core.data.tables import csv_bytes
from sorespot.core.data.trials import Trials
from sorespot.core.errors import count, first_few
from sorespot.core.runs.report import Bar, Next, Report, Section, Table, Tile
from sorespot.core.search.spaces import Bound
from sorespot.features.generate.campaign import Suite
from sorespot.features.generate.causes import Cause, Undone
from sorespot.features.generate.weaknesses import simplest_first, sizes, weaknesses


def _are_causes(checks: Sequence[Undone]) -> str:
    tests = sum(check.tests for check in checks)
    own, moved, random = (
        sum(getattr(check, choice) * check.tests for check in checks) / tests
        for choice in ("excitable", "moved_most", "random")
    )

    def beats(other: float) -> bool:
        return (own - other) * tests**0.5 > 2 * (own * (1 - own) + other * (1 - other)) ** 0.5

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
    threshold: object = None

    @cached_property
    def ids(self) -> list[str]:
        return [f"t{number:05}" for number in range(len(self.suite))]

    @cached_property
    def seed_ids(self) -> list[str]:
        """Of a trial, the half that was changed."""
        rows = self.suite.tests["row"]
        rows = self.seeds.pairs[rows, 1] if isinstance(self.seeds, Trials) else rows
        return [self.seeds.single.ids[row] for row in rows.tolist()]

    def by_kind(self) -> dict[str, int]:
        """Of trials: the tests of each kind, and the seeds that they were sought from."""
        tests, seeds = self.suite.tests["y"], self.suite.seeds_by_class
        counts = int((tests == 0).sum()), int((tests == 1).sum()), seeds.get(0, 0), seeds.get(1, 0)
        return dict(zip(("false_accepts", "false_rejects", "different_seeds", "same_seeds"), counts))

    def _other_halves(self, trials: Trials) -> tuple[dict[str, list[object]], np.ndarray, list[tuple[str, bytes]]]:
        """The further columns of tests.csv, the further array of tests.npz, and the further files."""
        rows, single = self.suite.tests["row"], trials.medium.single
        x = self.suite.inputs(single.levels)[:, 1]
        against = trials.pairs[rows, 0].tolist()
        paths = [f"against/{clip}{single.test_suffix}" for clip in against]
        columns: dict[str, list[object]] = {
            "against": [trials.clips.ids[clip] for clip in against],
            AGAINST_PATH: [*paths],
            "trial": [trials.ids[row] for row in rows.tolist()],
            "threshold": [repr(self.threshold)] * len(rows),
        }
        return columns, single.export(x), [(path, single.encode(half)) for path, half in dict(zip(paths, x)).items()]

    @cached_property
    def x(self) -> np.ndarray:
        return self.seeds.medium.export(self.suite.inputs(self.seeds.medium.levels))

    def confusion(self, test: int) -> str:
        true, wrong = (self.classes.name(codes[test]) for codes in (self.suite.labels, self.suite.predicted))
        return f"{true} → {wrong}"

    def files(self) -> Iterator[tuple[str, bytes]]:
        tests, medium = self.suite.tests, self.seeds.medium
        cause_of = {test: number for number, cause in enumerate(self.causes, 1) for test in cause.members.tolist()}
        further: dict[str, list[object]] = {}
        arrays: dict[str, Any] = {"x": self.x, "y": tests["y"], "id": np.array(self.ids, str)}
        if isinstance(self.seeds, Trials):
            further, arrays[AGAINST_X], halves = self._other_halves(self.seeds)
            arrays |= {name: np.array(further[name], str) for name in ("against", "threshold")}
            yield from halves
        rows = []
        for test, name in enumerate(self.ids):
            path = f"tests/{name}{medium.test_suffix}"
            yield path, medium.encode(self.suite.inputs(medium.levels, np.array([test]))[0], tests["length"][test])
            excitable = int(tests["excitable"][test])
            rows.append(
                [
                    name,
                    self.seed_ids[test],
                    self.classes.name(self.suite.labels[test]),
                    self.classes.name(self.suite.predicted[test]),
                    float(tests["confidence"][test]),
                    float(tests["distance"][test]),
                    excitable if excitable >= 0 else "",
                    cause_of.get(test, ""),
                    str(tests["change"][test]),
                    path,
                    "true",
                    str(tests["seed_mark"][test]),
                    str(tests["parts"][test]),
                    *(values[test] for values in further.values()),
                ]
            )
        header = ["id", "seed_id", "label", "predicted", "confidence", "distance", "excitable"]
        yield (
            "tests.csv",
            csv_bytes([*header, "cause", "change", "path", "fitted", "seed_mark", "needs", *further], rows),
        )
        buffer = io.BytesIO()
        np.savez(buffer, **arrays, seed_id=np.array(self.seed_ids, str))
        yield "tests.npz", buffer.getvalue()

    def tiles(self, members: np.ndarray, most: int) -> Iterator[Tile]:
        tests, whole, medium = self.suite.tests, self.seeds.medium, self.seeds.medium.single
        first_of_seed = np.sort(np.unique(tests["row"][members], return_index=True)[1])
        for test in members[first_of_seed[:most]].tolist():
            before = self.seeds.read(tests["row"][test : test + 1]).x
            seed, twin = whole.changeable(torch.cat([before, self.suite.inputs(medium.levels, np.array([test]))]))
            views = {"seed": seed, "test": twin}
            if self.bound.kind != "natural" or medium.has_snr:  # a natural change to a picture is plain to see
                views["change, amplified"] = medium.difference(seed, twin)
            detail = str(tests["change"][test]) or f"distance {tests['distance'][test]:.3g}"
            against = [] if whole is medium else [("against", medium.preview(before[0, 1]))]
            yield Tile(
                against + [(name, medium.preview(x, tests["length"][test])) for name, x in views.items()],
                f"{self.confusion(test)} ({tests['confidence'][test]:.0%} sure)",
                f"{detail} · seed {self.seed_ids[test]}",
            )

    def report(self, step: Next) -> Report:
        suite, broken, where = self.suite, self.suite.broken_seeds, self.bound.words(self.seeds.medium)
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
        figures = [
            (f"{broken / suite.searched:.0%}", f"of {suite.searched:,} {seeds} broke {where}"),
            (f"{len(suite):,}", "failures: distinct pairs of seed and wrong class"),
            (str(suite.fault_types), "fault types: distinct pairs of true and wrong class"),
        ]
        verdict = f"Broke {broken:,} of {searched}, with {count(len(suite), 'failing test')}."
        if isinstance(self.seeds, Trials):
            accepts, rejects, different, same = self.by_kind().values()
            notes.insert(
                0, f"It let in {accepts:,} of {different:,} impostors, and shut out {rejects:,} of {same:,} others."
            )
            figures[1:] = [(f"{accepts:,}", "false accepts"), (f"{rejects:,}", "false rejects")]
        if self.bound.kind != "natural":
            return Report(verdict, "warning", notes, figures, self._sections(), step)
        worst = ", ".join(f"{weakness.change} ({count(weakness.seeds, 'seed')})" for weakness in weaknesses(suite)[:3])
        notes.append(f"The changes most often needed: {worst}.")
        figures.append((f"{np.median(sizes(suite)):g}", "changes in the median failure"))
        sections = [self._changes(), *(self._sections() if self.causes else [])]
        return Report(verdict, "warning", notes, figures, sections, step)

    def _changes(self) -> Section:
        searched = self.suite.searched
        rows = [
            [w.change, Bar(w.seeds / searched, f"{w.seeds:,}"), Bar(w.alone / searched, f"{w.alone:,}"), w.mildest]
            for w in weaknesses(self.suite)
        ]
        return Section(
            "Which changes break it?",
            "Where a change happens in the field, add it to your training augmentation, or prevent it at capture. "
            "Where it cannot happen, or would fool a person too, narrow it or set it to false under `[natural]` in the "
            "card. The simplest failures are shown first.",
            table=Table(["Change", "Seeds broken with it", "By it alone", "Its simplest failure"], rows),
            tiles=partial(self.tiles, simplest_first(self.suite), 12 if self.causes else 24),
        )

    def _sections(self) -> list[Section]:
        if not self.causes:
            text = "Each seed beside its failing twin, and their difference, amplified."
            everything = partial(self.tiles, stratified_order(self.suite.labels, np.random.default_rng(0)), 24)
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
        few = len(self.causes) > 2 or self.bound.kind == "natural"
        return Section(title, text, tiles=partial(self.tiles, cause.members, 4 if few else 12))
