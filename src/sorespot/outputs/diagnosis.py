"""The files and the report of a diagnosis, and reading its triggers and suspects back."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from sorespot.data import Source
from sorespot.data.labelled import Labelled
from sorespot.data.tables import csv_bytes, read_table
from sorespot.diagnosis.backdoor import Backdoor
from sorespot.diagnosis.examination import BLIND_SPOTS, Examination
from sorespot.diagnosis.triggers import Triggers
from sorespot.errors import InputError
from sorespot.model import Subject
from sorespot.runs.folder import Run
from sorespot.runs.labelling import previews
from sorespot.runs.report import Bar, Next, Report, Section, Table, Tile, count

_TITLES = {"undertrained": "Undertrained", "overfit": "Overfit", "label-noise": "Wrong labels in the training data"}
_ADVICE = {
    "undertrained": "Train it for longer, or on inputs like these.",
    "overfit": "Train on more data, or with augmentation, and stop by a validation set.",
    "label-noise": "Review suspects.csv from the top.",
}


def read_triggers(run: Run, subject: Subject) -> list[tuple[Triggers, Tensor]]:
    """Each backdoor's triggers, and the sizes that other classes need."""
    found = []
    for number in range(1, 1 + sum(finding["kind"] == "backdoor" for finding in run.summary["findings"])):
        path = run.folder / f"trigger-{number}.safetensors"
        try:
            saved = {name: values.to(subject.device) for name, values in safetensors.torch.load_file(path).items()}
            ordinary = saved.pop("ordinary_size")
            found.append((Triggers(**saved), ordinary))
        except (OSError, KeyError, TypeError, safetensors.SafetensorError) as error:
            raise InputError(f"{path}: is missing or damaged. Restore it, or run diagnose again.") from error
    return found


def unsuspected_rows(run: Run, train: Labelled) -> np.ndarray:
    if not (run.folder / "suspects.csv").exists():
        raise InputError(f"{run.folder}: has no suspects to leave out of --train. Run diagnose with --train too.")
    table, ids = read_table(run.folder / "suspects.csv", ["id"]), [sample.strip() for sample in train.source.ids]
    if not set(table.columns["id"]) <= set(ids):
        raise InputError(f"{train.source.name}: is not the training data that {run.folder} examined. Give that.")
    honest = {sample for sample, reason in zip(table.columns["id"], table.column("reason") or []) if not reason}
    return np.array([row for row in train.rows.tolist() if ids[row] in honest], int)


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
                [rank, train.ids[row], names[y], names[suggested], reason, score]
                for rank, (row, y, suggested, reason, score) in enumerate(columns, 1)
            )
            yield "suspects.csv", csv_bytes(["rank", "id", "label", "suggested", "reason", "score"], rows)

    def _trigger_tiles(self, found: Backdoor) -> Iterator[Tile]:
        subject, x, y = self.subject, self.examination.x[:40], self.examination.y[:40]
        medium, others = subject.medium, y != found.target
        stamped = found.triggers[[0]].stamp(medium, x[others][None])[0][:4]
        for clean, marked, label, answer in zip(
            x[others], stamped, y[others].tolist(), subject.predict(stamped).tolist()
        ):
            views = {"clean": clean, "trigger": self._alone(found), "with it": marked}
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
        rows += [[kind, f"not checked: {reason}"] for kind, reason in state.unchecked.items()]
        unseen = f"The search cannot see {'; '.join(BLIND_SPOTS[self.subject.medium.name])}."
        return [*sections, Section("What was checked", unseen, table=Table(["Fault", "Result"], rows))]

    def report(self, step: Next) -> Report:
        state = self.examination
        notes = [f"  {finding.evidence}" for finding in state.findings]
        notes += [f"  Not checked for {kind}: {reason}." for kind, reason in state.unchecked.items()]
        if not state.findings:
            verdict = f"Nothing found. Checked for: {', '.join(state.checked) or 'nothing'}."
            return Report(verdict, "fine", notes, sections=self._sections(), next=step)
        names = [f.kind if f.target is None else f'a backdoor to "{f.target}"' for f in state.findings]
        return Report(f"Found: {', '.join(names)}.", "problem", notes, sections=self._sections(), next=step)
