"""`repair`: a mended copy of the model."""

from dataclasses import dataclass
from typing import Any, Unpack

from torch import nn

from sorespot.api.options import Common, number, paths_among, positive
from sorespot.api.prescribing import Prescription
from sorespot.api.session import session_for
from sorespot.data.entries import several
from sorespot.data.overlap import read_marks
from sorespot.errors import InputError
from sorespot.model.torch_subject import TorchSubject
from sorespot.outputs.repair import Repaired
from sorespot.repairs.ledger import Ledger
from sorespot.repairs.retraining import planned_steps, retrain
from sorespot.runs.answered import pool_of, trainable_answers
from sorespot.runs.folder import Run, read_run
from sorespot.runs.result import Result, saved_folder


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Repair(Result):
    model: nn.Module | None
    """The repaired copy, or None where it lost too much clean accuracy."""
    before: dict[str, float]
    after: dict[str, float]


def _runs(given: Any, with_answers: bool) -> list[Run]:
    """A scan stands for its steps. Its selection is optional, and counts only once there are answers."""
    steps = ["select"] * with_answers + ["generate", "diagnose"]
    runs = []
    for folder in dict.fromkeys(saved_folder(run) for run in several(given)):
        run = read_run(folder, "select", "generate", "diagnose", "scan")
        if run.command == "scan":
            runs += [read_run(folder / step, step) for step in steps if (folder / step).is_dir()]
        else:
            runs.append(run)
    return runs


def repair(
    model: Any,
    data: Any,
    *,
    from_: Any,
    labels: Any = None,
    train: Any = None,
    pool: Any = None,
    max_drop: float | str = 2,
    effort: float = 1,
    **common: Unpack[Common],
) -> Repair:
    """Train a copy of the model with the remedies that the runs call for. `max_drop` is in points of accuracy."""
    positive(effort=effort)
    allowed = float(number(str(max_drop).removesuffix("%"), "--max-drop")) / 100
    runs = _runs(from_, with_answers=bool(labels))
    selections = [run for run in runs if run.command == "select"]
    if labels and not selections:
        raise InputError("--labels needs the selection that they answer. Add its run with --from.")
    with session_for("repair", model, data, common) as session:
        subject, ledger = session.subject, Ledger(session.runner)
        subject.require("training", "repair")
        assert isinstance(subject, TorchSubject)
        earlier = read_marks(subject.card.trained_on)
        if selections:
            source = session.data(pool_of(selections) if pool is None else pool, "pool")
            answers, audited = trainable_answers(selections, several(labels), source, subject.classes)
            ledger.bar(source, audited)
        clean, held = ledger.split(session.labelled(data, "data"), earlier)
        plan = Prescription(subject, ledger, clean)
        if selections:
            plan.add_answers(answers)
        for run in runs:
            if run.command == "generate":
                plan.add_tests(run)
            elif run.command == "diagnose":
                plan.add_diagnosis(run, None if train is None else session.labelled(train, "train"))
        if not plan.remedies:
            raise InputError("the runs given with --from found nothing to repair. Give tests, answers or a finding.")

        steps = planned_steps(subject, plan.clean, plan.remedies, effort)
        mended = retrain(subject, plan.clean, plan.remedies, steps, session.seed)
        before, after = ({name: measure(s, held) for name, measure in plan.measures.items()} for s in (subject, mended))
        names = list(dict.fromkeys(remedy.name for remedy in plan.remedies))
        repaired = Repaired(mended, names, before, after, allowed, earlier | ledger.trained_on)
        summary = {
            "status": "complete" if repaired.accepted else "rejected",
            "passed": repaired.accepted,
            "before": before,
            "after": after,
            "remedies": names,
            "held_out": len(held),
            "trained_on": ledger.counts,
            "steps": steps,
        }
        sources = {"from": [run.folder for run in runs], "labels": paths_among(labels)}
        return session.finish(
            Repair,
            repaired.report(len(held), ledger.counts),
            summary,
            sources | {"max_drop": max_drop, "effort": effort},
            repaired.files,
            model=mended.module if repaired.accepted else None,
            before=before,
            after=after,
        )
