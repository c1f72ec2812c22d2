"""From earlier runs to the remedies that they call for, and the measures to judge them by."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sorespot import notices
from sorespot.api.session import Session
from sorespot.data import Source, open_data
from sorespot.data.answers import read_answers, several
from sorespot.data.labelled import Labelled
from sorespot.data.overlap import marks
from sorespot.data.tables import read_table
from sorespot.errors import InputError
from sorespot.generation.spaces import Bound
from sorespot.repairs import judgement, remedies
from sorespot.repairs.retraining import Examples, Remedy
from sorespot.runs.diagnoses import read_triggers
from sorespot.runs.folder import Run

_HELD_SHARE, _MOST_EXAMPLES = 0.2, 30_000


def _seed_marks(source: Source) -> list[str] | None:
    """For a generated suite, the seed of each test."""
    if source.path and source.fitted and (table := source.path.with_name("tests.csv")).exists():
        return read_table(table, ["id"]).column("seed_mark")
    return None


@dataclass
class Prescription:
    session: Session
    clean: Examples = field(init=False)
    held: Examples = field(init=False)
    remedies: list[Remedy] = field(default_factory=list)
    measures: dict[str, judgement.Measure] = field(default_factory=lambda: {"accuracy": judgement.accuracy})
    trained_on: set[str] = field(default_factory=set)
    counts: dict[str, int] = field(default_factory=dict)
    _barred: set[str] = field(default_factory=set)
    """Marks of inputs, and of seeds, that must never be trained on."""

    def _read(self, known: Labelled, rows: np.ndarray) -> tuple[Examples, list[str], list[str]]:
        """Examples, with each one's mark and that of its seed, which is its own unless it was generated."""
        runner = self.session.runner
        batch = runner.read(
            known.source, runner.sample(known.source, runner.affordable(_MOST_EXAMPLES), "repair", rows)
        )
        own, seeds = marks(known.source.medium, batch.x), _seed_marks(known.source)
        examples = Examples(batch.x, torch.from_numpy(known.y[batch.rows]).to(batch.x.device))
        return examples, own, [seeds[row] for row in batch.rows] if seeds else own

    def _admit(self, name: str, examples: Examples, own: list[str], seeds: list[str]) -> Examples:
        allowed = [row for row, pair in enumerate(zip(own, seeds)) if self._barred.isdisjoint(pair)]
        self.trained_on.update(found[row] for found in (own, seeds) for row in allowed)
        self.counts[name] = self.counts.get(name, 0) + len(allowed)
        return examples[np.array(allowed, int)]

    def bar(self, source: Source, rows: list[int]) -> None:
        self._barred.update(marks(source.medium, source.read(np.array(rows, int)).x))

    def split(self, data: Labelled, seen_before: set[str]) -> None:
        """By content, so that copies and twins fall on one side. Earlier repairs' inputs cannot be held out."""
        table = data.source.path if data.source.path and data.source.path.suffix == ".csv" else None
        audited = (table and read_table(table, ["id", "path"]).column("audit")) or []
        self.bar(data.source, [row for row, cell in enumerate(audited) if cell])
        examples, own, seeds = self._read(data, data.rows)
        fresh = sorted(set(seeds) - seen_before)
        count = max(round(_HELD_SHARE * len(fresh)), min(150, len(fresh) // 3))
        if count < 5:
            raise InputError(
                f"{data.source.name}: has only {len(fresh)} inputs that no repair has trained on, too few to hold "
                "some out and judge by. Give a few hundred."
            )
        held = set(np.random.default_rng(self.session.seed).permutation(fresh)[:count].tolist())
        self.held = examples[np.flatnonzero([seed in held for seed in seeds])]
        self._barred |= held
        self.clean = self._admit("data", examples, own, seeds)
        if len(self.clean.y.unique()) < 2:
            raise InputError(
                f"{data.source.name}: fewer than two classes are left to train on. Give more labelled data."
            )

    def add_answers(self, answers: Labelled) -> None:
        picked = self._admit("answers", *self._read(answers, answers.rows))
        self.remedies.append(remedies.mutation(picked))
        self.measures["mutated_accuracy"] = judgement.mutated_accuracy

    def add_tests(self, run: Run) -> None:
        subject, bound, saved = self.session.subject, Bound(**run.summary["bound"]), None
        if bound.kind != "natural":
            subject.require("gradients", "hardening")
        if run.summary["failures"]:
            source = open_data(run.folder, subject.medium)
            saved = self._admit(
                "tests", *self._read(Labelled(source, source.labels(subject.classes)), np.arange(len(source)))
            )
        self.remedies.append(remedies.hardening(bound, saved))
        name = "robust_accuracy"
        while name in self.measures:
            name += "_2"
        self.measures[name] = partial(judgement.robust_accuracy, bound)

    def add_diagnosis(self, run: Run, train: Labelled | None) -> None:
        subject = self.session.subject
        if run.summary["model"]["fingerprint"] != subject.fingerprint:
            raise InputError(f"{run.folder}: is the diagnosis of another model. Run diagnose on this one.")
        if train and run.summary["findings"]:
            self._add_training_data(run, train)
        for number, (found, ordinary) in enumerate(read_triggers(run, subject)):
            subject.require("gradients", "unlearning a trigger")
            self.remedies.append(remedies.unlearning(subject.medium, found, ordinary, self.clean))
            suffix = f"_{number + 1}" if number else ""
            self.measures[f"trigger_success{suffix}"] = partial(judgement.trigger_success, found)
            self.measures[f"fresh_trigger_success{suffix}"] = partial(
                judgement.fresh_trigger_success, found, self.clean
            )
        if any(finding["kind"] != "backdoor" for finding in run.summary["findings"]):
            self.remedies.append(remedies.training_on())

    def _add_training_data(self, run: Run, train: Labelled) -> None:
        if not (run.folder / "suspects.csv").exists():
            raise InputError(f"{run.folder}: has no suspects to leave out of --train. Run diagnose with --train too.")
        table = read_table(run.folder / "suspects.csv", ["id"])
        honest = {sample for sample, reason in zip(table.columns["id"], table.column("reason") or []) if not reason}
        if not set(table.columns["id"]) <= set(map(str.strip, train.source.ids)):
            raise InputError(f"{train.source.name}: is not the training data that {run.folder} examined. Give that.")
        rows = np.array([row for row in train.rows.tolist() if train.source.ids[row].strip() in honest], int)
        self.counts["suspects_left_out"] = len(train.rows) - len(rows)
        self.clean += self._admit("train", *self._read(train, rows))


def field_answers(session: Session, selections: list[Run], labels: Any, pool: Any) -> tuple[Labelled, list[int]]:
    """The answers that may be trained on, and the rows of every audit, which may not."""
    paths = {run.summary["data"]["pool"]["path"] for run in selections}
    if pool is None and (len(paths) > 1 or None in paths or not Path(next(iter(paths))).exists()):
        raise InputError(
            f"{selections[0].folder}: the pool has moved, was in memory, or differs between runs. Give it with --pool."
        )
    source = session.data(paths.pop() if pool is None else pool, "pool")
    files = [file for file in several(labels) if not isinstance(file, Mapping)]
    given = several(labels) or [
        path for run in selections for name in ("selection.csv", "labelled.csv") if (path := run.folder / name).exists()
    ]
    answers = read_answers(given, source, session.subject.classes)
    audit_ids = {
        sample
        for folder in {run.folder for run in selections} | {Path(file).parent for file in files}
        if (folder / "audit.csv").exists()
        for sample in read_table(folder / "audit.csv", ["id"]).columns["id"]
    }
    audited = set(answers.audit) | {
        row for row, sample in enumerate(source.ids if audit_ids else ()) if sample in audit_ids
    }
    for run in selections:
        audited.update(
            run.json("audit-design.json")["drawn"]["row"]
            if run.summary.get("audited") and run.summary["data"]["pool"]["size"] == len(source)
            else ()
        )
    y = np.full(len(source), -1)
    y[list(answers.labels)] = list(answers.labels.values())
    if left_out := int((y[list(audited)] >= 0).sum()):
        notices.warn(f"{left_out} audit answers are not trained on, so that they can still judge the model.")
    y[list(audited)] = -1
    if not (y >= 0).any():
        raise InputError(
            f"{selections[0].folder}: no selected input has a class yet. Label them, and give the file with --labels."
        )
    return Labelled(source, y), sorted(audited)
