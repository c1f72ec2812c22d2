"""`check`: whether a model and its data are usable."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from sorespot import notices
from sorespot.api.options import Common
from sorespot.api.session import Session, session_for
from sorespot.data import Source
from sorespot.data.overlap import marks_of
from sorespot.model.preflight import Problem, card_problems
from sorespot.model.subject import Capability
from sorespot.outputs.check import CheckedData, check_report
from sorespot.passes import Runner
from sorespot.passes.answering import attempted
from sorespot.runs.report import count
from sorespot.runs.result import Result

_OVERLAP_SAMPLE = 100_000
_WITHOUT: dict[Capability, str] = {
    "neurons": "select runs on its outputs alone, and nss, neurons and coverage cannot run",
    "gradients": "generate uses the weaker swarm, and diagnose cannot look for a backdoor",
    "training": "repair cannot run",
}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Check(Result):
    problems: tuple[str, ...]
    layers: tuple[str, ...]
    accuracy: float | None


def examined(
    runner: Runner, source: Source, use_labels: bool = True, guessed: bool = False
) -> tuple[float | None, int, list[Problem]]:
    """On a sample: the accuracy if there are labels, the sample's size, and what seems wrong with the card.

    Without `use_labels` the inputs are a pool, which may be unlike the training data and says nothing of the card.
    """
    subject = runner.subject
    y = source.labels(subject.classes) if use_labels else np.full(len(source), -1)
    among = np.flatnonzero(y >= 0) if (y >= 0).any() else None
    size = runner.affordable(min(1000, subject.passes_in(3)), least=48)
    read = source.read(runner.sample(source, size, "check", among, y))
    if not len(read.rows):
        raise source.nothing_readable()
    batch, results = attempted(subject, source, read, lambda batch: {"logits": subject.logits(batch.x)})
    problems = []
    if failed := np.setdiff1d(read.rows, batch.rows).tolist():
        message = (
            f'the model has no answer to {len(failed)} of the {len(read.rows)} inputs tried. "{source.ids[failed[0]]}" '
            f"is one: {source.skipped[failed[0]].rstrip('.')}. Check those inputs, and the card's mean and std."
        )
        problems.append(Problem("nan", message))
    if not use_labels or not len(batch.rows):
        return None, len(batch.rows), problems
    logits, known = results["logits"], None if among is None else y[batch.rows]
    accuracy = None if known is None else float((logits.argmax(1).cpu().numpy() == known).mean())
    return accuracy, len(batch.rows), card_problems(subject, batch.x, logits, known, guessed) + problems


def _overlap(session: Session, first: Source, second: Source) -> list[Problem]:
    one, other = (marks_of(s, session.runner.sample(s, _OVERLAP_SAMPLE, "overlap")) for s in (first, second))
    seen = set(other.values())
    shared = [row for row, mark in one.items() if mark in seen]
    message = (
        f"the reference and the pool overlap: {count(len(shared), 'input')} of {first.name} "
        f'("{first.ids[(shared or [0])[0]]}" '
        f"is one) also in {second.name}. That flatters every figure; remove them from one of the two."
    )
    if len(shared) > 0.01 * min(len(one), len(other)):
        return [Problem("overlap", message)]
    if shared:
        notices.warn(message)
    return []


def check(model: Any, data: Any = None, *, pool: Any = None, reference: Any = None, **common: Unpack[Common]) -> Check:
    """List the layers and catch the usual mistakes. `pool` or `reference` is checked for overlap with the rest."""
    given = {
        role: value for role, value in (("data", data), ("reference", reference), ("pool", pool)) if value is not None
    }
    with session_for("check", model, next(iter(given.values()), None), common) as session:
        subject, problems, checked = session.subject, [], []
        if subject.random_outputs:
            problems.append(
                Problem("random", "its outputs are random in eval mode. Pass training=self.training to dropout.")
            )
        for capability, loss in _WITHOUT.items():
            if reason := subject.lacks.get(capability):
                notices.warn(f"{subject.name}: {reason}, so {loss}.")
        sources = {role: session.data(value, role) for role, value in given.items()}
        for role, source in sources.items():
            score, size, found = examined(session.runner, source, use_labels=role != "pool")
            problems += [Problem(p.kind, f"{source.name}: {p.message}", p.cure) for p in found]
            if score is not None:
                session.warn_if_trained_on(source)
            checked.append(CheckedData(role, source, session.runner.sample(source, 8, "shown"), score, size))
        if len(sources) > 1:
            problems += _overlap(session, *list(sources.values())[-2:])

        accuracy = next((one.accuracy for one in checked if one.accuracy is not None), None)
        if accuracy is None:
            notices.skip("accuracy", "no labelled data was given, so the card was not tried against labels")
        messages = [problem.message for problem in problems]
        step = session.next("run every test", "scan", None if accuracy is None else data, pool=pool)
        report = check_report(subject, checked, messages, session.noticed.not_checked, step)
        summary = {
            "passed": not problems,
            "problems": [{"kind": problem.kind, "message": problem.message} for problem in problems],
            "accuracy": accuracy,
            "classes": subject.classes.names,
            "layers": [{"name": layer.name, "shape": layer.shape} for layer in subject.layers],
            "default_layer": subject.default_layer.name if subject.layers else None,
            "lacks": subject.lacks,
        }
        names = tuple(layer.name for layer in subject.layers)
        return session.finish(Check, report, summary, {}, problems=tuple(messages), layers=names, accuracy=accuracy)
