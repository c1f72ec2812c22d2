"""The files and the report of a diagnosis."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import safetensors.torch
import torch
from torch import Tensor

from sorespot.core.data import Source
from sorespot.core.data.hashing import hash_of
from sorespot.core.data.tables import csv_bytes
from sorespot.core.model import Subject
from sorespot.core.runs.labelling import previews
from sorespot.core.runs.report import Bar, Next, Report, Section, Table, Tile, count
from sorespot.features.diagnose.backdoor import Backdoor
from sorespot.features.diagnose.examination import BLIND_SPOTS, Examination
from sorespot.features.diagnose.findings import FAULTS

_TITLES = {"undertrained": "Undertrained", "overfit": "Overfit", "label-noise": "Wrong labels in the training data"}
_ADVICE = {
    "undertrained": "Train it for longer, or on inputs like these.",
    "overfit": "Train on more data, or with augmentation, and stop by a validation set.",
    "label-noise": "Review suspects.csv from the top.",
}


def _either(words: list[str]) -> str:
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


@dataclass(frozen=True)
class Findings:
    subject: Subject
    examination: Examination
    train: Source | None

    def _alone(self, found: Backdoor) -> Tensor:
        """The trigger on a blank input, amplified."""
        trigger, medium = found.triggers[[0]], self.subject.medium
        blank = torch.full_like(trigger.added[0], (medium.low + medium.high) / 2)
        return medium.difference(blank, blank + trigger.added[0] + trigger.mask[0] * (trigger.pattern[0] - blank))

    def files(self) -> Iterator[tuple[str, bytes]]:
        medium, names, suspects = self.subject.medium, self.subject.classes.names, self.examination.suspects
        for number, found in enumerate(self.examination.backdoors, 1):
            tensors = vars(found.triggers) | {"ordinary_size": found.ordinary_size}
            yield (
                f"trigger-{number}.safetensors",
                safetensors.torch.save({k: v.cpu().contiguous() for k, v in tensors.items()}),
            )
            yield f"trigger-{number}{medium.test_suffix}", medium.encode(self._alone(found))
        if suspects and (train := self.train):
            columns = zip(*(column.tolist() for column in vars(suspects).values()))
            rows = (
                # The letter stops a spreadsheet from taking a hash for a number.
                [rank, train.ids[row], names[y], names[suggested], reason, score, f"m{hash_of(content_hash)}"]
                for rank, (row, y, suggested, reason, score, content_hash) in enumerate(columns, 1)
            )
            yield "suspects.csv", csv_bytes(["rank", "id", "label", "suggested", "reason", "score", "mark"], rows)

    def _trigger_tiles(self, found: Backdoor) -> Iterator[Tile]:
        subject, x, y = self.subject, self.examination.x[:40], self.examination.y[:40]
        medium, others = subject.medium, y != found.target
        stamped = found.triggers[[0]].stamp(medium, x[others][None])[0][:4]
        for clean, marked, label, answer in zip(
            x[others], stamped, y[others].tolist(), subject.predict(stamped).tolist()
        ):
            views = {"clean": clean, "trigger, amplified": self._alone(found), "with it": marked}
            caption = f"{subject.classes.names[label]} → {subject.classes.names[answer]}"
            yield Tile([(name, medium.preview(view)) for name, view in views.items()], caption)

    def _suspect_tiles(self) -> Iterator[Tile]:
        suspects, names = self.examination.suspects, self.subject.classes.names
        assert suspects and self.train
        for rank, view in enumerate(previews(self.train, suspects.rows[:24])):
            caption = f"{names[suspects.y[rank]]} → {names[suspects.suggested[rank]]}?"
            yield Tile(
                [("", view)],
                caption,
                f"{suspects.reason[rank] or 'doubtful'} · id {self.train.ids[suspects.rows[rank]]}",
            )

    def _sections(self) -> list[Section]:
        state, sections, backdoors = self.examination, [], iter(self.examination.backdoors)
        for finding in state.findings:
            if finding.kind == "backdoor":
                neurons = sorted(finding.measures["neurons"], key=lambda neuron: -neuron["share"])[:5]
                table = Table(
                    ["Layer that carries it", "Neuron", "Share of the layer's effect"],
                    [[n["layer"], n["neuron"], Bar(n["share"])] for n in neurons],
                )
                tiles = partial(self._trigger_tiles, next(backdoors))
                sections.append(Section(f"A backdoor to {finding.target}", finding.evidence, "problem", table, tiles))
            else:
                sections.append(
                    Section(_TITLES[finding.kind], f"{finding.evidence} {_ADVICE[finding.kind]}", "problem")
                )
        if state.suspects:
            text = (
                f"suspects.csv ranks all {len(state.suspects.rows):,} training rows, and gives a reason for "
                f"{count(int((state.suspects.reason != '').sum()), 'row')}. Below: label → suggested class."
            )
            sections.append(Section("The most suspect training rows", text, tiles=self._suspect_tiles))
        kinds = {finding.kind for finding in state.findings}
        rows = [[kind, "found" if kind in kinds else "not found"] for kind in state.checked]
        rows += [[kind, "not checked"] for kind in FAULTS if kind not in state.checked]
        unseen = f"The search cannot see {'; '.join(BLIND_SPOTS[self.subject.medium.name])}."
        return [
            *sections,
            Section(
                "What was checked",
                f"On {len(state.y):,} clean inputs. {unseen}",
                table=Table(["Fault", "Result"], rows),
            ),
        ]

    def report(self, step: Next) -> Report:
        state = self.examination
        notes = [f"  {finding.evidence}" for finding in state.findings]
        if not state.checked:
            return Report("No fault of training could be checked for.", "warning", sections=self._sections(), next=step)
        if not state.findings:
            verdict = f"No sign of {_either([FAULTS[kind] for kind in state.checked])}."
            if left := [words for kind, words in FAULTS.items() if kind not in state.checked]:
                verdict += f" Not checked for {_either(left)}."
            return Report(verdict, "fine", notes, sections=self._sections(), next=step)
        names = [f.kind if f.target is None else f'a backdoor to "{f.target}"' for f in state.findings]
        return Report(f"Found: {', '.join(names)}.", "problem", notes, sections=self._sections(), next=step)
