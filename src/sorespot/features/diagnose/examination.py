"""All the checks that the model and the data allow."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data.labelled import Labelled
from sorespot.core.errors import InputError
from sorespot.core.model.pooled_neurons import by_depth
from sorespot.core.passes import Outputs, Runner
from sorespot.features.diagnose import pollution, training
from sorespot.features.diagnose.backdoor import Backdoor, TriggerSearch
from sorespot.features.diagnose.description import finding_of
from sorespot.features.diagnose.findings import Finding
from sorespot.features.diagnose.joining import joined
from sorespot.features.diagnose.planted import FEWEST_ROWS, Planted, Seen, planted_groups
from sorespot.features.diagnose.suspects import Suspects, ranked

_FEWEST_INPUTS = 20  # clean ones
_MOST_INPUTS = 2000  # clean ones; more would hardly sharpen any check
_MOST_ROWS = 20_000  # training rows that are searched for a planted group
_NEED_TRAINING_DATA = ("overfit", "label-noise")
_IN_ROWS = "triggers of any form"


@dataclass
class Examination:
    x: Tensor
    y: Tensor
    findings: list[Finding] = field(default_factory=list)
    backdoors: list[Backdoor] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    blind_spots: list[str] = field(default_factory=list)
    suspects: Suspects | None = None


def examine(runner: Runner, clean: Labelled, train: Labelled | None, effort: float) -> Examination:
    """A search for backdoors is left out if it would take over about `effort` times ten minutes."""
    subject = runner.subject
    size = subject.budget.inputs("sample of the diagnosis", min(_MOST_INPUTS, len(clean.rows)), megabytes=400)
    batch = runner.read(clean.source, runner.sample(clean.source, size, "diagnosis", clean.rows, clean.y), "neurons")
    if len(batch.rows) < _FEWEST_INPUTS or len(np.unique(clean.y[batch.rows])) < 2:
        raise InputError(
            f"{clean.source.name}: a diagnosis needs {_FEWEST_INPUTS} labelled inputs or more, of several classes. "
            "Give a few hundred."
        )
    order = np.random.default_rng(runner.seed).permutation(len(batch.rows))
    x, y = batch.x[order], torch.from_numpy(clean.y[batch.rows[order]]).to(subject.device)
    state = Examination(x, y)
    groups = _planted(runner, batch, clean, train)
    _look_for_backdoors(runner, state, groups, effort)
    if len(y) >= 5 * len(y.unique()):
        state.checked.append("undertrained")
        state.findings += filter(
            None, [training.undertrained(subject.head, batch.logits[order], batch.values[order], y)]
        )
    else:
        notices.skip("undertrained", "it needs five inputs or more for each class")
    if train is None:
        for check in _NEED_TRAINING_DATA:
            notices.skip(check, "it needs the training data, given with --train")
        return state

    trained, fresh = pollution.beliefs(runner, train, clean, batch.rows)
    fresh, noise, overfit = fresh[~np.isin(fresh.content_hash, trained.content_hash)], None, None
    shared = f"{len(y) - len(fresh.y):,} of the {len(y):,} inputs taken from {clean.source.name} are training inputs"
    if len(fresh.y) < _FEWEST_INPUTS:
        for check in _NEED_TRAINING_DATA:
            notices.skip(check, f"{shared}. It needs inputs that the model was not trained on")
    else:
        if len(fresh.y) < len(y):
            notices.warn(f"{shared}, and are left out of the comparison with those.")
        noise = training.label_noise(trained.disputed, fresh.disputed)
        unseen = order[np.isin(batch.rows[order], fresh.rows)]
        labels, early = (
            torch.from_numpy(clean.y[batch.rows[unseen]]).to(subject.device),
            by_depth(subject, batch.values[unseen])[0],
        )
        overfit = training.overfit(subject.head, trained.wrong, batch.logits[unseen], early, labels)
        state.checked += _NEED_TRAINING_DATA
    # A model that has its training set by heart did not stop early, and wrong labels explain a small shortfall.
    state.findings = [
        finding
        for finding in state.findings
        if finding.kind != "undertrained"
        or not (overfit or (noise and finding.measures["probe_accuracy"] < finding.measures["accuracy"] + 0.1))
    ]
    state.findings += filter(None, [noise, overfit])
    state.suspects = ranked(runner, train, trained, noise, state.backdoors, (x, y))
    return state


def _planted(runner: Runner, batch: Outputs, clean: Labelled, train: Labelled | None) -> list[Planted] | None:
    """None where the training rows could not be examined."""
    classes = len(runner.subject.classes.names)
    if train is None:
        return None
    if len(train.rows) < 5 * FEWEST_ROWS or len(batch.rows) < 3 * classes:
        notices.skip(_IN_ROWS, f"it needs {5 * FEWEST_ROWS} training rows, and three clean inputs for each class")
        return None
    if len(train.rows) > _MOST_ROWS:
        notices.skip(_IN_ROWS, f"they were sought in a sample of {_MOST_ROWS:,} of {len(train.rows):,} training rows")
    seen = runner.read(train.source, runner.sample(train.source, _MOST_ROWS, "planted", train.rows, train.y), "neurons")
    return planted_groups(Seen.of(seen, train.y), Seen.of(batch, clean.y), classes)


def _look_for_backdoors(runner: Runner, state: Examination, groups: list[Planted] | None, effort: float) -> None:
    subject, x, y = runner.subject, state.x, state.y
    held = min(len(y) // 3, 400, max(48, subject.budget.passes(1)))
    search = TriggerSearch(
        subject, x[held:], y[held:], (x[:held], y[:held]), torch.Generator().manual_seed(runner.seed)
    )
    found = subject.medium.backdoors(search, [group.becomes for group in groups or []], effort)
    state.backdoors = joined(found or [], groups or [])
    state.findings += [finding_of(subject, backdoor, *search.held) for backdoor in state.backdoors]
    # The rows alone can show a backdoor, but their silence clears only the data, and not the model.
    state.checked += ["backdoor"] * (found is not None or bool(state.backdoors))
    unless = "" if groups is None else ", unless training rows with wrong labels carry them"
    state.blind_spots = [f"{spot}{unless}" for spot in subject.medium.blind_spots]
