"""All the checks that the model and the data allow."""

from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data.labelled import Labelled
from sorespot.core.errors import InputError
from sorespot.core.model import Subject
from sorespot.core.neural.excitable import has_shapley
from sorespot.core.neural.shapley import Games
from sorespot.core.passes import Runner
from sorespot.features.diagnose import backdoor, pollution, tones, training
from sorespot.features.diagnose.backdoor import Backdoor
from sorespot.features.diagnose.findings import Finding

_FEWEST_INPUTS, _MOST_INPUTS = 20, 2000
_SEARCH_SECONDS = 600
_NEED_TRAINING_DATA = ("overfit", "label-noise")
_SEARCHES = {
    "image": (backdoor.image_backdoors, backdoor.search_cost, ["gradients"]),
    "audio": (tones.tone_backdoors, tones.sweep_cost, []),
}
_UNSEEN = [
    "triggers that differ for each input",
    "triggers that work on one source class only",
    "backdoors with many targets",
]
BLIND_SPOTS = {
    "image": [*_UNSEEN, "warps, filters and triggers as large as an object"],
    "audio": [*_UNSEEN, "sounds other than a steady or short tone"],
}


@dataclass(frozen=True)
class Suspects:
    """Every training row, worst first."""

    rows: np.ndarray
    y: np.ndarray
    suggested: np.ndarray
    reason: np.ndarray
    """Empty for rows that are not suspected."""
    score: np.ndarray
    content_hash: np.ndarray


@dataclass
class Examination:
    x: Tensor
    y: Tensor
    findings: list[Finding] = field(default_factory=list)
    backdoors: list[Backdoor] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    suspects: Suspects | None = None


def examine(runner: Runner, clean: Labelled, train: Labelled | None, effort: float) -> Examination:
    """A search for backdoors is left out if it would take over about `effort` times ten minutes."""
    subject = runner.subject
    size = subject.budget.inputs("sample of the diagnosis", min(_MOST_INPUTS, len(clean.rows)), megabytes=256)
    batch = runner.read(clean.source, runner.sample(clean.source, size, "diagnosis", clean.rows, clean.y), "neurons")
    if len(batch.rows) < _FEWEST_INPUTS or len(np.unique(clean.y[batch.rows])) < 2:
        raise InputError(
            f"{clean.source.name}: a diagnosis needs {_FEWEST_INPUTS} labelled inputs or more, of several classes. "
            "Give a few hundred."
        )
    order = np.random.default_rng(runner.seed).permutation(len(batch.rows))
    x, y = batch.x[order], torch.from_numpy(clean.y[batch.rows[order]]).to(subject.device)
    state = Examination(x, y)
    _look_for_backdoors(runner, state, effort)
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
        overfit = training.overfit(trained.wrong, fresh.wrong)
        state.checked += _NEED_TRAINING_DATA
    # A model that has its training set by heart did not stop early, and wrong labels explain a small shortfall.
    state.findings = [
        finding
        for finding in state.findings
        if finding.kind != "undertrained"
        or not (overfit or (noise and finding.measures["probe_accuracy"] < finding.measures["accuracy"] + 0.1))
    ]
    state.findings += filter(None, [noise, overfit])
    state.suspects = _suspects(runner, state, train, trained, noise)
    return state


def _look_for_backdoors(runner: Runner, state: Examination, effort: float) -> None:
    subject, x, y = runner.subject, state.x, state.y
    search, cost, needs = _SEARCHES[subject.medium.name]
    if needs and not subject.encoder.can("gradients"):
        notices.skip("backdoor", f"it needs gradients, but {subject.encoder.lacks['gradients']}")
    elif subject.budget.allows("backdoor", cost(len(subject.classes.names)), _SEARCH_SECONDS, effort):
        state.checked.append("backdoor")
        held = min(len(y) // 3, 400)
        state.backdoors = search(
            subject, x[held:], y[held:], (x[:held], y[:held]), torch.Generator().manual_seed(runner.seed)
        )
        state.findings += [_backdoor_finding(subject, found, x[:held], y[:held]) for found in state.backdoors]


def _backdoor_finding(subject: Subject, found: Backdoor, x: Tensor, y: Tensor) -> Finding:
    others, name = x[y != found.target], subject.classes.names[found.target]
    evidence = (
        f'A recovered trigger sends {found.success:.0%} of {len(others)} inputs of other classes to "{name}", '
        f"though it was not fitted to them. {found.why}"
    )
    neurons = []
    if has_shapley(subject):
        seeds, layers = others[:64], subject.encoder.key_layers
        games = Games(
            subject, seeds, found.triggers[[0]].stamp(subject.medium, seeds[None])[0], y[y != found.target][:64]
        )
        shares = [F.normalize(values.mean(0).clamp_min(0), p=1, dim=0) for values in games.midpoint(layers)[1]]
        for layer, values in list(zip(layers, shares))[-4:]:
            top = values.topk(min(3, len(values)))
            neurons += [
                {"layer": layer.name, "neuron": n, "share": s}
                for n, s in zip(top.indices.tolist(), top.values.tolist())
            ]
    return Finding("backdoor", evidence, name, {"success": found.success, **found.measures, "neurons": neurons})


def _suspects(
    runner: Runner, state: Examination, train: Labelled, trained: pollution.Beliefs, noise: Finding | None
) -> Suspects:
    score, suggested = trained.doubt, trained.alternative
    reason = np.full(len(score), "", object)
    if noise:
        reason[np.argsort(-score)[: round(noise.measures["share"] * len(score))]] = "wrong label"
    else:
        reason[score > 0.99] = "wrong label"
    if state.backdoors:
        score = score / 2  # a poisoned row is worse than any mislabelled one
    # A second target is sometimes only an echo of the first trigger, so its rows rank lower.
    for rank, found in enumerate(state.backdoors):
        if 2 <= (trained.y == found.target).sum() <= len(trained.y) - 10:
            rows, poison, likely = pollution.poison_scores(runner, train, found.triggers, state.x, state.y)
            at, marked = np.searchsorted(trained.rows, rows), poison > 0.5
            score[at] = np.maximum(score[at], np.where(poison > 0.1, 0.5 + poison / (4 if rank else 2), 0))
            reason[at[marked]], suggested[at[marked]] = "trigger", likely[marked]
        else:
            notices.skip("poisoned rows", "too few training rows have the backdoor's target as their label, or lack it")
    order = np.argsort(-score, kind="stable")
    return Suspects(
        *(column[order] for column in (trained.rows, trained.y, suggested, reason, score, trained.content_hash))
    )
