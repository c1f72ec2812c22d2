"""The training rows that carry a backdoor's real trigger: some to learn from, and the rest to judge by."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sorespot.core.data.examples import Examples
from sorespot.core.data.labelled import Labelled
from sorespot.core.model import Subject
from sorespot.core.runs.folder import Run
from sorespot.core.stats.clusters import Clusters
from sorespot.features.repair.cutouts import MOST_ROWS, Cutouts, cut_out
from sorespot.features.repair.diagnoses import Diagnosed, read_poisoned
from sorespot.features.repair.holdout import HoldoutSplit
from sorespot.features.repair.parts import Sample

_FEWEST_ROWS = 8
_MOST_JUDGING = 400  # where none is relabelled
_MOST_MEGABYTES = 256


@dataclass(frozen=True)
class PoisonedRows:
    taught: Examples
    """With the classes that they seem to show."""
    labels: Tensor
    """Those that `taught` were given in the training data."""
    held: Sample
    """With their poisoned labels."""
    cutouts: Cutouts | None
    """From rows that are not `held`."""

    @classmethod
    def of(
        cls, run: Run, backdoor: Diagnosed, train: Labelled, holdout: HoldoutSplit, clean: Examples
    ) -> "PoisonedRows | None":
        subject = holdout.runner.subject
        shown = read_poisoned(run, train)
        becomes = backdoor.becomes.cpu().numpy()
        rows = np.array(sorted(shown), int)
        rows = rows[np.isin(train.y[rows], becomes[becomes != np.arange(len(becomes))])]
        room = subject.budget.inputs("poisoned rows", len(rows), megabytes=_MOST_MEGABYTES)
        if room < _FEWEST_ROWS:
            return None
        room = min(room, _MOST_JUDGING) if backdoor.is_closely_recovered else room
        batch = train.source.read(holdout.runner.sample(train.source, room, "poisoned", rows))
        x = batch.x.to(subject.device)
        labels = torch.from_numpy(train.y[batch.rows]).to(subject.device)
        given = Examples(x, labels)
        is_used = np.zeros(len(x), bool)
        if not backdoor.is_closely_recovered:
            is_used = holdout.admit_poisoned(train.source, batch.rows, "relabelled")
        elif cut_out(subject, given, backdoor.becomes, clean):  # else they only judge
            is_used = holdout.admit_poisoned(train.source, batch.rows, "poisoned_rows_cut_from", MOST_ROWS)
        is_taught = torch.from_numpy(is_used & (not backdoor.is_closely_recovered))
        seems = labels.new_tensor([subject.classes.position(shown[row], "suspects.csv") for row in batch.rows.tolist()])
        held = Sample(x[~is_used], labels[~is_used], Clusters.independent(int((~is_used).sum())))
        cutouts = cut_out(subject, given[is_used], backdoor.becomes, clean)
        return cls(Examples(x, seems)[is_taught], labels[is_taught], held, cutouts)

    def disobeyed(self, student: Subject) -> Tensor:
        return student.predict(self.taught.x[:64]) != self.labels[:64]
