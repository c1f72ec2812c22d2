"""All the checks that the model and the data allow."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data.labelled import Labelled
from sorespot.core.matching import clusters_among
from sorespot.core.model.pooled_neurons import by_depth
from sorespot.core.passes import Outputs, Runner
from sorespot.core.search.second_opinion import SecondOpinion
from sorespot.core.search.trigger_search import TriggerSearch
from sorespot.features.diagnose import pollution, training
from sorespot.features.diagnose.backdoor import Backdoor
from sorespot.features.diagnose.control import Control, Observed
from sorespot.features.diagnose.description import finding_of
from sorespot.features.diagnose.findings import Finding
from sorespot.features.diagnose.judging import Trial, backdoors_among
from sorespot.features.diagnose.planted import FEWEST_ROWS, Planted, Seen, planted_groups
from sorespot.features.diagnose.sample import FEWEST_INPUTS, Sample, first_shots
from sorespot.features.diagnose.suspects import Suspects, ranked

_MOST_ROWS = 20_000  # training rows that are searched for a planted group, and for repeated shots
_FEWEST_OF_A_CLASS = 5  # distinct inputs, on average, that a probe needs to rival the model
_EXPLAINED_BY_NOISE = 0.1  # the most accuracy that wrong labels are taken to cost
_NEED_TRAINING_DATA = ("overfit", "label-noise")
_IN_ROWS = "triggers of any form"


@dataclass
class Examination:
    x: Tensor
    y: Tensor
    distinct: int
    """How many of the clean inputs count, where repeated shots are one."""
    findings: list[Finding] = field(default_factory=list)
    backdoors: list[Backdoor] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    blind_spots: list[str] = field(default_factory=list)
    suspects: Suspects | None = None


@dataclass(frozen=True)
class _TrainingRows:
    """All of them, and a sample with its pooled neurons and its clusters."""

    known: Labelled
    seen: Outputs
    clusters: np.ndarray

    @classmethod
    def of(cls, runner: Runner, train: Labelled, column: str | None) -> "_TrainingRows":
        rows = runner.sample(train.source, _MOST_ROWS, "planted", train.rows, train.y)
        seen = runner.read(train.source, rows, "neurons")
        own_column = column if train.source.can_group_by(column) else None
        return cls(train, seen, clusters_among(runner, train.source, seen.rows, own_column, train.y).dense)

    @property
    def distinct(self) -> np.ndarray:
        return np.asarray(self.seen.rows[first_shots(self.clusters, self.known.y[self.seen.rows])])


def examine(runner: Runner, clean: Labelled, train: Labelled | None, effort: float, column: str | None) -> Examination:
    """Run every check. A search for backdoors is left out if it would take over about `effort` times ten minutes."""
    sample = Sample.of(runner, clean, column)
    state = Examination(sample.x, sample.y, len(sample.distinct))
    rows = None if train is None else _TrainingRows.of(runner, train, column)
    _look_for_backdoors(runner, state, sample, _planted(clean, sample, rows) if rows else None, effort)
    undertrained = _undertrained(state, sample)
    if rows is None:
        for check in _NEED_TRAINING_DATA:
            notices.skip(check, "it needs the training data, given with --train")
        state.findings += filter(None, [undertrained])
        return state

    trained, fresh = pollution.beliefs(runner, rows.known, clean, np.sort(sample.rows[sample.distinct]))
    noise, overfit = _against_training(state, sample, trained, fresh, rows.distinct)
    if undertrained:
        shortfall = undertrained.measures["probe_accuracy"] - undertrained.measures["accuracy"]
        # A model that has its training set by heart did not stop early, and wrong labels explain a small shortfall.
        if overfit or (noise and shortfall < _EXPLAINED_BY_NOISE):
            undertrained = None
    state.findings += filter(None, [undertrained, noise, overfit])
    state.suspects = ranked(runner, rows.known, trained, noise, state.backdoors, (sample.x, sample.y))
    return state


def _undertrained(state: Examination, sample: Sample) -> Finding | None:
    """Check on distinct inputs only: a probe that has learnt another shot of the one left out beats any model."""
    at = sample.distinct
    if len(at) < max(FEWEST_INPUTS, _FEWEST_OF_A_CLASS * len(sample.y.unique())):
        notices.skip("undertrained", sample.too_few(f"{FEWEST_INPUTS} inputs, and {_FEWEST_OF_A_CLASS} for each class"))
        return None
    state.checked.append("undertrained")
    return training.undertrained(sample.seen.subject.head, sample.logits[at], sample.neurons[at], sample.y[at])


def _against_training(
    state: Examination, sample: Sample, trained: pollution.Beliefs, clean: pollution.Beliefs, counted: np.ndarray
) -> tuple[Finding | None, Finding | None]:
    """Wrong labels and overfitting, from the `counted` training rows and the clean inputs that are not among them."""
    subject = sample.seen.subject
    fresh = clean[~np.isin(clean.content_hash, trained.content_hash)]
    taken = f"{len(clean.y):,} inputs taken from {sample.seen.source.name}"
    shared = f"{len(clean.y) - len(fresh.y):,} of the {taken} are training inputs"
    if len(fresh.y) < FEWEST_INPUTS:
        reason = f"{shared}. It needs inputs that the model was not trained on"
        if len(clean.y) < FEWEST_INPUTS:
            reason = sample.too_few(f"{FEWEST_INPUTS} clean inputs")
        for check in _NEED_TRAINING_DATA:
            notices.skip(check, reason)
        return None, None
    if len(fresh.y) < len(clean.y):
        notices.warn(f"{shared}, and are left out of the comparison with those.")
    state.checked += _NEED_TRAINING_DATA
    trained = trained[np.isin(trained.rows, counted)]
    at = np.flatnonzero(np.isin(sample.rows, fresh.rows))
    early = by_depth(subject, sample.neurons[at])[0]
    return (
        training.label_noise(trained.disputed, fresh.disputed),
        training.overfit(subject.head, trained.wrong, sample.logits[at], early, sample.y[at]),
    )


def _planted(clean: Labelled, sample: Sample, rows: _TrainingRows) -> list[Planted] | None:
    """The planted groups among the training rows, or None where those could not be examined."""
    classes = len(sample.seen.subject.classes.names)
    size = len(rows.known.rows)
    if size < 5 * FEWEST_ROWS or len(sample.y) < 3 * classes:
        notices.skip(_IN_ROWS, f"it needs {5 * FEWEST_ROWS} training rows, and three clean inputs for each class")
        return None
    if size > _MOST_ROWS:
        notices.skip(_IN_ROWS, f"they were sought in a sample of {_MOST_ROWS:,} of {size:,} training rows")
    teachers = Seen.of(sample.seen, clean.y, sample.clusters[sample.order.argsort()])
    return planted_groups(Seen.of(rows.seen, rows.known.y, rows.clusters), teachers, classes)


def _look_for_backdoors(
    runner: Runner, state: Examination, sample: Sample, groups: list[Planted] | None, effort: float
) -> None:
    subject = runner.subject
    observed = Observed(sample.x, sample.logits, sample.neurons)
    fitted, held = sample.split()
    clean = observed[fitted]
    y = sample.y[fitted]
    plain = SecondOpinion(subject, clean.x, y)
    search = TriggerSearch(subject, clean.x, y, plain, torch.Generator().manual_seed(runner.seed))
    trial = Trial(subject, observed[held], sample.y[held], Control(subject, clean, y, plain))
    rounds = subject.medium.backdoors(search, [group.becomes for group in groups or []], effort)
    state.backdoors = backdoors_among(rounds or [], groups or [], trial)
    state.findings += [finding_of(subject, backdoor, trial.held.x, trial.y) for backdoor in state.backdoors]
    # The rows alone can show a backdoor, but their silence clears only the data, and not the model.
    if rounds is not None or state.backdoors:
        state.checked.append("backdoor")
    unless = "" if groups is None else ", unless training rows with wrong labels carry them"
    state.blind_spots = [f"{spot}{unless}" for spot in subject.medium.blind_spots]
