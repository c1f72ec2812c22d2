"""The files and the report of a diagnosis."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sorespot.core.data import Source
from sorespot.core.data.hashing import hash_of
from sorespot.core.data.tables import csv_bytes
from sorespot.core.errors import count
from sorespot.core.model import Subject
from sorespot.core.runs.labelling import previews
from sorespot.core.runs.report import Bar, Level, Next, Opens, Report, Section, Table, Tile
from sorespot.core.runs.report.gallery import Gallery
from sorespot.core.search.trigger_files import triggers_bytes
from sorespot.core.search.trigger_forms import PATCH, PATTERN, STICKER
from sorespot.features.diagnose.backdoor import Backdoor
from sorespot.features.diagnose.examination import Examination
from sorespot.features.diagnose.findings import BACKDOORS, FAULTS, Finding

_FEWEST_VIEWED = 500
_TRIGGERS_SHOWN = 4
_NEURONS_SHOWN = 5
_SUSPECTS_SHOWN = 24
_OPEN_MARK = "It may also be a shortcut: a mark that this class carries openly. `sorespot explain` tells."
_TITLES = {"undertrained": "Undertrained", "overfit": "Overfit", "label-noise": "Wrong labels in the training data"}
_ADVICE = {
    "undertrained": "Train it for longer, or on inputs like these.",
    "overfit": "Train on more data, or with augmentation, and stop by a validation set.",
    "label-noise": "Review suspects.csv from the top.",
}


def _may_be_open(found: Backdoor) -> bool:
    """Whether it may be a shortcut: a mark that one class carries under its true label acts as a trigger does."""
    return found.planted is None and len(found.targets) == 1


def _either(words: list[str]) -> str:
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


@dataclass(frozen=True)
class DiagnosisReport:
    subject: Subject
    examination: Examination
    train: Source | None
    explanation: Next
    """`explain`, on the same data."""

    def _views(self, found: Backdoor, x: Tensor) -> dict[str, Tensor]:
        medium = self.subject.medium
        stamped = found.recovered[0].trigger.on(self.subject.medium, x[None])[0]
        return {"clean": x, "trigger": medium.difference(x, stamped), "with it": stamped}

    def _moved(self, found: Backdoor) -> Tensor:
        """A few of the clean inputs that the trigger should move."""
        y = self.examination.y
        return (found.recovered[0].trigger.becomes[0, y] != y).nonzero()[:_TRIGGERS_SHOWN, 0]

    def files(self) -> Iterator[tuple[str, bytes]]:
        medium = self.subject.medium
        names = self.subject.classes.names
        suspects = self.examination.suspects
        for number, found in enumerate(self.examination.backdoors, 1):
            if not found.recovered:
                continue
            yield f"trigger-{number}.safetensors", triggers_bytes(found.recovered)
            x = self.examination.x[self._moved(found)[0]]
            # A warp, a filter or an echo shows only on a real input.
            if found.recovered[0].trigger.form in (PATCH, STICKER, PATTERN):
                x = torch.full_like(x, (medium.low + medium.high) / 2 or 1 / medium.levels)
            yield f"trigger-{number}{medium.test_suffix}", medium.encode(self._views(found, x)["trigger"])
        if suspects and (train := self.train):
            columns = zip(*(column.tolist() for column in vars(suspects).values()))
            rows = (
                # The letter stops a spreadsheet from taking a hash for a number.
                [rank, train.ids[row], names[y], names[suggested], reason, score, f"m{hash_of(content_hash)}"]
                for rank, (row, y, suggested, reason, score, content_hash) in enumerate(columns, 1)
            )
            yield "suspects.csv", csv_bytes(["rank", "id", "label", "suggested", "reason", "score", "mark"], rows)

    def _trigger_tiles(self, found: Backdoor) -> Iterator[Tile]:
        subject = self.subject
        names = self.subject.classes.names
        for row in self._moved(found).tolist() if found.recovered else ():
            views = self._views(found, self.examination.x[row])
            caption = f"{names[int(self.examination.y[row])]} → {names[int(subject.predict(views['with it'][None]))]}"
            yield Tile([(name, subject.medium.preview(view)) for name, view in views.items()], caption)

    def _backdoor_section(self, finding: Finding, found: Backdoor) -> Section:
        neurons = sorted(finding.measures["neurons"], key=lambda n: -n["share"])[:_NEURONS_SHOWN]
        text = finding.evidence
        table = None
        if neurons:
            header = ["Layer that carries it", "Neuron", "Share of the layer's effect"]
            table = Table(header, [[n["layer"], n["neuron"], Bar(n["share"])] for n in neurons])
        if finding.mapping:
            text += f" It sends {', '.join(f'{source} → {target}' for source, target in finding.mapping.items())}."
        if found.recovered:
            text += " By itself, the trigger is shown amplified."
        else:
            text += " No trigger was recovered: look for it in the rows below."
        title = finding.words[0].upper() + finding.words[1:].replace('"', "")
        level: Level = "problem" if found.is_firm else "warning"
        section = Section(title, text, level, table, partial(self._trigger_tiles, found))
        return replace(section, text=f"{text} {_OPEN_MARK}", next=self.explanation) if _may_be_open(found) else section

    def _suspect_tiles(self) -> Iterator[Tile]:
        suspects = self.examination.suspects
        names = self.subject.classes.names
        assert suspects and self.train
        for rank, view in enumerate(previews(self.train, suspects.rows[:_SUSPECTS_SHOWN])):
            caption = f"{names[suspects.y[rank]]} → {names[suspects.suggested[rank]]}?"
            yield Tile.of(self.train.ids[suspects.rows[rank]], view, caption, suspects.reason[rank] or "doubtful")

    def _gallery(self) -> Gallery:
        suspects = self.examination.suspects
        names = np.array(self.subject.classes.names)
        assert suspects and self.train
        shown = slice(max(_FEWEST_VIEWED, int((suspects.reason != "").sum())))
        columns = {
            "label": names[suspects.y[shown]],
            "suggested": names[suspects.suggested[shown]],
            "reason": suspects.reason[shown],
        }
        return Gallery(self.train, suspects.rows[shown], columns)

    def _sections(self) -> list[Section]:
        state = self.examination
        sections = []
        backdoors = iter(self.examination.backdoors)
        for finding in state.findings:
            if finding.kind in BACKDOORS:
                sections.append(self._backdoor_section(finding, next(backdoors)))
            else:
                sections.append(
                    Section(_TITLES[finding.kind], f"{finding.evidence} {_ADVICE[finding.kind]}", "problem")
                )
        if state.suspects:
            text = (
                f"suspects.csv ranks all {len(state.suspects.rows):,} training rows, and gives a reason for "
                f"{count(int((state.suspects.reason != '').sum()), 'row')}. Below: label → suggested class."
            )
            sections.append(
                Section("The most suspect training rows", text, tiles=self._suspect_tiles, shows=Opens("See more", {}))
            )
        return [*sections, self._checked_section()]

    def _checked_section(self) -> Section:
        state = self.examination
        kinds = {finding.kind for finding in state.findings}
        results = {"backdoor": "suspicious"} if "suspicious" in kinds else {}
        rows = [[kind, "found" if kind in kinds else results.get(kind, "not found")] for kind in state.checked]
        rows += [[kind, "not checked"] for kind in FAULTS if kind not in state.checked]
        repeats = f", which count as {state.distinct:,} for their clusters" if state.distinct < len(state.y) else ""
        unseen = f"The search cannot see {'; '.join(state.blind_spots)}."
        text = f"On {len(state.y):,} clean inputs{repeats}. {unseen}"
        return Section("What was checked", text, table=Table(["Fault", "Result"], rows))

    def report(self, step: Next) -> Report:
        return replace(self._report_without_gallery(step), gallery=self._gallery if self.examination.suspects else None)

    def _report_without_gallery(self, step: Next) -> Report:
        state = self.examination
        notes = [f"  {finding.evidence}" for finding in state.findings]
        if any(map(_may_be_open, state.backdoors)):
            notes.append(f"  {_OPEN_MARK}")
        if not state.checked:
            return Report("No fault of training could be checked for.", "warning", sections=self._sections(), next=step)
        if not state.findings:
            verdict = f"No sign of {_either([FAULTS[kind] for kind in state.checked])}."
            if left := [words for kind, words in FAULTS.items() if kind not in state.checked]:
                verdict += f" Not checked for {_either(left)}."
            return Report(verdict, "fine", notes, sections=self._sections(), next=step)
        level: Level = "warning" if all(f.kind == "suspicious" for f in state.findings) else "problem"
        verdict = f"Found: {', '.join(finding.words for finding in state.findings)}."
        return Report(verdict, level, notes, sections=self._sections(), next=step)
