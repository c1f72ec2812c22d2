"""Reading a stored diagnosis back: its triggers and its suspects."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data.hashing import hashes_of
from sorespot.core.data.labelled import Labelled
from sorespot.core.data.tables import Table, read_table
from sorespot.core.errors import InputError
from sorespot.core.model import Subject
from sorespot.core.runs.folder import Run
from sorespot.core.search.trigger_files import read_triggers
from sorespot.core.search.trigger_forms import PATCH, PATTERN, WARP
from sorespot.core.search.triggers import Recovered
from sorespot.features.diagnose import BACKDOORS


@dataclass(frozen=True)
class Diagnosed:
    """A backdoor."""

    fault: str
    becomes: Tensor
    """The class that it sends each class to."""
    recovered: list[Recovered]
    may_relabel: bool
    """Its suspects. A later finding that no rows betrayed can be an echo of the first."""

    @property
    def is_closely_recovered(self) -> bool:
        """The search comes near a fixed pattern that moves every class. Of other triggers it finds a mere cousin."""
        forms = {one.trigger.form for one in self.recovered}
        return len(self.becomes.unique()) == 1 and forms == {PATCH, PATTERN}


def _without_echoes(recovered: list[Recovered]) -> list[Recovered]:
    """A patch's backdoor also makes a warp to its target easier. Unlearning that warp only costs accuracy."""
    ratios = {one.trigger.form: float(one.trigger.size) / one.ordinary_size for one in recovered}
    is_echo = ratios.get(WARP, 0) > 2 * ratios.get(PATCH, math.inf)
    return [one for one in recovered if not (is_echo and one.trigger.form is WARP)]


def read_backdoors(run: Run, subject: Subject) -> list[Diagnosed]:
    found = []
    names = subject.classes.names
    for number, finding in enumerate((f for f in run.summary["findings"] if f["kind"] in BACKDOORS), 1):
        mapping = finding.get("mapping") or dict.fromkeys(finding.get("sources") or names, finding["target"])
        becomes = torch.arange(len(names), device=subject.device)
        for moved in mapping.items():
            source, target = (subject.classes.position(name, str(run.folder)) for name in moved)
            becomes[source] = target
        path = run.folder / f"trigger-{number}.safetensors"
        recovered = read_triggers(path, subject) if finding.get("trigger", "in format 1") else []
        whither = "with several targets" if finding["target"] is None else f'to "{finding["target"]}"'
        found.append(
            Diagnosed(f"the backdoor {whither}", becomes, _without_echoes(recovered), number == 1 or "rows" in finding)
        )
    return found


def read_poisoned(run: Run, train: Labelled) -> dict[int, str]:
    """The training rows that carry a trigger, each with the class that it seems to show."""
    table = read_table(run.folder / "suspects.csv", ["id"])
    columns = (table.column(name) or [] for name in ("mark", "suggested", "reason"))
    shown = {mark.removeprefix("m"): name for mark, name, reason in zip(*columns) if reason == "trigger"}
    return {row: shown[mark] for row, mark in hashes_of(train.source, train.rows).items() if mark in shown}


def read_suspects(run: Run, train: Labelled) -> tuple[np.ndarray, set[str]]:
    """The training rows that the diagnosis cleared, and the hashes of those that it suspects."""
    if not (run.folder / "suspects.csv").exists():
        raise InputError(f"{run.folder}: has no suspects to leave out of --train. Run diagnose with --train too.")
    table = read_table(run.folder / "suspects.csv", ["id"])
    found = hashes_of(train.source, train.rows)
    listed = [content_hash.removeprefix("m") for content_hash in table.column("mark") or []] or _hashes_by_id(
        run, table, train, found
    )
    suspected = {content_hash for content_hash, reason in zip(listed, table.column("reason") or []) if reason}
    examined = set(listed)
    if (unknown := sum(content_hash not in examined for content_hash in found.values())) > len(found) / 2:
        raise _other_training_data(run, train)
    if unknown:
        notices.skip("training rows", f"{unknown:,} were not examined by {run.folder}, and are not trained on")
    return np.array(
        [row for row, content_hash in found.items() if content_hash in examined and content_hash not in suspected], int
    ), suspected


def _other_training_data(run: Run, train: Labelled) -> InputError:
    return InputError(f"{train.source.name}: is not the training data that {run.folder} examined. Give that.")


def _hashes_by_id(run: Run, table: Table, train: Labelled, found: Mapping[int, str]) -> list[str]:
    """Format 1 knows its rows by id alone."""
    row_of = {sample.strip(): row for row, sample in enumerate(train.source.ids)}
    rows = [row_of.get(sample, -1) for sample in table.columns["id"]]
    # Rows that have moved show in their labels: two that were given one label then have two now.
    pairs = set(zip(table.column("label") or [], train.y[rows].tolist()))
    if -1 in rows or len(pairs) > len({label for label, _ in pairs}):
        raise _other_training_data(run, train)
    if train.source.fingerprint != run.summary["data"]["train"]["fingerprint"]:
        notices.warn(
            f"{run.folder}: knows its suspects by id alone, and {train.source.name} may have changed since. "
            "If its rows were replaced or reordered, run diagnose again."
        )
    return [found.get(row, "") for row in rows]
