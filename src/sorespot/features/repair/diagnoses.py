"""Reading a stored diagnosis back: its triggers and its suspects."""

from collections.abc import Mapping

import numpy as np
import safetensors.torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data.hashing import hashes_of
from sorespot.core.data.labelled import Labelled
from sorespot.core.data.tables import Table, read_table
from sorespot.core.errors import InputError
from sorespot.core.model import Subject
from sorespot.core.runs.folder import Run
from sorespot.core.search.triggers import Triggers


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


def read_suspects(run: Run, train: Labelled) -> tuple[np.ndarray, set[str]]:
    """The training rows that the diagnosis cleared, and the hashes of those that it suspects."""
    if not (run.folder / "suspects.csv").exists():
        raise InputError(f"{run.folder}: has no suspects to leave out of --train. Run diagnose with --train too.")
    table, found = read_table(run.folder / "suspects.csv", ["id"]), hashes_of(train.source, train.rows)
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
