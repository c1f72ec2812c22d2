"""The training rows that carry a backdoor's real trigger: some to relabel and train on, and the rest to judge by."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sorespot.core.data.examples import Examples
from sorespot.core.data.labelled import Labelled
from sorespot.core.model import Subject
from sorespot.core.runs.folder import Run
from sorespot.core.stats.clusters import Clusters
from sorespot.features.repair.diagnoses import Diagnosed, read_poisoned
from sorespot.features.repair.holdout import HoldoutSplit
from sorespot.features.repair.parts import Sample

_FEWEST_ROWS = 8
_MOST_JUDGING = 400  # where none is trained on
_MOST_MEGABYTES = 256


@dataclass(frozen=True)
class PoisonedRows:
    taught: Examples
    """With the classes that they seem to show."""
    labels: Tensor
    """Those that `taught` were given in the training data."""
    held: Sample
    """With their poisoned labels."""

    @classmethod
    def of(cls, run: Run, backdoor: Diagnosed, train: Labelled, holdout: HoldoutSplit) -> "PoisonedRows | None":
        subject, shown, becomes = holdout.runner.subject, read_poisoned(run, train), backdoor.becomes.cpu().numpy()
        rows = np.array(sorted(shown), int)
        rows = rows[np.isin(train.y[rows], becomes[becomes != np.arange(len(becomes))])]
        room = subject.budget.inputs("poisoned rows", len(rows), megabytes=_MOST_MEGABYTES)
        if room < _FEWEST_ROWS:
            return None
        room = min(room, _MOST_JUDGING) if backdoor.is_closely_recovered else room
        batch = train.source.read(holdout.runner.sample(train.source, room, "poisoned", rows))
        is_taught = torch.zeros(len(batch.rows), dtype=torch.bool)
        if not backdoor.is_closely_recovered:  # else they only judge
            is_taught = torch.from_numpy(holdout.admit_poisoned(train.source, batch.rows))
        x, labels = batch.x.to(subject.device), torch.from_numpy(train.y[batch.rows]).to(subject.device)
        seems = labels.new_tensor([subject.classes.names.index(shown[row]) for row in batch.rows.tolist()])
        held = Sample(x[~is_taught], labels[~is_taught], Clusters.independent(int((~is_taught).sum())))
        return cls(Examples(x, seems)[is_taught], labels[is_taught], held)

    def disobeyed(self, student: Subject) -> Tensor:
        return student.predict(self.taught.x[:64]) != self.labels[:64]
